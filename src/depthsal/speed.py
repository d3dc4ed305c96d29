"""Measurement of a predictor's latency on this machine."""

import time
from statistics import median

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from depthsal.arrays import UInt8Array
from depthsal.io.demo import DEMO_DEPTH, DEMO_IMAGE
from depthsal.predictor import Predictor

_FRAME_SIZE = (640, 480)


def load_demo_frame() -> tuple[UInt8Array, NDArray[np.uint16]]:
    """Return the demo scene as a 640×480 RGB-D frame: depth in millimetres, with 7% holes."""
    with Image.open(DEMO_IMAGE) as image, Image.open(DEMO_DEPTH) as depth:
        millimetres = depth.resize(_FRAME_SIZE, Image.Resampling.NEAREST)
        return np.asarray(image.resize(_FRAME_SIZE)), np.asarray(millimetres)


def measure_frame_time(predictor: Predictor, duration: float = 1.5) -> float:
    """Return the median seconds from arrays to a thresholded map, over `duration` seconds."""
    rgb, depth = load_demo_frame()
    times: list[float] = []
    while len(times) < 4 or sum(times) < duration:
        start = time.perf_counter()
        _ = predictor(rgb, depth).saliency > 0.5
        times.append(time.perf_counter() - start)
    return median(times[1:])  # the first call also allocates memory
