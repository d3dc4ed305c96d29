"""Conversion of a recording to scenes, with properties detected once from a sample of frames."""

from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from depthsal.errors import DepthsalError, UsageError, convert_input_errors, format_option
from depthsal.io.depth.alignment import is_recording_aligned, needs_orientation
from depthsal.io.depth.formats.decode import decode_depth
from depthsal.io.depth.formats.side_by_side import split_side_by_side
from depthsal.io.depth.scale import ImplausibleDistanceError
from depthsal.io.depth.stored import StoredDepth
from depthsal.io.embedded_depth import format_side_by_side_note
from depthsal.io.options import ReadOptions
from depthsal.io.recordings.recording import Capture, InvalidMessageError, Recording
from depthsal.io.scene_reader import read_scene
from depthsal.io.scene_validation import DepthDropoutScene
from depthsal.io.video.display import DisplayTransform
from depthsal.ops.pixels import subsample
from depthsal.scene import Scene

_MISSING_DEPTH_NOTE = "No depth was recorded for this frame, so only the RGB image was used."
_IMPLAUSIBLE_DEPTH_NOTE = (
    "This frame's depth is implausibly near or far, as when the lens is covered, "
    "so only the RGB image was used."
)
_MISSING_TRANSFORM_NOTE = (
    "The cameras move relative to each other, and TF has no transform at this frame's time, "
    "so only the RGB image was used."
)
_SAMPLE_FRAME_COUNT = 9
_MAX_SAMPLE_STRIDE_FRAMES = 7
"""Limits the sample to about two seconds, so only that much of a video is decoded twice."""
_MIN_INTERVAL_SECONDS = Fraction(1, 1000)


class Frame(NamedTuple):
    """One frame of a recording. `time` is in seconds since the first frame."""

    frame_index: int
    time: Fraction
    scene: Scene
    file: Path | None
    """The image file, if the recording is a directory."""


class FrameReader:
    """Iterates over the frames of `recording`. A corrupt frame raises when it is reached.

    In a bag, an invalid colour message is skipped, and an invalid depth message is missing depth.
    The notes of the last frame count both. With `report_topics`, a note names the selected topics.
    With `require_one_size`, frames of another size than most sample frames are skipped.

    A single frame may be black, blurred or occluded. So a sample of the first frames determines
    whether the frames are side-by-side RGB-D, whether the depth needs the video's display
    transform, whether its scale is plausible, and whether it is aligned.
    """

    def __init__(
        self, recording: Recording, *, report_topics: bool = True, require_one_size: bool = False
    ) -> None:
        self._recording, self._options = recording, recording.options
        self._notes = tuple(recording.notes)
        if report_topics and recording.topics:
            topics = zip(recording.topics, ("colour", "depth"), strict=False)
            listing = " and ".join(f"{name} ({modality})" for name, modality in topics)
            self._notes = (f"Topics used: {listing}.", *self._notes)
        self._depth_transform: DisplayTransform | None = None
        self._is_aligned: bool | None = None
        self._has_valid_sample = False
        options = self._options
        if not (recording.depth_name or options.no_depth) and options.side_by_side is None:
            self._detect_side_by_side()
        if recording.depth_name and recording.video and options.extrinsics is None:
            self._detect_depth_transform()
        if recording.depth_name or self._options.side_by_side:
            self._is_aligned = is_recording_aligned(self._read_plausible_samples())
        self._expected_size = self._detect_frame_size() if require_one_size else None
        self._skipped_frames: dict[int, tuple[int, ...]] = {}

    def describe_skipped_frames(self) -> list[str]:
        """Return a note that counts the frames so far that were skipped for their size, if any."""
        if not (self._skipped_frames and self._expected_size):
            return []
        index, size = min(self._skipped_frames.items())
        count = len(self._skipped_frames)
        return [
            f"{count} frame{'s were' if count > 1 else ' was'} skipped for another size than "
            "{}×{}: frame {} is {}×{}.".format(*self._expected_size, index, *size)
        ]

    def __iter__(self) -> Iterator[Frame]:
        frames = self._iter_frames()
        return self._append_skip_notes(frames) if self._recording.topics else frames

    def _append_skip_notes(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Yield `frames`, reading one ahead to add the skipped message counts to the last."""
        current = next(frames)
        try:
            for following in frames:
                yield current
                current = following
        except DepthsalError:
            yield current
            raise
        notes = (*current.scene.notes, *self._recording.describe_skipped_messages())
        yield current._replace(scene=replace(current.scene, notes=notes))

    def _iter_frames(self) -> Iterator[Frame]:
        recording, start_time, time = self._recording, None, -_MIN_INTERVAL_SECONDS
        index = 0
        for timestamp, image, depth in recording.iter_pairs():
            file = recording.file_pairs[index].image if recording.file_pairs else None
            with locate_frame_errors(index, file or recording.path):
                try:
                    scene = self._read_frame_of_expected_size(index, image, depth)
                except InvalidMessageError:
                    continue
            start_time = timestamp if start_time is None else start_time
            elapsed = Fraction(round((timestamp - start_time) * 10**6), 10**6)
            time = elapsed if elapsed > time else time + _MIN_INTERVAL_SECONDS  # a repeated frame
            if scene:
                yield Frame(index, time, scene, file)
            index += 1
        if start_time is None:
            raise DepthsalError(f"{recording.path}: no frame can be decoded")

    def _read_frame_of_expected_size(
        self, index: int, image: Capture, depth: Capture | None
    ) -> Scene | None:
        """Return the scene of the frame at `index`, or None if it is skipped for its size."""
        try:
            scene = self._read_frame(image, depth)
        except DepthsalError:  # an image of another size may not match its depth or intrinsics
            if not self._expected_size or (size := self._read_size(image)) == self._expected_size:
                raise
        else:
            size = scene.rgb.shape[1::-1]
            if self._expected_size in (None, size):
                return scene
        self._skipped_frames[index] = size
        return None

    def _read_size(self, image: Capture) -> tuple[int, ...]:
        """Return the (width, height) of the scene of `image`."""
        options = {name: getattr(self._options, name) for name in ("side_by_side", "use_original")}
        return read_scene(image.load(), no_depth=True, **options).rgb.shape[1::-1]

    def _read_frame(self, image: Capture, depth: Capture | None) -> Scene:
        """Return the scene, falling back to `image` alone if `depth` is missing or implausible."""
        notes, rig = image.notes + self._notes, self._recording.varying_rig
        if self._recording.depth_name and depth is None:
            scene, notes = self._read_rgb(image), (*notes, _MISSING_DEPTH_NOTE)
        elif depth and rig and rig.lacks_extrinsics(image.time):
            scene, notes = self._read_rgb(image), (*notes, _MISSING_TRANSFORM_NOTE)
        else:
            try:
                scene = self._read_rgbd(image, depth)
            except InvalidMessageError:  # `_read_rgb` raises it again if the cause is `image`
                scene, notes = self._read_rgb(image), (*notes, _MISSING_DEPTH_NOTE)
            except DepthsalError as error:
                if depth and _is_scale_error(error):
                    note = _IMPLAUSIBLE_DEPTH_NOTE
                elif not (depth and self._recording.topics) or isinstance(error, UsageError):
                    raise
                elif self._has_valid_sample:
                    note = f"Only the RGB image was used for this frame: {error}"
                else:
                    raise DepthsalError(f"{self._recording.depth_name}: {error}") from error
                scene, notes = self._read_rgb(image), (*notes, note)
        notes += scene.notes
        if self._recording.depth_name and scene.depth is None:
            scene = DepthDropoutScene(**vars(scene))
        return replace(scene, notes=notes, timestamp_ns=image.timestamp_ns, frame_id=image.frame_id)

    def _read_rgbd(self, image: Capture, depth: Capture | None) -> Scene:
        source: Path | np.ndarray | StoredDepth | None = depth.load() if depth else None
        if self._depth_transform and isinstance(source, Path | np.ndarray):
            source = _transform_depth(decode_depth(source), self._depth_transform)
        options = self._resolve_options(image, depth)
        return read_scene(image.load(), source, aligned=self._is_aligned, **vars(options))

    def _resolve_options(self, image: Capture, depth: Capture | None) -> ReadOptions:
        """Return the options with the calibration at the times of `image` and `depth`."""
        if (rig := self._recording.varying_rig) is None:
            return self._options
        options = rig.resolve_options(image.time, (depth or image).time, self._recording.path)
        return replace(options, side_by_side=self._options.side_by_side)

    def _read_rgb(self, image: Capture) -> Scene:
        options = ReadOptions(
            intrinsics=self._resolve_options(image, None).intrinsics,
            rectified=self._options.rectified,
            side_by_side=self._options.side_by_side,
            use_original=self._options.use_original,
            no_depth=True,
        )
        return read_scene(image.load(), **vars(options))

    def _iter_samples(self) -> Iterator[tuple[Capture, Capture | None]]:
        """Yield evenly spaced frames that have depth, stopping at the first corrupt frame."""
        recording, has_sample = self._recording, False
        pairs = (pair[1:] for pair in recording.iter_pairs() if pair[2] or not recording.depth_name)
        stride = min(1 + recording.frame_count // 20, _MAX_SAMPLE_STRIDE_FRAMES)
        try:
            for pair in islice(pairs, 0, None, stride):
                has_sample = True
                yield pair
        except DepthsalError:
            if not has_sample:
                raise
        if recording.depth_name and not has_sample:
            raise DepthsalError(
                f"no frame of {recording.depth_name} matches the timestamp of a frame of "
                f"{recording.path}; to ignore depth, pass {format_option('no_depth', True)}"
            )

    def _detect_frame_size(self) -> tuple[int, ...] | None:
        """Return the most frequent (width, height) in the sample, or None if none is readable."""
        counts: Counter[tuple[int, ...]] = Counter()
        for image, _ in islice(self._iter_samples(), _SAMPLE_FRAME_COUNT):
            with suppress(DepthsalError):  # iteration reports it when it reaches this frame
                counts[self._read_size(image)] += 1
            if 2 * max(counts.values(), default=0) > _SAMPLE_FRAME_COUNT:
                break
        return max(counts, key=counts.__getitem__, default=None)

    def _detect_side_by_side(self) -> None:
        votes: list[bool | None] = []  # True: certain, False: possible, None: not side by side
        for image, _ in self._iter_samples():
            try:
                scene = read_scene(image.load(), side_by_side=False)
            except DepthsalError:
                break  # iteration reports the error when it reaches this frame
            if scene.depth is None and np.ptp(subsample(scene.rgb)) < 16:
                continue  # a blank frame is uninformative
            halves = None if scene.depth else split_side_by_side(scene.rgb)
            votes.append(halves.certain if halves else None)
            if len(votes) == _SAMPLE_FRAME_COUNT:
                break
        is_side_by_side = 3 * votes.count(True) > len(votes)
        self._options = replace(self._options, side_by_side=is_side_by_side)
        if is_side_by_side or 2 * votes.count(None) < len(votes):
            self._notes += (format_side_by_side_note(is_side_by_side),)

    def _detect_depth_transform(self) -> None:
        """Detect whether depth without its own crop or rotation needs that of the colour video."""
        votes = []
        for image, depth in islice(self._iter_samples(), _SAMPLE_FRAME_COUNT):
            assert image.transform and depth
            if image.transform.is_identity or (depth.transform and not depth.transform.is_identity):
                return
            stored, rgb = decode_depth(depth.load()), np.asarray(image.load())[..., :3]
            if stored.orientation != 1:
                return
            transform = image.transform._replace(exif_orientation=1)
            if not transform.is_stored_shape(stored.values.shape):
                transform = DisplayTransform(transform.stored_shape)
            values = transform.apply(stored.values).astype(np.float32)
            orientation = image.transform.exif_orientation
            votes.append(orientation if needs_orientation(values, rgb, orientation) else 1)
        if votes:
            self._depth_transform = transform._replace(exif_orientation=max(votes, key=votes.count))

    def _read_plausible_samples(self) -> Iterator[Scene]:
        """Yield the readable sample scenes. Raise if the depth scale is implausible for most."""
        scale_errors, valid_count = [], 0
        for image, depth in islice(self._iter_samples(), _SAMPLE_FRAME_COUNT):
            try:
                scene = self._read_rgbd(image, depth)
                self._has_valid_sample = True
                yield scene
                valid_count += 1
            except DepthsalError as error:
                if _is_scale_error(error):
                    scale_errors.append(error)
        if len(scale_errors) > valid_count:
            cause = scale_errors[len(scale_errors) // 2].__cause__
            raise DepthsalError(f"{self._recording.depth_name or self._recording.path}: {cause}")


def locate_frame_errors(frame_index: int, file: Path) -> AbstractContextManager[None]:
    """Prefix an input error with `frame_index`, and with `file` unless it already names it."""
    frame, located = f"frame {frame_index}", f"frame {frame_index} ({file})"
    return convert_input_errors(
        lambda error: DepthsalError(f"{frame if str(file) in str(error) else located}: {error}")
    )


def _is_scale_error(error: DepthsalError) -> bool:
    return isinstance(error.__cause__, ImplausibleDistanceError)


def _transform_depth(depth: StoredDepth, transform: DisplayTransform) -> StoredDepth:
    transparent = None if depth.transparent is None else transform.apply(depth.transparent)
    return replace(depth, values=transform.apply(depth.values), transparent=transparent)
