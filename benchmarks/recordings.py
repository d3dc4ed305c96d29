"""Measure the time and memory of reading a ROS bag, and the accuracy of the 3D centres from it.

    python benchmarks/recordings.py DATA/desk-video --frames 2000

The directory's 640×480 frames are repeated to fill the bags. For unaligned depth, each depth map
is first reprojected to a camera with a wider field of view and a baseline of 25 mm.
"""

import argparse
import math
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.spatial.transform import Rotation

import depthsal

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from bag_builders import make_camera_info, make_header, make_image, make_tf_message, write_bag

COLOUR_INTRINSICS = (570, 570, 319.5, 239.5)
DEPTH_INTRINSICS = (480, 480, 325, 242)
FRAME_SIZE = (640, 480)
ROTATION = Rotation.from_euler("xyz", (0.5, -0.7, 0.3), degrees=True)
TRANSLATION_METRES = np.array([0.025, 0, 0])
UNMATCHED_DISTANCE_METRES = 9
"""The distance recorded for an object in a frame where the bag yields no centre."""


def read_scenes(directory):
    frames = depthsal.read_recording(directory, depth_scale=1000, intrinsics=COLOUR_INTRINSICS)
    return [scene for _, scene in frames]


def write_benchmark_bag(directory, bag_path, frame_count, is_aligned):
    """Write `frame_count` frames from `directory` to `bag_path`, repeating them as needed."""
    colour_to_depth = np.c_[ROTATION.inv().as_matrix(), -ROTATION.inv().apply(TRANSLATION_METRES)]
    cameras = depthsal.Intrinsics(*COLOUR_INTRINSICS), depthsal.Intrinsics(*DEPTH_INTRINSICS)
    frames = []
    for scene in read_scenes(directory):
        depth = scene.depth
        if not is_aligned:
            depth = depthsal.register(depth, *cameras, colour_to_depth, FRAME_SIZE[::-1])
        millimetres = np.rint(np.nan_to_num(depth.values)).astype(np.uint16)
        frames.append((make_image(scene.rgb, "rgb8"), make_image(millimetres, "16UC1")))
    depth_intrinsics = COLOUR_INTRINSICS if is_aligned else DEPTH_INTRINSICS
    messages = [
        ("/tf_static", 0, make_tf_message(("colour", "depth", ROTATION, TRANSLATION_METRES))),
        ("/rgb/camera_info", 0, make_camera_info(COLOUR_INTRINSICS, FRAME_SIZE)),
        ("/depth/camera_info", 0, make_camera_info(depth_intrinsics, FRAME_SIZE)),
    ]
    topics = ("/rgb/image", "colour"), ("/depth/image", "colour" if is_aligned else "depth")
    for index in range(frame_count):
        timestamp, frame = 1 + index / 30, frames[index % len(frames)]
        for (topic, frame_id), (message_type, fields) in zip(topics, frame, strict=True):
            message = message_type, fields | {"header": make_header(timestamp, frame_id)}
            messages.append((topic, timestamp, message))
    write_bag(bag_path, messages)


def measure_reading(bag_path):
    """Return the CPU ms per frame, and the peak memory in MB after 100 frames and at the end."""
    start, peaks = time.process_time(), []
    for _ in depthsal.read_recording(bag_path):
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    return 1000 * (time.process_time() - start) / len(peaks), peaks[:100][-1], peaks[-1]


def track_scenes(scenes):
    """Return the tracker's CPU ms per frame, and each frame's object centres."""
    tracker = depthsal.Tracker(depthsal.Predictor("fast", threads=1))
    start = time.process_time()
    frames = [tracker(scene, all_objects=True).objects for scene in scenes]
    frame_ms = 1000 * (time.process_time() - start) / len(scenes)
    return frame_ms, [[obj.centre for obj in objects if obj.centre] for objects in frames]


def measure_centre_errors(directory, bag_path):
    """Return the tracker's CPU ms per frame, and the bag's centre errors in millimetres.

    An error is the distance from a centre in `directory` to the nearest one in the bag's frame.
    """
    scenes = read_scenes(directory)
    frame_ms, expected_frames = track_scenes(scenes)
    bag_frames = islice(depthsal.read_recording(bag_path), len(scenes))
    _, actual_frames = track_scenes([scene for _, scene in bag_frames])
    errors = [
        min((math.dist(centre, other) for other in actual), default=UNMATCHED_DISTANCE_METRES)
        for expected, actual in zip(expected_frames, actual_frames, strict=False)
        for centre in expected
    ]
    return frame_ms, 1000 * np.array(errors)


def run_in_subprocess(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--frames", type=int, default=2000)
    parser.add_argument("--formats", nargs="*", default=["mcap", "db3", "bag"])
    options = parser.parse_args()
    for suffix, is_aligned in [*((suffix, True) for suffix in options.formats), ("mcap", False)]:
        with TemporaryDirectory() as temporary_directory:
            path = Path(temporary_directory, f"run.{suffix}")
            frame_count = options.frames if is_aligned else 300
            run_in_subprocess(write_benchmark_bag, options.directory, path, frame_count, is_aligned)
            frame_ms, early_peak_mb, final_peak_mb = run_in_subprocess(measure_reading, path)
            print(
                f"{suffix}, {'aligned' if is_aligned else 'registered'}, "
                f"{path.stat().st_size / 1e9:.1f} GB: {frame_ms:.1f} ms per frame; "
                f"{early_peak_mb:.0f} MB after 100 frames, {final_peak_mb:.0f} MB at the end"
            )
            if not is_aligned:
                frame_ms, errors = run_in_subprocess(measure_centre_errors, options.directory, path)
                print(
                    f"tracker: {frame_ms:.1f} ms per frame. Median error of {len(errors)} centres: "
                    f"{np.median(errors):.1f} mm; {np.mean(errors <= 10):.0%} within 1 cm"
                )


if __name__ == "__main__":
    main()
