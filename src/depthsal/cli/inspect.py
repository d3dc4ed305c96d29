"""The command `depthsal inspect`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from typer import Argument, Option

from depthsal.batch.output_paths import validate_output_paths, validate_replaceable
from depthsal.cli.options import (
    DepthOption,
    DepthTopicOption,
    JsonOption,
    TopicOption,
    inject_settings,
)
from depthsal.errors import DepthsalError, UsageError, format_list
from depthsal.io.calibration.intrinsics import read_intrinsics
from depthsal.io.depth.formats.decode import is_depth_file
from depthsal.io.depth.polarity import infer_polarity
from depthsal.io.digests import make_key
from depthsal.io.discovery.pairs import is_pipe
from depthsal.io.discovery.search import find_inputs
from depthsal.io.recordings.description import describe_recording, is_recording
from depthsal.io.scene_reader import read_depth
from depthsal.io.writing.encoders import save_image
from depthsal.options import READING_OPTIONS, Settings
from depthsal.predictor import Predictor
from depthsal.render.preview import draw_preview
from depthsal.runtime.session import find_providers
from depthsal.runtime.weights import find_model
from depthsal.scene import Depth, Scene


@inject_settings(*READING_OPTIONS, "model", "device")
def inspect(
    file: Annotated[Path, Argument(help="An image, depth map or recording; - for standard input.")],
    settings: Settings,
    depth: DepthOption = None,
    out: Annotated[
        Path | None,
        Option("--out", "-o", "--preview", help="Write a PNG or JPEG of the image and its depth."),
    ] = None,
    topic: TopicOption = None,
    depth_topic: DepthTopicOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print how an image, a depth map or a recording is decoded, and what is assumed."""
    options = settings.reading
    find_model(settings.model)
    find_providers(settings.device)
    if out and out.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise UsageError(f"the preview {out} must end in .png or .jpg")
    scene: Scene | None = None
    depth_map: Depth | None = None
    extra: dict[str, Any] = {}
    notes: list[str] = []
    if is_recording(file) or topic or depth_topic:
        extra["recording"], scene, notes, input_paths = describe_recording(
            file, depth, options, topic, depth_topic
        )
        if out and not scene:
            raise DepthsalError(notes[0])
    elif not (depth or options.no_depth or is_pipe(file)) and is_depth_file(file):
        if options.side_by_side:
            raise UsageError(f"--side-by-side requires an RGB image, but {file} is a depth map")
        depth_map, input_paths = read_depth(file, **vars(options)), [file]
        if not depth_map.near:  # Without an object mask, infer it from the ground plane.
            depth_map = infer_polarity(depth_map, np.zeros((1, 1), bool))
        if options.intrinsics is not None:
            size = depth_map.values.shape[::-1]
            extra["intrinsics"] = vars(read_intrinsics(options.intrinsics, size, options.rectified))
    else:
        (pair,) = find_inputs([file], depth, use_depth=not options.no_depth).pairs
        scene, input_paths = pair.read(options), [*filter(None, (pair.image, pair.depth))]
        if pair.found_by_name and not pair.is_misaligned:
            notes = [f"Depth was found by name: {pair.depth}."]
    if scene:
        if scene.depth and not scene.depth.near:  # Load the model only if it is needed.
            scene = Predictor(settings.model, device=settings.device).resolve_polarity(scene)
        depth_map = scene.depth
    metadata = describe_input(scene, depth_map) | extra
    metadata["notes"][:0] = notes
    if out:
        validate_output_paths([out], input_paths, [])
        validate_replaceable([out], "move it, or pass another name")
        save_image(draw_preview(scene, depth_map), out, make_key("preview"))
    if as_json:
        typer.echo(json.dumps(metadata, indent=2))
    else:
        for label, text in _format_lines(metadata, bool(depth_map and depth_map.units_per_metre)):
            typer.echo(f"{label:<11}{text}")


def _format_lines(metadata: dict[str, Any], is_metric: bool) -> Iterator[tuple[str, str]]:
    if recording := metadata.get("recording"):
        yield from _format_recording_lines(recording)
    if image := metadata["photo"]:
        features = ", transparency" * image["alpha"] + ", colour profile" * image["colour_profile"]
        yield "photo", "{width}×{height}, {format}".format(**image) + features
    if depth := metadata["depth"]:
        yield "depth", "{width}×{height}, {format}".format(**depth)
        polarity = "larger is nearer" if depth["near"] == "bright" else "larger is farther"
        yield "near", f"{depth['near']} ({polarity}): {depth['near_reason']}"
        yield "holes", f"{depth['holes']:.1%}"
        if depth["median"] is not None:
            yield "range", "{min:g} to {max:g}, median {median:g}".format(**depth)
        unit_hint = "raw values; if they are distances, --depth-scale converts them to metres"
        if "colour map" in depth["format"]:
            unit_hint = "none; for metres, pass the sensor's original 16-bit or float file"
        yield "unit", "metres" if is_metric else unit_hint
        if not depth["usable"]:
            yield "note", "The depth is constant or all holes, so only the RGB image will be used."
    elif image:
        yield "depth", "none; only the RGB image is used"
    if camera := metadata["intrinsics"]:
        yield "intrinsics", _format_intrinsics(camera)
    for note in metadata["notes"]:
        yield "note", note


def _format_recording_lines(recording: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for stream in recording["streams"]:
        usage = f", used as {stream['use']}" if stream["use"] else ""
        yield "stream", stream["name"] + usage
        size = "{width}×{height}, ".format(**stream) if stream["width"] else ""
        timing = ""
        if stream["rate"]:
            timing = " in {seconds:g} s, {rate:.4g} fps, {dropped} dropped".format(**stream)
        yield "", f"{size}{stream['format']}; {stream['frames']} frames{timing}"
        if stream["error"]:
            yield "", f"unusable: {stream['error']}"
        if stream["camera"]:
            yield "", _format_intrinsics(stream["camera"])
    if other_topics := recording["other_topics"]:
        yield "others", format_list(sorted(other_topics, key=len), 8)
    if recording["frames_with_depth"] is not None:
        yield "paired", "{frames_with_depth} of {frames} frames have depth".format(**recording)
    if matrix := recording["extrinsics"]:
        baseline = 1000 * np.linalg.norm([row[3] for row in matrix])
        yield "cameras", f"{baseline:.1f} mm apart; the depth is registered to the colour camera"


def _format_intrinsics(camera: dict[str, Any]) -> str:
    fields = [f"{name} {camera[name]:g}" for name in ("fx", "fy", "cx", "cy")]
    distortion = [f"{camera['model']} lens"] if camera.get("distortion") else []
    return ", ".join(fields + distortion)


def describe_input(scene: Scene | None, depth: Depth | None) -> dict[str, Any]:
    """Return sizes, formats, polarity, range and notes as JSON. `scene` is None for depth alone."""
    camera = scene.intrinsics if scene else None
    source = scene or depth
    return {
        "photo": _describe_image(scene) if scene else None,
        "depth": _describe_depth(depth) if depth else None,
        "intrinsics": asdict(camera) if camera else None,
        "notes": list(source.notes) if source else [],
    }


def _describe_image(scene: Scene) -> dict[str, Any]:
    return {
        "format": scene.format,
        "width": scene.rgb.shape[1],
        "height": scene.rgb.shape[0],
        "alpha": scene.alpha is not None,
        "colour_profile": scene.icc_profile is not None,
    }


def _describe_depth(depth: Depth) -> dict[str, Any]:
    valid_values = depth.values[~np.isnan(depth.values)]
    minimum = median = maximum = None
    if valid_values.size:
        percentiles = np.percentile(valid_values, (0, 50, 100)) / (depth.units_per_metre or 1)
        minimum, median, maximum = (float(f"{value:.6g}") for value in percentiles)
    return {
        "format": depth.format,
        "width": depth.values.shape[1],
        "height": depth.values.shape[0],
        "near": depth.near,
        "near_reason": depth.near_reason,
        "holes": 1 - valid_values.size / depth.values.size,
        "unit": "metres" if depth.units_per_metre else "file values",
        "min": minimum,
        "median": median,
        "max": maximum,
        "usable": minimum != maximum,
    }
