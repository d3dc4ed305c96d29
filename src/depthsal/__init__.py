"""RGB-D salient object detection, instance segmentation, matting and tracking."""

from depthsal.background_removal import remove_background
from depthsal.errors import DepthsalError, UsageError
from depthsal.io.depth.depth_to_hha import hha
from depthsal.io.recordings.opening import read_recording
from depthsal.ops.registration import register
from depthsal.predictor import Predictor, Result, predict
from depthsal.scene import Depth, Intrinsics, Scene
from depthsal.segmentation.measurement import SalientObject
from depthsal.tracking.tracker import Tracker

__all__ = [
    "Depth",
    "DepthsalError",
    "Intrinsics",
    "Predictor",
    "Result",
    "SalientObject",
    "Scene",
    "Tracker",
    "UsageError",
    "hha",
    "predict",
    "read_recording",
    "register",
    "remove_background",
]
