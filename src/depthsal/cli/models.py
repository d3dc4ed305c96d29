"""The commands `depthsal models` and `depthsal speed`."""

import json
from typing import Annotated, Any

import typer
from typer import Option

from depthsal.cli.options import DeviceOption, JsonOption
from depthsal.networks.variants import VARIANTS
from depthsal.predictor import Predictor
from depthsal.runtime.weights import DEFAULT_MODEL, WEIGHTS_DIRECTORY, list_bundled_models
from depthsal.speed import measure_frame_time


def models(as_json: JsonOption = False) -> None:
    """List the bundled and the trainable models, with their parameter counts."""
    from rich.console import Console
    from rich.table import Column, Table

    bundled = {path.stem for path in WEIGHTS_DIRECTORY.glob("*/*.safetensors")}
    bundled.update(list_bundled_models())
    names = sorted(VARIANTS, key=lambda name: (name != DEFAULT_MODEL, name not in bundled))
    entries: list[dict[str, Any]] = [
        {
            "name": name,
            "parameters": VARIANTS[name].parameter_count + VARIANTS[name].subpixel_parameter_count,
            "bundled": name in bundled,
            "default": name == DEFAULT_MODEL,
            "about": VARIANTS[name].description,
        }
        for name in names
    ]
    if as_json:
        typer.echo(json.dumps(entries, indent=2))
        return
    columns = Column("name", no_wrap=True), Column("parameters", justify="right"), "weights", ""
    table = Table(*columns, box=None)
    for entry in entries:
        weights = "default" if entry["default"] else "bundled" if entry["bundled"] else "train"
        table.add_row(entry["name"], f"{entry['parameters']:,}", weights, entry["about"])
    Console().print(table)


def speed(
    model: Annotated[
        list[str] | None,
        Option(
            metavar="NAME|FILE", help="A model to time. Repeatable.", show_default="all bundled"
        ),
    ] = None,
    threads: Annotated[int, Option(min=1, help="The thread count of each inference call.")] = 1,
    device: DeviceOption = "cpu",
) -> None:
    """Measure each model's latency, from a 640×480 frame with 16-bit depth to its mask."""
    names = model or list_bundled_models()
    predictors = [Predictor(name, threads=threads, device=device) for name in names]
    typer.echo(f"640×480 with depth, on {device} with {threads} thread{'s' * (threads > 1)}")
    for name, predictor in zip(names, predictors, strict=True):
        seconds, width = measure_frame_time(predictor), max(map(len, names))
        typer.echo(f"{name:{width}} {seconds * 1e3:7.1f} ms {1 / seconds:6.1f} frames/s")
