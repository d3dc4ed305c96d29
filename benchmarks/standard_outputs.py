"""Compare the CPU time and memory of COCO and MCAP output with those of JSON Lines.

    python benchmarks/standard_outputs.py DATA/desk-video --frames 60
    python benchmarks/standard_outputs.py DATA/desk-video --frames 3000 --step 4

The directory's 640×480 frames fill a bag, forwards and backwards in turn. Each output is written by
`depthsal track --all-objects`. In Python, one loop times the tracking, the JSON and the two other
encodings of each frame, so that other load on the machine affects them alike.
"""

import argparse
import json
import sys
import time
from collections import Counter
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from processes import DEPTHSAL_COMMAND, measure_command
from recordings import COLOUR_INTRINSICS, read_scenes, run_in_subprocess

import depthsal
from depthsal.io.rosbag.detections import BoxDetection, DetectionFrame, write_detections
from depthsal.outputs import describe_coco_image, describe_objects, render_track_labels

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from bag_builders import make_camera_info, make_header, make_image, write_bag

OUTPUT_ARGUMENTS = {"objects.jsonl": [], "coco.json": ["--output", "coco"], "out.mcap": []}


def write_desk_bag(directory, bag_path, frame_count, step):
    """Write `frame_count` frames from `directory` to `bag_path`, with every `step`th pixel."""
    frames = []
    for scene in read_scenes(directory):
        rgb, depth = scene.rgb[::step, ::step], np.nan_to_num(scene.depth.values[::step, ::step])
        frames.append((make_image(rgb, "rgb8"), make_image(depth.astype(np.uint16), "16UC1")))
    camera_info = make_camera_info(np.divide(COLOUR_INTRINSICS, step), rgb.shape[1::-1], "camera")
    messages = [(f"/{name}/camera_info", 1, camera_info) for name in ("rgb", "depth")]
    for index, frame in enumerate(islice(cycle(frames + frames[::-1]), frame_count)):
        header = {"header": make_header(timestamp := 1 + index / 30, "camera")}
        for name, (message_type, fields) in zip(("rgb", "depth"), frame, strict=True):
            messages.append((f"/{name}/image", timestamp, (message_type, fields | header)))
    write_bag(bag_path, messages)


def measure_python_loop(bag_path):
    """Return the CPU seconds of tracking with JSON Lines, and those that each output adds."""
    tracker, seconds = depthsal.Tracker(depthsal.Predictor("fast", threads=1)), Counter()
    previous_time = time.process_time()

    def record_time(name):
        nonlocal previous_time
        seconds[name] += (now := time.process_time()) - previous_time
        previous_time = now

    def iter_frames():
        for _, scene in depthsal.read_recording(bag_path):
            result = tracker(scene, all_objects=True)
            json.dumps(describe_objects(result))
            record_time("objects.jsonl")
            json.dumps(describe_coco_image(result, "frame.png"))
            record_time("coco.json")
            objects = [obj for obj in result.objects if obj.turned_box]
            boxes = [BoxDetection(obj.id, obj.confidence, obj.turned_box) for obj in objects]
            yield DetectionFrame(scene.timestamp_ns, "camera", boxes, render_track_labels(result))
            record_time("out.mcap")

    write_detections(bag_path.with_name("python.mcap"), iter_frames(), "python", {})
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--frames", type=int, default=60)
    parser.add_argument("--step", type=int, default=1, help="subsample the frames by this factor")
    options = parser.parse_args()
    with TemporaryDirectory() as directory:
        bag_path, baseline = Path(directory, "run.mcap"), None
        run_in_subprocess(write_desk_bag, options.directory, bag_path, options.frames, options.step)
        for name, arguments in OUTPUT_ARGUMENTS.items():
            path = Path(directory, name)
            command = "track", bag_path, "--all-objects", "-o", path, *arguments
            seconds, megabytes = measure_command(*DEPTHSAL_COMMAND, *command)
            baseline = baseline or seconds
            print(
                f"command, {name}: {seconds:.1f} s ({seconds / baseline - 1:+.1%}), "
                f"peak {megabytes:.0f} MB, file {path.stat().st_size / 1e6:.1f} MB",
                flush=True,
            )
        added_seconds = measure_python_loop(bag_path)
        baseline = added_seconds.pop("objects.jsonl")
        print(f"Python, objects.jsonl: {baseline:.1f} s")
        for name, seconds in added_seconds.items():
            print(f"Python, {name}: adds {seconds:.2f} s ({seconds / baseline:+.1%})")


if __name__ == "__main__":
    main()
