"""`find_inputs`, which searches a run's sources for images and pairs them with depth files."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from depthsal.errors import (
    DepthsalError,
    UsageError,
    format_list,
    format_option,
    make_conflict_error,
)
from depthsal.io.depth.formats.arrays import find_realsense_snapshot
from depthsal.io.discovery import file_types
from depthsal.io.discovery.mask_matching import attach_masks
from depthsal.io.discovery.pairs import (
    STANDARD_STREAM,
    DiscoveredInputs,
    InputPair,
    is_pipe,
    read_pipes,
)
from depthsal.io.discovery.sidecars import REASON_UNPAIRED_DEPTH, pair_images, pair_sidecars
from depthsal.io.pairing.layouts import (
    Layout,
    find_depth_directory,
    find_layout,
    get_name_prefix,
    infer_modality,
)
from depthsal.io.pairing.matching import get_file_error, list_directory, list_files
from depthsal.io.suffixes import DEPTH_SUFFIXES, IMAGE_SUFFIXES


def find_inputs(
    sources: Sequence[Path],
    depth: Path | None = None,
    *,
    use_depth: bool = True,
    recursive: bool = False,
    output_path: Path | None = None,
    mask: Path | None = None,
) -> DiscoveredInputs:
    """Find the input pairs in `sources`, which are images, directories and datasets, or one pipe.

    Unless `depth` is a file, depth is matched by name: in `depth`, in the dataset, or as a sidecar.
    `mask` is one image's mask or a directory of masks. `mask` and `output_path` are not searched.
    """
    sources = list(dict.fromkeys(sources))
    if depth is not None and not use_depth:
        raise make_conflict_error("depth", "no_depth")
    is_single = len(sources) == 1 and not sources[0].is_dir()
    for path in (depth, sources[0] if is_single else None):
        if path and not (is_pipe(path) or os.path.lexists(path)):
            raise DepthsalError(f"{path}: there is no such file or directory")
    depth_is_file = depth is not None and not depth.is_dir()
    if not is_single and depth_is_file:
        raise UsageError(
            f"with several images, {format_option('depth')} must be a directory, got {depth}"
        )
    if not is_single and STANDARD_STREAM in sources:
        raise UsageError("standard input cannot be combined with other inputs")
    if is_single and (depth_is_file or is_pipe(sources[0])):
        inputs = DiscoveredInputs([_make_explicit_pair(sources[0], depth)], is_single_image=True)
    else:
        excluded = {os.path.realpath(path) for path in (output_path, mask) if path}
        search = _InputSearch(depth, use_depth, recursive, excluded)
        search.add_sources(sources)
        inputs = search.finish()
        if is_single:
            inputs = _select_single_image(sources[0], inputs)
        else:
            _require_images(sources, inputs, depth)
    return attach_masks(inputs, mask) if mask else inputs


def iter_media_files(path: Path) -> Iterator[Path]:
    """Yield the non-hidden media files at any depth below `path`, or `path` if it is a file."""
    if not path.is_dir():
        yield path
    for directory, subdirectories, names in path.walk():
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        files = (directory / name for name in names if not name.startswith("."))
        # `walk` lists a symbolic link to a directory among the files.
        yield from (file for file in files if file_types.is_media_file(file) and not file.is_dir())


@dataclass
class _InputSearch:
    """The options and state of `find_inputs`. A `prefix` is a path in the output directory."""

    depth_root: Path | None
    use_depth: bool
    recursive: bool
    excluded: set[str]
    inputs: DiscoveredInputs = field(default_factory=DiscoveredInputs)
    visited: set[str] = field(default_factory=set)

    def add_sources(self, sources: list[Path]) -> None:
        requested = defaultdict(set)
        for source in sources:
            if source.is_dir():
                name = Path(os.path.abspath(source)).name  # noqa: PTH100
                self._add_source_directory(source, Path(name if len(sources) > 1 else ""))
            elif not os.path.lexists(source):
                error = f"{source}: there is no such file or directory"
                self.inputs.pairs.append(InputPair(source, error=error))
            elif len(sources) == 1 or file_types.is_media_file(source):
                requested[source.parent].add(source)
            else:
                self.inputs.skipped[source] = "not images"
        for directory, files in requested.items():
            siblings = list_files(directory) if os.access(directory, os.R_OK) else []
            self._add_files(directory, sorted({*siblings, *files}), Path(), self.depth_root, files)

    def finish(self) -> DiscoveredInputs:
        inputs = self.inputs
        if not self.use_depth:
            reason = f"depth, with {format_option('no_depth', True)}"
            inputs.skipped |= {pair.depth: reason for pair in inputs.pairs if pair.depth}
            inputs.pairs = [
                InputPair(p.image, error=get_file_error(p.image), name=p.name) for p in inputs.pairs
            ]
        depth_files = [pair.depth for pair in inputs.pairs if pair.depth]
        raw_files = (files[0] for path in depth_files if (files := find_realsense_snapshot(path)))
        used = {*depth_files, *raw_files, *(pair.image for pair in inputs.pairs)}
        searched = {ancestor for path in inputs.directories for ancestor in (path, *path.parents)}
        inputs.skipped = {
            path: reason
            for path, reason in inputs.skipped.items()
            if path not in used and path not in searched and any(iter_media_files(path))
        }
        return inputs

    def _add_source_directory(self, directory: Path, prefix: Path) -> None:
        layout = None if self.recursive else _detect_dataset(directory)
        if layout is None:
            self._add_directory(directory, prefix, self.depth_root)
            return
        self.inputs.directories.append(directory)
        subdirectories, files = list_directory(directory)
        for path in (*subdirectories, *filter(file_types.is_media_file, files)):
            if os.path.realpath(path) not in self.excluded:
                modality = infer_modality(path) if path in subdirectories else None
                reasons = {"mask": "masks", "depth": "other depth"}
                default_reason = f"outside the dataset's {layout.image_directory.name}"
                self.inputs.skipped[path] = reasons.get(modality or "", default_reason)
        depth_directory = self.depth_root or layout.depth_directory
        self._add_directory(layout.image_directory, prefix, depth_directory)

    def _add_directory(self, directory: Path, prefix: Path, depth_directory: Path | None) -> None:
        self.visited.add(os.path.realpath(directory))
        self.inputs.directories.append(directory)
        skipped, get_identity = self.inputs.skipped, file_types.get_file_identity
        subdirectories, entries = list_directory(directory)
        for path in entries:
            if path.suffix.lower() not in DEPTH_SUFFIXES and file_types.is_media_file(path):
                skipped[path] = (
                    "an unknown suffix; pass the file as an input"
                    if file_types.is_supported_image(path)
                    else "an unsupported format; convert it to JPEG or PNG"
                )
        files = [path for path in entries if path.suffix.lower() in DEPTH_SUFFIXES]
        if files:
            self._add_files(directory, files, prefix, depth_directory, None)
        has_images = bool(files) or "photo" in map(infer_modality, subdirectories)
        for path in (d for d in subdirectories if os.path.realpath(d) not in self.excluded):
            modality = infer_modality(path) if has_images else None
            if modality in ("depth", "mask") and not (files and get_name_prefix(path)):
                skipped[path] = "masks" if modality == "mask" else "unused depth"
            elif self.depth_root and get_identity(path) == get_identity(self.depth_root):
                continue
            elif _has_only_outputs(path):
                skipped[path] = "earlier results"
            elif not self.recursive:
                skipped[path] = f"a subdirectory; {format_option('recursive', True)} includes it"
            elif os.path.realpath(path) in self.visited:
                skipped[path] = "a link to a directory that is already included"
            else:
                depth_subdirectory = depth_directory and depth_directory / path.name
                try:
                    self._add_directory(path, prefix / path.name, depth_subdirectory)
                except DepthsalError as error:
                    self.inputs.pairs.append(InputPair(path, error=str(error)))

    def _add_files(
        self,
        directory: Path,
        files: list[Path],
        prefix: Path,
        required_root: Path | None,
        requested: set[Path] | None,
    ) -> None:
        """Add the `requested` `files`, or all. Their depth must be in `required_root`, if set."""
        depth_root = (required_root or find_depth_directory(directory)) if self.use_depth else None
        if depth_root and os.path.realpath(depth_root) == os.path.realpath(directory):
            depth_root = None
        keep_unpaired = depth_root is not None or not self.use_depth
        sidecars = pair_sidecars(files, requested, keep_unpaired=keep_unpaired)
        pairs = [pair for pair in sidecars.pairs if requested is None or pair.image in requested]
        if depth_root:
            self.inputs.directories.append(depth_root)
            depth_files = list_files(depth_root) if depth_root.is_dir() else []
            # Match all images, so that one gets the same depth file alone as in a batch.
            images = {*files} - sidecars.skipped.keys() - {pair.depth for pair in sidecars.pairs}
            matches = pair_images(sorted(images), depth_files)
            for index, pair in enumerate(pairs):
                match = matches[pair.image]
                if get_file_error(pair.image) or not (required_root or match.depth or match.error):
                    continue
                if pair.depth and requested is None:
                    sidecars.skipped[pair.depth] = f"depth, superseded by that in {depth_root}"
                pairs[index] = replace(match, name=pair.name, found_by_name=not required_root)
            if requested is None:
                self.inputs.skipped |= dict.fromkeys(depth_files, REASON_UNPAIRED_DEPTH)
        for pair in pairs:
            name = (prefix / pair.result_name).as_posix()
            missing_from = required_root if self.use_depth and not pair.depth else None
            pair = replace(pair, is_misaligned=pair.is_misaligned and not required_root)
            self.inputs.pairs.append(replace(pair, name=name, missing_from=missing_from))
        # A requested file may be the depth of an image that was not requested.
        self.inputs.skipped |= {
            path: sidecars.skipped.get(path, "depth of an image that is not among the inputs")
            for path in (sidecars.skipped if requested is None else requested)
        }


def _has_only_outputs(directory: Path) -> bool:
    are_outputs = map(file_types.is_output_file, iter_media_files(directory))
    return next(are_outputs, False) and all(are_outputs)


def _detect_dataset(root: Path) -> Layout | None:
    """Return the layout of `root`. If it has images itself, empty subdirectories do not count."""
    has_images = bool(list_files(root, IMAGE_SUFFIXES))
    modalities = {infer_modality(d) for d in list_directory(root)[0] if any(iter_media_files(d))}
    if has_images and not ("photo" in modalities and modalities & {"depth", "mask"}):
        return None
    return find_layout(root)


def _make_explicit_pair(image: Path, depth: Path | None) -> InputPair:
    if image == depth and is_pipe(image):
        raise UsageError("the image and its depth cannot be read from the same pipe")
    if depth and depth.is_dir():
        raise UsageError(f"a pipe has no name to match in {depth}; pass the depth file itself")
    if file_types.is_array_file(image):
        raise _make_depth_as_image_error(image)
    piped = read_pipes(image, depth)
    errors = (get_file_error(path) for path in (image, depth) if path and path not in piped)
    name = "stdin" if image == STANDARD_STREAM else ""
    return InputPair(image, depth, error=max(errors, default=""), name=name, pipe_contents=piped)


def _select_single_image(image: Path, inputs: DiscoveredInputs) -> DiscoveredInputs:
    """Treat the only source as an `image`, whatever its siblings, unless it is clearly depth."""
    if not inputs.pairs and file_types.is_high_bit_depth(image):
        raise _make_depth_as_image_error(image)
    return DiscoveredInputs(inputs.pairs[:1] or [InputPair(image)], is_single_image=True)


def _make_depth_as_image_error(path: Path) -> UsageError:
    message = f"{path} is a depth file; pass it as {format_option('depth')} with its RGB image"
    hint = f". A greyscale image needs {format_option('no_depth', True)}"
    return UsageError(message if file_types.is_array_file(path) else message + hint)


def _require_images(sources: list[Path], inputs: DiscoveredInputs, depth_root: Path | None) -> None:
    if not inputs.pairs:
        skipped = format_list((f"{p.name} ({reason})" for p, reason in inputs.skipped.items()), 3)
        details = f", only {skipped}" if skipped else ""
        raise DepthsalError(f"there are no images in {format_list(sources, 3)}{details}")
    missing_from = [pair.missing_from for pair in inputs.pairs if not pair.error]
    if len(missing_from) == len(inputs.pairs) and all(missing_from):
        listing = format_list((pair.image for pair in inputs.pairs), 3)
        directory = depth_root or missing_from[0]
        raise DepthsalError(f"no file in {directory} is named like an input image ({listing})")
