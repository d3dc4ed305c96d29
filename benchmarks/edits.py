"""Measure the latency of each type of edit, from the page's request to the preview's last byte.

    python benchmarks/edits.py [--model accurate] [--megapixels 12] [--rounds 3]

The image is the demo scene, upsampled. The requests are those of the page, and the edits
accumulate. Run it on an idle machine. CPU times are the server's, summed over its threads.
Requires the `web` extra.
"""

import argparse
import json
import random
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import httpx2
from cutout import create_rgbd_pair
from processes import run_server

ASPECT_RATIO = 1.482
"""The demo image's width divided by its height."""


def generate_edits(width, height, round_count):
    """Yield the name and the JSON form of each edit. "Undo" has None."""
    rng = random.Random(0)
    for _ in range(round_count):
        x, y = width * rng.uniform(0.45, 0.55), height * rng.uniform(0.52, 0.6)
        stroke = [[x + step * width / 200, y + step * height / 600] for step in range(20)]
        brush = {"stroke": stroke, "radius": width / 150}
        box = [0.13 * width, 0.1 * height, 0.94 * width, 0.96 * height]
        yield "Remove", {"action": "remove", **brush}
        yield "Keep", {"action": "keep", **brush}
        yield "Exclude", {"action": "exclude", "point": [x, y]}
        yield "Add, by a point on a detected object", {"action": "add", "point": [x, y]}
        yield "Add, by a point elsewhere", {"action": "add", "point": [x / 2, 0.1 * height]}
        yield "Undo", None
        yield "Clear", {"action": "clear"}
        yield "Add, by a box", {"action": "add", "box": box}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="accurate")
    parser.add_argument("--megapixels", type=float, default=12)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    width = round((options.megapixels * 1e6 * ASPECT_RATIO) ** 0.5)
    size, edits, timings = (width, round(width / ASPECT_RATIO)), [], defaultdict(list)
    with tempfile.TemporaryDirectory() as directory, run_server(options.model) as (server, port):
        image_path = create_rgbd_pair(Path(directory, "image.jpg"), size, (768, 518))
        depth_path = image_path.with_name("image_depth.png")
        headers = {"Depthsal-Visit": "benchmark", "Depthsal-Files": "benchmark"}
        url = f"http://127.0.0.1:{port}/page/"
        with httpx2.Client(base_url=url, headers=headers, timeout=600, trust_env=False) as client:

            def post_form(path, files=(), **fields):
                fields = {"output": "matte", "model": Path(options.model).stem} | fields
                parts = [(name, (None, value)) for name, value in fields.items()]
                start, cpu_start = time.perf_counter(), sum(server.cpu_times()[:2])
                client.post(path, files=[*parts, *files]).raise_for_status()
                return time.perf_counter() - start, sum(server.cpu_times()[:2]) - cpu_start

            files = {"photo": image_path.read_bytes(), "depth": depth_path.read_bytes()}
            post_form("scene", files.items())
            post_form("result/with_depth")
            timings["Opening the editor"].append(post_form("preview"))
            for name, edit in generate_edits(*size, options.rounds):
                edits = [*edits, edit] if edit else edits[:-1]
                timings[name].append(post_form("preview", edits=json.dumps(edits)))
    print("| Edit | Median latency | Maximum latency | Median CPU time | Maximum CPU time |")
    print("|---|--:|--:|--:|--:|")
    for name, samples in timings.items():
        values = [reduce(times) for times in zip(*samples, strict=True) for reduce in (median, max)]
        print(f"| {name} |", " | ".join(f"{1000 * value:.0f} ms" for value in values), "|")


if __name__ == "__main__":
    main()
