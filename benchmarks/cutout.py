"""Measure the time and peak memory of `depthsal predict`, from file to file, in a new process.

    python benchmarks/cutout.py [--megapixels 3 12 50 100] [--photo PORTRAIT...] [--pairs 1000]

The images are the demo scene, upsampled and with sensor noise. Their depth maps are 768 pixels
wide, as phones save them. `--photo` adds phone portraits. Requires Linux or macOS.
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from processes import DEPTHSAL_COMMAND, measure_command

DISTINCT_PAIR_COUNT = 12


def write_rgbd_pair(image_path, image_size, depth_size):
    # Imported here, in a worker: a child process's peak memory is never less than its parent's.
    import numpy as np
    from PIL import Image, ImageChops

    from depthsal.io.demo import DEMO_DEPTH, DEMO_IMAGE

    noise = np.random.default_rng(0).integers(0, 7, (*image_size[::-1], 3), np.uint8)
    upsampled = Image.open(DEMO_IMAGE).resize(image_size, Image.Resampling.BICUBIC)
    ImageChops.add(upsampled, Image.fromarray(noise)).save(image_path, quality=92)
    depth = Image.open(DEMO_DEPTH).resize(depth_size, Image.Resampling.NEAREST)
    depth.save(image_path.with_name(f"{image_path.stem}_depth.png"), compress_level=1)


def create_rgbd_pair(image_path, image_size, depth_size):
    """Write an image and its depth map, of sizes (width, height), and return `image_path`."""
    with ProcessPoolExecutor(1) as executor:
        executor.submit(write_rgbd_pair, image_path, image_size, depth_size).result()
    return image_path


def create_mixed_size_directory(directory, pair_count):
    """Fill `directory` with `pair_count` hard links to a few RGB-D pairs of different sizes."""
    originals = directory.with_name("originals")
    if not originals.exists():
        originals.mkdir()
        for index in range(DISTINCT_PAIR_COUNT):
            size = (240 + 50 * index, 180 + 35 * index + 10 * (index % 3))
            create_rgbd_pair(originals / f"{index}.jpg", size, size)
    directory.mkdir()
    for index in range(pair_count):
        for suffix in (".jpg", "_depth.png"):
            original = originals / f"{index % DISTINCT_PAIR_COUNT}{suffix}"
            (directory / f"{index}{suffix}").hardlink_to(original)
    return directory


def measure_predict(label, source, output_directory, arguments):
    """Run `depthsal predict` on `source`, and print a table row that starts with `label`."""
    start = time.perf_counter()
    cpu_seconds, megabytes = measure_command(
        *DEPTHSAL_COMMAND, "predict", source, "-o", output_directory, *arguments
    )
    wall_seconds = time.perf_counter() - start
    print(
        f"| {label} | {wall_seconds:.2f} s | {cpu_seconds:.2f} s | {megabytes:.0f} MB |", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megapixels", type=float, nargs="*", default=[3, 12, 50, 100])
    parser.add_argument("--photo", type=Path, nargs="*", default=[])
    parser.add_argument("--pairs", type=int, nargs="*", default=[])
    parser.add_argument("--output", default="cutout")
    parser.add_argument("--model")
    options = parser.parse_args()
    map_arguments = ["--model", options.model] if options.model else []
    output_arguments = [*map_arguments, "--output", options.output]
    print("| Run | Wall time | CPU time | Peak memory |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        path = create_rgbd_pair(directory / "small.jpg", (640, 480), (640, 480))
        measure_predict("map of a 640×480 pair", path, directory / "map", map_arguments)
        for index, path in enumerate(options.photo):
            label = f"{options.output} of {path.name}"
            measure_predict(label, path, directory / str(index), output_arguments)
        for megapixels in options.megapixels:
            scale = round((megapixels * 1e6 / 12) ** 0.5)
            path = create_rgbd_pair(directory / f"{scale}.jpg", (4 * scale, 3 * scale), (768, 576))
            label = f"{options.output} of {megapixels:g} megapixels"
            measure_predict(label, path, directory / "out", output_arguments)
        for count in options.pairs:
            source = create_mixed_size_directory(directory / f"pairs{count}", count)
            for label in (f"maps of {count} pairs of mixed sizes", "rerun, all up to date"):
                measure_predict(label, source, directory / f"maps{count}", map_arguments)


if __name__ == "__main__":
    main()
