"""The result of input discovery: images paired with depth files, which may be pipes."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from depthsal.errors import DepthsalError
from depthsal.io.calibration.depth_registration import needs_registration
from depthsal.io.digests import hash_file
from depthsal.io.discovery.depth_candidates import REASON_MISALIGNED, format_rejection_note
from depthsal.io.options import ReadOptions
from depthsal.io.scene_reader import read_scene
from depthsal.io.sources import prefix_errors
from depthsal.scene import Scene

STANDARD_STREAM = Path("-")
"""The path that means standard input as an input, and standard output as an output."""


@dataclass(frozen=True)
class InputPair:
    """The paths of an input image and of its optional depth file and mask."""

    image: Path
    depth: Path | None = None
    missing_from: Path | None = None
    """The user-specified depth directory, if it has no file for this image."""
    found_by_name: bool = False
    """Whether `depth` was discovered, the user having specified neither it nor its directory."""
    error: str = ""
    """An error message that fails this pair, and no other."""
    notes: tuple[str, ...] = ()
    name: str = ""
    """The outputs' path in the output directory, without suffix. It defaults to the image stem."""
    pipe_contents: Mapping[Path, bytes] = field(default_factory=dict, repr=False)
    """The content of each path that is a pipe, and so cannot be read twice."""
    mask: Path | None = None
    """The user's coarse mask, which selects the object."""
    is_misaligned: bool = False
    """Whether `depth` is a discovered file that seems misaligned with the image."""

    @cached_property
    def image_digest(self) -> str:
        return hash_file(self.get_source(self.image))

    @property
    def result_name(self) -> str:
        return self.name or self.image.stem

    def get_source(self, path: Path) -> Path | bytes:
        """Return the buffered content of `path` if it is a pipe, or else `path`."""
        return self.pipe_contents.get(path, path)

    def read(self, options: ReadOptions) -> Scene:
        """Read the pair as a scene with `options`, or raise its error."""
        if self.error:
            raise DepthsalError(self.error)
        if self.is_misaligned and not (options.no_depth or needs_registration(options)):
            return self.discard_misaligned_depth().read(options)
        depth = None if options.no_depth else self.depth
        scene = read_scene(
            self.get_source(self.image), depth and self.get_source(depth), **vars(options)
        )
        if self.missing_from and scene.depth_missing:
            raise DepthsalError(f"{self.image} has no depth file in {self.missing_from}")
        return replace(scene, notes=(*self.notes, *scene.notes))

    def discard_misaligned_depth(self) -> InputPair:
        """Return a copy without `depth`, with a note that the depth file seems misaligned."""
        notes = (*self.notes, format_rejection_note(REASON_MISALIGNED))
        return replace(self, depth=None, is_misaligned=False, notes=notes)


@dataclass
class DiscoveredInputs:
    """A run's inputs. Every media file among them is either in a pair or skipped."""

    pairs: list[InputPair] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)
    """The skipped files and directories, each with the reason."""
    directories: list[Path] = field(default_factory=list)
    """The directories that contain the input images and depth files."""
    is_single_image: bool = False
    """Whether the user specified exactly one image."""


def is_pipe(path: Path) -> bool:
    """Return whether `path` is `-`, a FIFO, or an open stream such as `/dev/stdin` or `<(...)`."""
    is_stream = path in (STANDARD_STREAM, Path("/dev/stdin")) or path.parent == Path("/dev/fd")
    return is_stream or path.is_fifo()


def read_pipes(*paths: Path | None) -> dict[Path, bytes]:
    """Return the content of each of `paths` that is a pipe."""
    contents = {}
    for path in paths:
        if path and is_pipe(path):
            with prefix_errors("standard input" if path == STANDARD_STREAM else str(path)):
                content = sys.stdin.buffer.read() if path == STANDARD_STREAM else path.read_bytes()
                if not content:
                    raise DepthsalError("the pipe is empty")
            contents[path] = content
    return contents
