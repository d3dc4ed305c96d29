"""Cache keys, which change whenever any input of an output changes.

`predict` stores them in each output's provenance metadata; `benchmark` names cached maps by them.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any

from depthsal.io.depth.formats.arrays import find_realsense_snapshot
from depthsal.io.depth.interpretation import is_disparity_directory
from depthsal.io.digests import hash_file, make_key
from depthsal.io.discovery.pairs import InputPair
from depthsal.io.writing.provenance import ORIGIN_DIGITS, Origin
from depthsal.options import EDIT_OPTIONS, OPTIONS, OUTPUT_OPTIONS, READING_OPTIONS, Settings
from depthsal.outputs import OutputType
from depthsal.runtime.weights import list_weight_files


def compute_program_key(model: str | Path, refiner: str | None = None) -> str:
    """Return a key for the depthsal version and the weights that a run with `model` can use."""
    files = list_weight_files(model, refiner)
    return make_key(version("depthsal"), [*map(hash_file, files)])


def compute_output_keys(
    program_key: str, pair: InputPair, settings: Settings, output_types: Iterable[OutputType]
) -> dict[OutputType, str]:
    """Return the cache key of each of `output_types` for the input `pair`."""
    read_options = settings.reading
    inputs: list[object] = [pair.image_digest]
    if (depth := pair.depth) and not read_options.no_depth:
        # Names can determine the polarity, and a RealSense snapshot's values are in sidecar files.
        sources = (pair.get_source(depth), *(find_realsense_snapshot(depth) or ()))
        is_disparity = is_disparity_directory(depth.absolute().parent.name)
        inputs += [depth.name, is_disparity, pair.is_misaligned, *map(hash_file, sources)]
    elif not read_options.no_depth:
        inputs.append(pair.missing_from is not None)
    if pair.mask:
        inputs.append({"mask": hash_file(pair.get_source(pair.mask))})
    options: dict[str, object] = {"device": settings.device, "input_size": settings.input_size}
    for name in (*READING_OPTIONS, *OUTPUT_OPTIONS):
        value = read_options.explicit_polarity if name == "near" else settings.get_value(name)
        options[name] = _hash_if_file(value) if OPTIONS[name].may_be_file else value
    options["edit_order"] = settings.edit_names
    del options["format"]  # the output's suffix already identifies it
    keys = {}
    for output_type in output_types:
        ignored = {
            name for name in OUTPUT_OPTIONS if not settings.affects_output(name, output_type)
        }
        relevant = {name: value for name, value in options.items() if name not in ignored}
        if output_type is OutputType.OBJECTS:
            relevant["notes"] = pair.notes
        if output_type is OutputType.COCO:
            relevant["file_name"] = get_relative_name(pair)
        keys[output_type] = make_key(program_key, inputs, output_type, relevant)
    return keys


def compute_unprompted_keys(
    program_key: str, pair: InputPair, settings: Settings, output_types: Iterable[OutputType]
) -> dict[OutputType, str]:
    """Return the output keys that the same job would have without its prompts and user mask."""
    no_prompts: dict[str, Any] = dict.fromkeys(EDIT_OPTIONS)
    settings = replace(settings, **no_prompts)
    return compute_output_keys(program_key, replace(pair, mask=None), settings, output_types)


def add_warning(key: str, warning: str) -> str:
    """Hash `warning`, if any, into `key`, so that a later run can repeat it from the cache."""
    return make_key(key, warning) if warning else key


def compute_origin(
    pair: InputPair, output_type: OutputType, output_path: Path, stream_name: str = ""
) -> Origin:
    """Return the origin of `output_path`, which stays valid if input and output move together.

    `stream_name` identifies the source among several in the file `pair.image`.
    """
    is_piped = pair.image in pair.pipe_contents
    path_digest = pair.image_digest if is_piped else _hash_relative_path(pair.image, output_path)
    digests = [path_digest, pair.image_digest]
    if stream_name:
        digests = [make_key(digest, stream_name) for digest in digests]
    return Origin(output_type, digests[0][:ORIGIN_DIGITS], digests[1][:ORIGIN_DIGITS])


def compute_run_origin(
    sources: Sequence[Path], pairs: Sequence[InputPair], output_type: str, output_path: Path
) -> Origin:
    """Return the origin of `output_path`, a single output for all `pairs`, found in `sources`.

    The names and sizes of the images identify them after a move, without reading them.
    """
    paths = sorted(_hash_relative_path(source.resolve(), output_path) for source in sources)
    sizes = {get_relative_name(p): p.image.is_file() and p.image.stat().st_size for p in pairs}
    return Origin(output_type, make_key(paths)[:ORIGIN_DIGITS], make_key(sizes)[:ORIGIN_DIGITS])


def get_relative_name(pair: InputPair) -> str:
    """Return the path of the image of `pair` in its input directory, with forward slashes."""
    return str(PurePosixPath(pair.result_name).parent / pair.image.name)


def _hash_relative_path(input_path: Path, output_path: Path) -> str:
    input_path = input_path.parent.resolve() / input_path.name
    if input_path.drive == (directory := output_path.parent.resolve()).drive:
        input_path = Path(os.path.relpath(input_path, directory))
    return make_key(input_path.as_posix())


def _hash_if_file(value: object) -> object:
    """Return the digest of the file that `value` names, or else `value` itself."""
    is_file = isinstance(value, str) and os.path.isfile(value)  # noqa: PTH113
    return hash_file(Path(str(value))) if is_file else value
