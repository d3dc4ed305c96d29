"""Time `depthsal.register` in the units of `relative_latency.py`. Requires the `train` extra.

    python benchmarks/registration.py

The depth map is the demo scene's, and the cameras resemble a RealSense D435 and an Azure Kinect.
The first frame of a camera pair also computes its rays, and is timed separately.
"""

import time
from functools import partial
from statistics import median

import numpy as np
from PIL import Image
from relative_latency import REPEAT_COUNT, create_reference_call, measure_cpu_seconds

from depthsal import Depth, Intrinsics, register
from depthsal.speed import load_demo_frame

EXTRINSICS = [[1, -0.01, 0.013, 0.015], [0.01, 1, 0, 0], [-0.013, 0, 1, 0.001]]
DISTORTION = (0.52, -2.65, 0.0007, -0.0002, 1.55, 0.4, -2.47, 1.47)
RIGS = {
    "640×480, wider depth": ((640, 480), 390, (640, 480), 613, ()),
    "640×480, the same view": ((640, 480), 613, (640, 480), 613, ()),
    "640×480, with distortion": ((640, 480), 504, (640, 480), 613, DISTORTION),
    "848×480 to 1280×720": ((848, 480), 425, (1280, 720), 920, ()),
    "640×576 to 3840×2160, with distortion": ((640, 576), 504, (3840, 2160), 1830, DISTORTION),
}
"""The depth camera's size and focal length, the colour camera's, and the distortion of both."""


def create_intrinsics(size, focal_length, distortion):
    return Intrinsics(focal_length, focal_length, (size[0] - 1) / 2, (size[1] - 1) / 2, distortion)


def main():
    reference_call, millimetres = create_reference_call(), Image.fromarray(load_demo_frame()[1])
    for title, (depth_size, depth_focal, colour_size, colour_focal, distortion) in RIGS.items():
        values = np.asarray(millimetres.resize(depth_size, Image.Resampling.NEAREST))
        cameras = (
            create_intrinsics(depth_size, depth_focal, distortion),
            create_intrinsics(colour_size, colour_focal, distortion),
        )
        call = partial(
            register, Depth(values, "dark", 1000), *cameras, EXTRINSICS, colour_size[::-1]
        )
        start = time.perf_counter()
        call()
        first_ms = 1e3 * (time.perf_counter() - start)
        timings = [[*map(measure_cpu_seconds, (reference_call, call))] for _ in range(REPEAT_COUNT)]
        reference_ms, call_ms = (1e3 * median(times) for times in zip(*timings, strict=True))
        units = call_ms / reference_ms
        print(f"{title}: {units:.2f} units ({call_ms:.1f} ms; first frame {first_ms:.0f} ms)")


if __name__ == "__main__":
    main()
