"""Sampling, augmentation and synthesis of training samples from the images of datasets."""
