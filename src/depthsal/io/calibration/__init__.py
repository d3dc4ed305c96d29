"""Camera calibration: intrinsics, extrinsics and their file formats."""
