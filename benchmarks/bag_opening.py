"""Measure the CPU time and memory of opening a bag with busy TF, and of its calibration lookups.

    python benchmarks/bag_opening.py DIRECTORY --frames 300 3000

The bags are written to DIRECTORY unless they exist. Their images are small, so that calibration
dominates. Each frame has two `camera_info` messages, three `/tf` messages of 12 moving joints, and
one of the link between the cameras.
"""

import argparse
import sys
import time
import tracemalloc
from contextlib import closing
from pathlib import Path

from scipy.spatial.transform import Rotation

from depthsal.io.options import ReadOptions
from depthsal.io.recordings.opening import open_recording

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import bag_builders as bags


def iter_messages(frame_count):
    static_messages = [*bags.make_camera_messages(frame_count=1)]
    (_, _, camera_links), depth_link, *frame_messages = static_messages
    yield depth_link
    rotation = Rotation.identity()
    joints = [(f"joint_{index}", f"joint_{index + 1}", rotation, (0, 0, 1)) for index in range(12)]
    joint_message = bags.make_tf_message(*joints)
    for index in range(frame_count):
        stamp = bags.START_SECONDS + index / 30
        yield "/tf", stamp, camera_links
        for offset in (0, 0.011, 0.022):
            yield "/tf", stamp + offset, joint_message
        for topic, _, (message_type, fields) in frame_messages:
            header = bags.make_header(stamp, fields["header"]["frame_id"])
            yield topic, stamp, (message_type, fields | {"header": header})


def measure_bag(path):
    """Return the CPU seconds of opening `path` and of all lookups, and the peak MB of opening."""
    start = time.process_time()
    with closing(open_recording(path, None, ReadOptions())) as recording:
        opened = time.process_time()
        for index in range(recording.frame_count):
            stamp = bags.START_SECONDS + index / 30
            recording.varying_rig.lacks_extrinsics(stamp)
            recording.varying_rig.resolve_options(stamp, stamp, path)
        finished = time.process_time()
    tracemalloc.start()
    open_recording(path, None, ReadOptions()).close()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return opened - start, finished - opened, peak_bytes / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--frames", type=int, nargs="+", default=[300, 3000])
    parser.add_argument("--suffix", choices=[".mcap", ".db3", ".bag"], default=".mcap")
    arguments = parser.parse_args()
    arguments.directory.mkdir(exist_ok=True)
    for frame_count in arguments.frames:
        path = arguments.directory / f"{frame_count}{arguments.suffix}"
        if not path.exists():
            bags.write_bag(path, iter_messages(frame_count))
        open_seconds, lookup_seconds, megabytes = measure_bag(path)
        print(
            f"{frame_count} frames: opening {open_seconds:.2f} s and {megabytes:.1f} MB, "
            f"lookups {lookup_seconds:.2f} s"
        )


if __name__ == "__main__":
    main()
