"""Synthetic depth, composites and alpha mattes for training, generated from images and masks.

Depth maps here are normalized inverse depth (larger is closer) unless their name says metres.
Simulated depth leaks the ground truth, so a score measured on it is not an accuracy.
"""
