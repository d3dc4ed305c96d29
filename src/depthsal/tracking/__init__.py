"""Multi-object tracking of segmentations through the frames of a video."""
