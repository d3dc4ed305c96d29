"""Estimation of a full-resolution alpha matte from a coarse segmentation."""
