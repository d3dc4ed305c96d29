"""Pairing images with depth maps and masks by file name, and the directory layouts of datasets."""
