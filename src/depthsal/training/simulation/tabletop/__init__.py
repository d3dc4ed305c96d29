"""Rendered tabletop scenes with ground-truth depth and instance labels."""
