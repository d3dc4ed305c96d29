"""The stages from a prediction to a segmentation, an alpha matte and measured objects."""
