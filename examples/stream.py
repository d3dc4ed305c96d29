"""Track the salient objects through the frames of a depth camera.

python examples/stream.py              # a RealSense camera; needs pyrealsense2
python examples/stream.py frames.npz   # a recording: bgr (N, H, W, 3), depth (N, H, W), in mm
"""

import sys

import numpy as np

import depthsal


def track_frames(frames, units_per_metre):
    """Yield a result for each pair of a BGR frame and its aligned 16-bit depth, in order."""
    tracker = depthsal.Tracker(depthsal.Predictor("fast", threads=1))
    for bgr, depth in frames:
        yield tracker(bgr[..., ::-1], depth, depth_scale=units_per_metre, no_refine=True)


def open_realsense():
    """Return the camera's frames and its depth units per metre."""
    import pyrealsense2 as rs

    config = rs.config()
    config.enable_stream(rs.stream.color, 640, 480, rs.format.bgr8, 30)
    config.enable_stream(rs.stream.depth, 640, 480, rs.format.z16, 30)
    pipeline = rs.pipeline()
    metres_per_unit = pipeline.start(config).get_device().first_depth_sensor().get_depth_scale()
    align = rs.align(rs.stream.color)

    def iterate_frames():
        try:
            while True:
                frameset = align.process(pipeline.wait_for_frames())
                colour, depth = frameset.get_color_frame(), frameset.get_depth_frame()
                yield np.asanyarray(colour.get_data()), np.asanyarray(depth.get_data())
        finally:
            pipeline.stop()

    return iterate_frames(), 1 / metres_per_unit


def open_recording(path):
    """Return the frames of the `.npz` file at `path` and their depth units per metre."""
    with np.load(path) as arrays:
        return zip(arrays["bgr"], arrays["depth"], strict=True), 1000


if __name__ == "__main__":
    source = open_recording(sys.argv[1]) if len(sys.argv) > 1 else open_realsense()
    for frame_index, result in enumerate(track_frames(*source)):
        for obj in result.objects:
            print(f"frame {frame_index}: object {obj.id} at {obj.box}, {obj.distance} m away")
