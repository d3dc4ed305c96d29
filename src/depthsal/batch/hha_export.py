"""Export of a depth file, or a directory of depth files, as HHA images."""

import io
from dataclasses import replace
from pathlib import Path

from PIL import Image

from depthsal.batch.cache_keys import compute_origin
from depthsal.batch.output_paths import (
    validate_distinct_outputs,
    validate_no_user_files,
    validate_output_paths,
)
from depthsal.batch.overwrite import OverwritePolicy
from depthsal.batch.planning import Destination
from depthsal.batch.runner import JobOutcome, JobOutcomes, handle_job_error
from depthsal.errors import DepthsalError, UsageError, format_option
from depthsal.io.calibration.intrinsics import read_intrinsics
from depthsal.io.depth.depth_to_hha import convert_to_hha
from depthsal.io.digests import make_key
from depthsal.io.discovery.file_types import is_media_file
from depthsal.io.discovery.pairs import DiscoveredInputs, InputPair, is_pipe, read_pipes
from depthsal.io.options import ReadOptions
from depthsal.io.pairing.matching import get_file_error, list_directory
from depthsal.io.scene_reader import read_depth, read_scene
from depthsal.io.suffixes import DEPTH_SUFFIXES
from depthsal.io.writing.encoders import encode_image, parse_image_format
from depthsal.io.writing.provenance import Origin
from depthsal.options import Settings
from depthsal.outputs import OutputType

_OUTPUT_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
_CACHE_KEY = make_key("hha")
"""A constant cache key suffices, because every run re-encodes all of its files."""


def plan_hha_export(
    source: Path, output: str, settings: Settings
) -> tuple[DiscoveredInputs, Destination, list[Path]]:
    """Return the depth files in `source` (as `InputPair.image`), the destination and its paths."""
    if settings.reading.intrinsics is not None:
        read_intrinsics(settings.reading.intrinsics)
    inputs = _find_depth_files(source)
    destination = Destination.parse(output, is_single_output=inputs.is_single_image)
    names = ("" if destination.type == "file" else f"{p.result_name}.png" for p in inputs.pairs)
    paths = [destination.path / name for name in names]
    if paths[0].suffix.lower() not in _OUTPUT_SUFFIXES:
        raise UsageError(f"the output must end in one of {', '.join(_OUTPUT_SUFFIXES)}: {output}")
    if destination.type != "stream":
        files = [pair.image for pair in inputs.pairs]
        validate_distinct_outputs(zip(files, paths, strict=True))
        validate_output_paths(paths, [*files, settings.reading.intrinsics], inputs.directories)
        validate_no_user_files(paths, settings.overwrite)
    elif not inputs.is_single_image:
        raise UsageError("standard output accepts one image; specify an output directory")
    return inputs, destination, paths


def export_hha_files(
    inputs: DiscoveredInputs, destination: Destination, output_paths: list[Path], settings: Settings
) -> JobOutcomes:
    """Encode each depth file in `inputs` to its entry in `output_paths`, sequentially."""
    policy = OverwritePolicy(settings.overwrite, destination.type == "directory")
    for pair, path in zip(inputs.pairs, output_paths, strict=True):
        try:
            image, notes = _render_hha_image(pair, settings.reading)
            origin = compute_origin(pair, OutputType.MAP, path)._replace(output_type="hha")
            content = _encode_file(image, path.suffix, origin)
            if destination.type == "stream":
                yield JobOutcome(pair.image, notes=notes, content=bytes(content))
            else:
                policy.write_output(content, path, origin)
                yield JobOutcome(pair.image, (path,), notes)
        except (DepthsalError, OSError, MemoryError) as error:
            yield handle_job_error(pair.image, [path], error)


def _find_depth_files(source: Path) -> DiscoveredInputs:
    if is_pipe(source):
        pair = InputPair(source, name="stdin", pipe_contents=read_pipes(source))
        return DiscoveredInputs([pair], is_single_image=True)
    if not source.exists():
        raise DepthsalError(f"{source}: no such file or directory")
    if not source.is_dir():
        pair = InputPair(source, error=get_file_error(source))
        return DiscoveredInputs([pair], is_single_image=True)
    subdirectories, entries = list_directory(source)
    skipped = dict.fromkeys(subdirectories, "a subdirectory")
    inputs = DiscoveredInputs(directories=[source], skipped=skipped)
    for path in filter(is_media_file, entries):
        if path.suffix.lower() in DEPTH_SUFFIXES:
            inputs.pairs.append(InputPair(path, error=get_file_error(path)))
        else:
            inputs.skipped[path] = "not a depth file's extension"
    if not inputs.pairs:
        raise DepthsalError(f"{source} contains no depth files")
    return inputs


def _render_hha_image(pair: InputPair, options: ReadOptions) -> tuple[Image.Image, tuple[str, ...]]:
    if pair.error:
        raise DepthsalError(pair.error)
    source, keywords = pair.get_source(pair.image), vars(replace(options, intrinsics=None))
    depth = read_scene(source, **keywords).depth if options.side_by_side else None
    depth = depth or read_depth(source, **keywords)
    notes = list(depth.notes)
    if depth.near is None:
        notes.append(
            f"Assumed that darker is nearer, as ICNet does; {format_option('near')} sets it."
        )
    if depth.units_per_metre is None:
        scale_option = format_option("depth_scale")
        notes.append(f"The unit is unknown, so distances are nominal; {scale_option} sets it.")
    pixels = convert_to_hha(depth, options.intrinsics, options.rectified)
    return Image.fromarray(pixels), tuple(notes)


def _encode_file(image: Image.Image, suffix: str, origin: Origin) -> memoryview:
    if format := parse_image_format(suffix):
        return encode_image(image, format, _CACHE_KEY, origin)
    content = io.BytesIO()
    image.save(content, "BMP")  # BMP cannot store provenance metadata
    return memoryview(content.getvalue())
