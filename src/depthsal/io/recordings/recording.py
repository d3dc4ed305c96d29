"""An open recording: its paired but undecoded frames, and its reading options."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from depthsal.errors import DepthsalError
from depthsal.io.discovery.pairs import InputPair
from depthsal.io.options import ReadOptions
from depthsal.io.recordings.rig import VaryingRig
from depthsal.io.video.display import DisplayTransform

if TYPE_CHECKING:
    from depthsal.io.video.reader import VideoReader

DEFAULT_FPS = 30
"""The frame rate of a recording without timestamps."""


class InvalidMessageError(DepthsalError):
    """Raised by `Capture.load` for a bag's message that cannot be decoded, and is skipped."""


class Capture(NamedTuple):
    """A lazily loaded colour image or depth map of a recording."""

    load: Callable[[], Path | np.ndarray]
    transform: DisplayTransform | None = None
    """For a video frame, the transform that `load` applies."""
    notes: tuple[str, ...] = ()
    time: float = 0
    """For an image of a bag, the time in seconds at which its calibration is looked up."""
    timestamp_ns: int | None = None
    frame_id: str | None = None
    """With `timestamp_ns`, the fields of the frame's `Scene`."""


type CapturePairs = Iterator[tuple[float, Capture, Capture | None]]
"""Each frame's time in seconds on the recording's clock, its colour image, and its depth."""


@dataclass
class Stream:
    """The frames of a video track or a directory, whose times are known before decoding."""

    name: str
    format: str
    times: Sequence[float]
    iter_captures: Callable[[], Iterable[tuple[float, Capture]]]
    clock: str | None
    """The origin of `times`, "recording" or "broadcast"; None if they come from a frame rate."""


@dataclass
class Recording:
    """An open video, directory of frames or bag. `FrameReader` converts it to scenes."""

    path: Path
    frame_count: int
    fps: Fraction
    iter_pairs: Callable[[], CapturePairs]
    """Each call restarts at the first frame."""
    options: ReadOptions
    """The user's options, completed from the recording's metadata."""
    files: list[Path]
    """All input files. The first one identifies the recording."""
    depth_name: str = ""
    """The name of the depth source, for messages; "" if there is no separate depth stream."""
    streams: list[Stream] = field(default_factory=list)
    """The colour stream and any depth stream of a video or a directory."""
    topics: tuple[str, ...] = ()
    """The colour topic and any depth topic of a bag."""
    stream_name: str = ""
    """The colour topic of a bag that has several, which distinguishes their outputs."""
    video: VideoReader | None = None
    file_pairs: list[InputPair] = field(default_factory=list)
    """The image file and depth file of each frame of a directory."""
    directories: list[Path] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    varying_rig: VaryingRig | None = None
    """The calibration of each frame of a bag. `options` has that of the first frame."""
    describe_skipped_messages: Callable[[], list[str]] = list
    """Returns a note for each topic of a bag, with its number of invalid messages so far."""
    exit_stack: ExitStack = field(default_factory=ExitStack)

    def close(self) -> None:
        self.exit_stack.close()
