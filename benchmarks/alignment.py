"""Measure the error rates and the time of the RGB-depth alignment check.

    python benchmarks/alignment.py DATASET [DATASET ...]

Each dataset has the directories `RGB` and `depth`. Every image is paired with its own depth map,
and with that of a random image of the same dataset. Low light multiplies the intensities by 0.03
and adds noise of σ = 6. A collage is an image beside another one in greyscale; it must not be
split as a side-by-side RGB-D image.
"""

import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from depthsal.io.depth.consistency import is_aligned, is_depth_of
from depthsal.io.depth.formats.side_by_side import split_side_by_side
from depthsal.io.scene_reader import read_scene


def run_checks(scene, other_scene, rng):
    """Return, by name, whether each event occurs for `scene` and the unrelated `other_scene`."""
    rgb, depth = scene.rgb, scene.depth.values
    noise = rng.standard_normal(rgb.shape, np.float32)
    dark_rgb = (rgb * np.float32(0.03) + 6 * noise).clip(0, 255).astype(np.uint8)
    grey = np.asarray(Image.fromarray(other_scene.rgb).convert("L").resize(rgb.shape[1::-1]))
    halves = split_side_by_side(np.hstack([rgb, np.dstack([grey] * 3)]))
    return {
        "mismatches detected": not is_aligned(other_scene.depth.values, rgb),
        "false positives": not is_aligned(depth, rgb),
        "false positives in low light": not is_aligned(depth, dark_rgb),
        "greyscale images accepted as depth": is_depth_of(grey, rgb),
        "collages split": bool(halves and halves.certain),
    }


def count_events(dataset_directory, rng):
    depth_paths = {path.stem: path for path in (dataset_directory / "depth").iterdir()}
    image_paths = sorted((dataset_directory / "RGB").iterdir())
    scenes = [read_scene(path, depth_paths[path.stem]) for path in image_paths]
    scenes = [scenes[index] for index in rng.permutation(len(scenes))]
    counts = Counter(images=len(scenes))
    for scene, other_scene in zip(scenes, scenes[1:] + scenes[:1], strict=True):
        events = run_checks(scene, other_scene, rng)
        counts.update({name: int(occurred) for name, occurred in events.items()})
    return counts


def time_alignment_check(rng):
    """Return the CPU time of one check at 640×480, in milliseconds."""
    rgb = rng.integers(0, 256, (480, 640, 3), np.uint8)
    depth = rng.random((480, 640), np.float32)
    start = time.process_time()
    for _ in range(1000):
        is_aligned(depth, rgb)
    return time.process_time() - start


def main():
    rng = np.random.default_rng(0)
    dataset_counts = {path.name: count_events(path, rng) for path in map(Path, sys.argv[1:])}
    total = Counter()
    for counts in dataset_counts.values():
        total.update(counts)
    for name, counts in (dataset_counts | {"all": total}).items():
        image_count = counts.pop("images")
        rates = ", ".join(f"{event} {count / image_count:.1%}" for event, count in counts.items())
        print(f"{name} ({image_count}): {rates}")
    print(f"{time_alignment_check(rng):.2f} ms of CPU time at 640×480")


if __name__ == "__main__":
    main()
