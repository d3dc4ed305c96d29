"""Measure how time and memory scale: each command and output type at two input sizes, 10× apart.

    python benchmarks/growth.py [--model fast] [--megapixels 1.2] [--pairs 30] [--write]

Every measurement is of a new process, including start-up. The image is the demo scene with sensor
noise, and its depth map has the same resolution. `--write` updates the tables in
benchmarks/growth.md. Requires the `web` and `report` extras, and Linux or macOS.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from cutout import create_mixed_size_directory, create_rgbd_pair
from doc_tables import update_page
from processes import DEPTHSAL_COMMAND, measure_command, post_predict, run_server, wait_for_usage

from depthsal.evaluation.report.formats import Column, Number, Table, to_markdown
from depthsal.outputs import OutputType

PAGE_PATH = Path(__file__).with_suffix(".md")
SCALE_FACTOR = 10
PYTHON_API_SCRIPT = Path(__file__).with_name("encode_prediction.py")


class InputPair:
    """An image of `megapixels` in the new `directory`, with its depth map and intrinsics."""

    def __init__(self, directory, megapixels):
        scale = round((megapixels * 1e6 / 12) ** 0.5)
        self.size, self.directory = (4 * scale, 3 * scale), directory
        directory.mkdir()
        self.image_path = create_rgbd_pair(directory / "a.jpg", self.size, self.size)
        self.depth_path = directory / "a_depth.png"
        self.intrinsics = f"{5 * scale},{5 * scale},{2 * scale},{1.5 * scale}"
        self.flags = ["--depth-scale", 1000, "--intrinsics", self.intrinsics]


def measure_cli(model, pair, output_type):
    flags = [*pair.flags, "--model", model, "--output", output_type]
    return measure_command(
        *DEPTHSAL_COMMAND, "predict", pair.image_path, *flags, "-o", pair.directory / output_type
    )


def measure_python_api(model, pair, output_type):
    inputs = pair.image_path, pair.depth_path, pair.intrinsics
    return measure_command(sys.executable, PYTHON_API_SCRIPT, model, *inputs, output_type)


def measure_http_api(model, pair, output_type):
    fields = {"depth_scale": 1000, "intrinsics": pair.intrinsics, "output": output_type}
    with run_server(model) as (server, port):
        if post_predict(port, photo=pair.image_path, depth=pair.depth_path, **fields) is None:
            sys.exit(f"the server rejected the request with output={output_type}")
        server.terminate()
        return wait_for_usage(server)[1:]


INTERFACES = {"Command line": measure_cli, "Python": measure_python_api, "Server": measure_http_api}


def write_noise_masks(directory, size):
    """Write a map and a mask of binary noise, which is the worst case for weighted F."""
    import numpy as np
    from PIL import Image

    for seed, (name, probability) in enumerate({"noise": 0.5, "GT": 0.1}.items()):
        noise = np.random.default_rng(seed).random(size[::-1], np.float32) < probability
        (directory / name).mkdir()
        Image.fromarray(noise).save(directory / name / "a.png", compress_level=1)


def prepare_image_commands(model, pair):
    """Return the arguments of the single-image commands on `pair`, by row title."""
    directory = pair.directory
    with ProcessPoolExecutor(1) as executor:
        executor.submit(write_noise_masks, directory, pair.size).result()
    preview_flags = ["--model", model, "-o", directory / "preview.png"]
    return {
        "inspect, with a preview": ["inspect", pair.image_path, *preview_flags],
        "hha": ["hha", pair.depth_path, *pair.flags, "-o", directory / "hha.png"],
        "evaluate, a noise mask": ["evaluate", directory / "noise", directory / "GT"],
    }


def prepare_directory_commands(model, directory, pair_count):
    """Return the arguments of the commands on `pair_count` pairs, by row title.

    The masks that the first command writes are the ground truth for the later ones.
    """
    source = create_mixed_size_directory(directory / f"pairs{pair_count}", pair_count)
    dataset, report = directory / f"dataset{pair_count}", directory / f"report{pair_count}"
    for modality, pattern in {"RGB": "*.jpg", "depth": "*.png"}.items():
        (dataset / modality).mkdir(parents=True)
        for path in source.glob(pattern):
            (dataset / modality / path.name).hardlink_to(path)
    predict = ["predict", source, "--model", model, "--output", "mask", "-o", dataset / "GT"]
    return {
        "predict, a directory": predict,
        "predict, all up to date": predict,
        "evaluate, a directory": ["evaluate", dataset / "GT", dataset / "GT"],
        "benchmark": ["benchmark", dataset, "--model", model, "-o", report],
    }


def format_usage_cells(small, large):
    """Return two table cells from the (CPU seconds, peak MB) of the `small` and `large` input."""
    print(".", end="", flush=True, file=sys.stderr)
    return [
        Number(large[0], f"{small[0]:.1f} → {large[0]:.1f}"),
        Number(large[1], f"{small[1]:.0f} → {large[1]:.0f}"),
    ]


def measure_command_rows(size_label, small_commands, large_commands):
    rows = []
    for title, small_arguments in small_commands.items():
        small = measure_command(*DEPTHSAL_COMMAND, *small_arguments)
        large = measure_command(*DEPTHSAL_COMMAND, *large_commands[title])
        rows.append([title, size_label, *format_usage_cells(small, large)])
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="fast")
    parser.add_argument("--megapixels", type=float, default=1.2)
    parser.add_argument("--pairs", type=int, default=30)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    model = options.model
    sizes, counts = ([base, SCALE_FACTOR * base] for base in (options.megapixels, options.pairs))
    size_label = "{:g} → {:g} megapixels".format(*sizes)
    with tempfile.TemporaryDirectory() as directory:
        pairs = [InputPair(Path(directory, str(size)), size) for size in sizes]
        commands = (prepare_image_commands(model, pair) for pair in pairs)
        command_rows = measure_command_rows(size_label, *commands)
        commands = (prepare_directory_commands(model, Path(directory), count) for count in counts)
        command_rows += measure_command_rows("{} → {} pairs".format(*counts), *commands)
        output_rows = {output_type: [str(output_type)] for output_type in OutputType}
        # The server is last: uploads raise this process's peak memory, which children inherit.
        for measure_usage in INTERFACES.values():
            for output_type, row in output_rows.items():
                row += format_usage_cells(*(measure_usage(model, p, output_type) for p in pairs))
    units = ("s", "MB")
    note = f"CPU seconds and peak memory of a new process with the model {model}"
    output_columns = [Column("Output"), *(Column(u, f"{i},") for i in INTERFACES for u in units)]
    command_columns = [*map(Column, ("Command", "Input", *units))]
    output_note = f"{note}, for {size_label}."
    tables = [
        Table("growth-outputs", "", output_note, output_columns, [*output_rows.values()]),
        Table("growth-commands", "", f"{note}.", command_columns, command_rows),
    ]
    print("", *map(to_markdown, tables), sep="\n")
    if options.write:
        update_page(PAGE_PATH, tables)


if __name__ == "__main__":
    main()
