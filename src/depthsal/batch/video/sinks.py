"""Sinks that write the outputs of tracked frames: files, JSON Lines, COCO, MCAP or a video."""

import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from depthsal.batch.cache_keys import compute_origin, get_relative_name
from depthsal.batch.output_paths import validate_distinct_outputs, validate_output_paths
from depthsal.batch.overwrite import OverwritePolicy, describe_stale_files
from depthsal.batch.planning import Destination, list_option_files, validate_background_option
from depthsal.batch.runner import translate_write_errors
from depthsal.errors import UsageError, format_list, format_option, require_extra
from depthsal.io.backgrounds import read_background
from depthsal.io.digests import make_key
from depthsal.io.discovery.pairs import InputPair
from depthsal.io.recordings.frames import Frame
from depthsal.io.recordings.recording import Recording
from depthsal.io.sources import prefix_errors
from depthsal.io.video.formats import VIDEO_FORMATS
from depthsal.io.writing.coco import CocoRecord, assign_image_ids, open_coco_writer
from depthsal.io.writing.provenance import (
    Origin,
    PromptScope,
    fill_file_checksum,
    format_provenance_tag,
    read_provenance,
)
from depthsal.options import Settings
from depthsal.outputs import (
    OutputType,
    choose_default_output,
    describe_coco_image,
    describe_objects,
    encode_output,
    render_output,
    render_track_labels,
    validate_format,
)
from depthsal.predictor import Result
from depthsal.scene import Scene
from depthsal.segmentation.measurement import validate_metric_scene

if TYPE_CHECKING:
    from depthsal.io.rosbag.detections import DetectionFrame

DEFAULT_FRAME_ID = "camera_optical_frame"
"""The ROS frame of the messages for a recording that names none."""
_CACHE_KEY = make_key("a tracked frame")
"""The cache key of all frames. It never causes a hit: a frame depends on all earlier ones."""


@dataclass
class Sink(ABC):
    """Renders tracked frames and writes them to `destination`."""

    destination: Destination
    recording: Recording
    output_types: Sequence[OutputType]
    settings: Settings
    background: Scene | None
    has_prompt: bool
    notes: list[str] = field(default_factory=list)
    """Notes for the user, complete once `write` has returned."""

    @abstractmethod
    def render_frame(self, frame: Frame, result: Result) -> Any:
        """Return the output for `frame` and its `result`. This method is thread-safe."""

    @abstractmethod
    def write(self, outputs: Iterable[Any]) -> None:
        """Write `outputs`, the return values of `render_frame` in frame order."""

    def validate_frames(self, frames: Iterable[Frame]) -> None:  # noqa: B027
        """Raise before the run if the first `frames` lack what the output requires."""

    @property
    def policy(self) -> OverwritePolicy:
        is_directory = self.destination.type == "directory"
        source_type = "image" if self.recording.file_pairs else "stream"
        return OverwritePolicy(self.settings.overwrite, is_directory, source_type=source_type)

    @property
    def prompt_scope(self) -> PromptScope:
        return PromptScope.DIRECTORY if self.has_prompt else PromptScope.NONE

    def compute_frame_origin(self, index: int, output_type: OutputType, path: Path) -> Origin:
        """Return the origin of `path`, an output of the frame at `index`."""
        pairs = self.recording.file_pairs
        source = pairs[index] if pairs else self._recording_source
        origin = compute_origin(source, output_type, path, self.recording.stream_name)
        return origin._replace(unprompted_key=_CACHE_KEY, prompt_scope=self.prompt_scope)

    @property
    def file_path(self) -> Path:
        """The path of a single output file that contains all frames."""
        return self.destination.path

    @cached_property
    def file_origin(self) -> Origin:
        """The origin of the file at `file_path`."""
        return self.compute_frame_origin(0, self.output_types[0], self.file_path)

    @property
    def file_provenance(self) -> dict[str, str]:
        """The provenance metadata of the file at `file_path`, without its checksum."""
        return {"origin": str(self.file_origin), "stamp": format_provenance_tag(_CACHE_KEY)}

    def validate_outputs(self, protected_files: Sequence[object]) -> None:
        """Raise if an output would replace one of `protected_files`, or a user's file."""
        validate_output_paths([self.file_path], protected_files, [])
        self.policy.validate_outputs({self.file_path: self.file_origin})

    @contextmanager
    def write_single_file(self) -> Iterator[Path]:
        """Yield a temporary path. On exit, fill in its checksum and move it to `file_path`."""
        replacement = self.policy.replace_file(self.file_path, self.file_origin)
        with translate_write_errors(self.file_path), replacement as temporary_path:
            yield temporary_path
            fill_file_checksum(temporary_path)

    @cached_property
    def _recording_source(self) -> InputPair:
        return InputPair(self.recording.files[0])

    def get_frame_settings(self, result: Result) -> Settings:
        """Disable cropping if `result` is empty, because a sequence cannot skip a frame."""
        return self.settings if result.found else replace(self.settings, crop=False)


class CocoSink(Sink):
    """Writes all frames as one COCO file. A frame without its own file is named by its index."""

    @property
    def file_path(self) -> Path:
        paths = self.destination.get_paths("", self.output_types, self.settings, shares_coco=True)
        return paths[OutputType.COCO]

    def render_frame(self, frame: Frame, result: Result) -> CocoRecord:
        index, pairs = frame.frame_index, self.recording.file_pairs
        name = get_relative_name(pairs[index]) if pairs else f"{index:06d}.png"
        return describe_coco_image(result, name, **_describe_position(frame))

    def write(self, outputs: Iterable[CocoRecord]) -> None:
        with self.destination.lock(), self.open_writer() as write_record:
            for record in outputs:
                write_record(record)

    @contextmanager
    def open_writer(self) -> Iterator[Callable[[CocoRecord], None]]:
        """Yield a function that appends a frame's record. The file is complete on exit."""
        ids = assign_image_ids([*map(get_relative_name, self.recording.file_pairs)])
        with (
            self.write_single_file() as path,
            open_coco_writer(path, _CACHE_KEY, self.file_origin) as write_image,
        ):

            def write_record(record: CocoRecord) -> None:
                index = record.image["frame"]
                write_image(ids[index] if ids else index, record)

            yield write_record


type _FrameFiles = tuple[list[tuple[memoryview, Path, Origin]], CocoRecord | None]
"""The content, path and origin of each file of a frame, and its record for the COCO file."""


@dataclass
class DirectorySink(Sink):
    """Writes a file per frame and output type, named after the frame's file or its index."""

    preserved_paths: set[Path] = field(default_factory=set)
    """Existing outputs with a more specific prompt than the run's, which are not overwritten."""

    @cached_property
    def _coco_sink(self) -> CocoSink | None:
        if OutputType.COCO not in self.output_types:
            return None
        arguments = self.destination, self.recording, [OutputType.COCO], self.settings
        return CocoSink(*arguments, None, self.has_prompt)

    def get_frame_paths(self, index: int) -> dict[OutputType, Path]:
        pairs = self.recording.file_pairs
        name = pairs[index].result_name if pairs else f"{index:06d}"
        paths = self.destination.get_paths(name, self.output_types, self.settings, shares_coco=True)
        paths.pop(OutputType.COCO, None)
        return paths

    def render_frame(self, frame: Frame, result: Result) -> _FrameFiles:
        files, settings = [], self.get_frame_settings(result)
        for output_type, path in self.get_frame_paths(frame.frame_index).items():
            origin = self.compute_frame_origin(frame.frame_index, output_type, path)
            content = encode_output(
                result, output_type, settings, _CACHE_KEY, origin, background=self.background
            )
            files.append((content, path, origin))
        return files, self._coco_sink.render_frame(frame, result) if self._coco_sink else None

    def write(self, outputs: Iterable[_FrameFiles]) -> None:
        current_paths = set()
        directories = {path.parent for path in self.get_frame_paths(0).values()}
        with self.destination.lock(output_directories=directories), ExitStack() as stack:
            if self._coco_sink:
                write_record = stack.enter_context(self._coco_sink.open_writer())
            for files, record in outputs:
                if record:
                    write_record(record)
                for content, path, origin in files:
                    current_paths.add(path)
                    if path not in self.preserved_paths:
                        with translate_write_errors(path):
                            self.policy.write_output(content, path, origin)
        if self.preserved_paths:
            self.notes.append(
                f"The prompted output was kept in {format_list(sorted(self.preserved_paths))}; "
                f"{format_option('overwrite', True)} replaces it."
            )
        if note := describe_stale_files(directories, current_paths):
            self.notes.append(note)

    def validate_outputs(self, protected_files: Sequence[object]) -> None:
        """Validate all output paths against `protected_files`, and set `preserved_paths`."""
        recording, output_types = self.recording, self.output_types
        for output_type in output_types:
            validate_format(output_type, self.settings.image_format, self.background is not None)
        if self._coco_sink:
            self._coco_sink.validate_outputs(protected_files)
        validate_distinct_outputs(
            (pair.image, path)
            for index, pair in enumerate(recording.file_pairs)
            for path in self.get_frame_paths(index).values()
        )
        outputs = {
            path: (index, output_type)
            for index in range(recording.frame_count)
            for output_type, path in self.get_frame_paths(index).items()
        }
        validate_output_paths([*outputs], protected_files, recording.directories)
        existing_paths = filter(Path.exists, outputs)
        origins = {path: self.compute_frame_origin(*outputs[path], path) for path in existing_paths}
        if not self.settings.overwrite:
            prompted = {path for path in origins if _is_edited_output(path, origins[path])}
            if len(prompted) < len(outputs):  # otherwise nothing would be written
                self.preserved_paths = prompted
        replaced_paths = (path for path in origins if path not in self.preserved_paths)
        self.policy.validate_outputs({path: origins[path] for path in replaced_paths})


class StdoutSink(Sink):
    """Writes a line of JSON per frame to standard output."""

    def render_frame(self, frame: Frame, result: Result) -> dict[str, Any]:
        header = {"timestamp_ns": frame.scene.timestamp_ns, "frame_id": frame.scene.frame_id}
        source = {"photo": str(frame.file)} if frame.file else {}
        return _describe_position(frame) | header | source | describe_objects(result)

    def write(self, outputs: Iterable[dict[str, Any]]) -> None:
        stream = sys.stdout.buffer  # before a progress bar redirects `sys.stdout`
        for record in outputs:
            stream.write(f"{json.dumps(record)}\n".encode())
            stream.flush()


class JsonLinesSink(StdoutSink):
    """Writes a line of JSON per frame to a file. The first line has the provenance metadata."""

    def write(self, outputs: Iterable[dict[str, Any]]) -> None:
        provenance = self.file_provenance
        with self.destination.lock(), self.write_single_file() as path, path.open("wb") as file:
            for index, record in enumerate(outputs):
                file.write(f"{json.dumps(record if index else record | provenance)}\n".encode())


class McapSink(Sink):
    """Writes the oriented boxes and the label image of each frame as ROS 2 messages."""

    def validate_frames(self, frames: Iterable[Frame]) -> None:
        scene = None
        for frame in frames:
            if (scene := frame.scene).depth or not self.recording.depth_name:
                break
        assert scene
        with prefix_errors(f"{self.file_path} stores 3D boxes"):
            validate_metric_scene(scene)
        if scene.frame_id is None:
            self.notes.append(f"The source names no ROS frame, so {DEFAULT_FRAME_ID} was used.")

    def render_frame(self, frame: Frame, result: Result) -> tuple[DetectionFrame, int]:
        """Return the messages' content, and the number of objects that have no box."""
        from depthsal.io.rosbag.detections import BoxDetection, DetectionFrame

        scene, objects = frame.scene, result.objects
        boxes = [
            BoxDetection(obj.id, obj.confidence, box)
            for obj in objects
            if obj.id and (box := obj.turned_box)
        ]
        stamp = round(frame.time * 10**9) if scene.timestamp_ns is None else scene.timestamp_ns
        frame_id, labels = scene.frame_id or DEFAULT_FRAME_ID, render_track_labels(result)
        return DetectionFrame(stamp, frame_id, boxes, labels), len(objects) - len(boxes)

    def write(self, outputs: Iterable[tuple[DetectionFrame, int]]) -> None:
        with require_extra("ros"):
            from depthsal.io.rosbag.detections import write_detections

        incomplete_count = 0

        def iter_frames() -> Iterator[DetectionFrame]:
            nonlocal incomplete_count
            for frame, unmeasured_count in outputs:
                incomplete_count += unmeasured_count > 0
                yield frame

        with self.destination.lock(), self.write_single_file() as path:
            write_detections(path, iter_frames(), self.file_path.stem, self.file_provenance)
        if incomplete_count:
            self.notes.append(
                f"In {incomplete_count} frame{'s' * (incomplete_count > 1)}, an object has too "
                "little depth for a 3D box, so it is only in the label image."
            )


class VideoSink(Sink):
    """Writes one output type as a video."""

    def render_frame(self, frame: Frame, result: Result) -> tuple[np.ndarray, Fraction]:
        settings = self.get_frame_settings(result)
        image = render_output(result, self.output_types[0], settings, self.background)
        return np.asarray(image), frame.time

    def write(self, outputs: Iterable[tuple[np.ndarray, Fraction]]) -> None:
        with require_extra("video"):
            from depthsal.io.video.writer import write_video

        comment = f"{self.file_origin} {format_provenance_tag(_CACHE_KEY)}"
        with self.destination.lock(), self.write_single_file() as path:
            write_video(path, outputs, self.recording.fps, self.recording.video, comment)


_DATA_SINKS: dict[str, tuple[type[Sink], list[OutputType]]] = {
    ".jsonl": (JsonLinesSink, [OutputType.OBJECTS]),
    ".ndjson": (JsonLinesSink, [OutputType.OBJECTS]),
    ".mcap": (McapSink, [OutputType.OBJECTS, OutputType.LABELS]),
}
"""The sink for each suffix that implies its output types, and those types."""


def create_sink(
    destination: Destination,
    recording: Recording,
    output_types: Sequence[OutputType],
    settings: Settings,
    mask_path: Path | None,
) -> Sink:
    """Return the sink for `destination`. Raise if it would overwrite an input or a user's file."""
    sink_class, output_types = _select_sink(
        destination, list(dict.fromkeys(output_types)), settings
    )
    validate_background_option(output_types, settings)
    background = None if settings.background is None else read_background(settings.background)
    has_prompt = bool(mask_path or settings.has_edits)
    sink = sink_class(destination, recording, output_types, settings, background, has_prompt)
    input_files = [*recording.files, *recording.skipped, mask_path, *list_option_files(settings)]
    if destination.type != "stream":
        sink.validate_outputs(input_files)
    return sink


def _select_sink(
    destination: Destination, requested_types: list[OutputType], settings: Settings
) -> tuple[type[Sink], list[OutputType]]:
    """Return the sink's class and its output types. `requested_types` may be empty."""
    path, suffix = destination.path, destination.path.suffix.lower()
    types = requested_types or [choose_default_output(settings)]
    if destination.type == "directory":
        return CocoSink if types == [OutputType.COCO] else DirectorySink, types
    if destination.type == "stream" or suffix in _DATA_SINKS:
        sink_class, stored_types = _DATA_SINKS.get(suffix, (StdoutSink, [OutputType.OBJECTS]))
        if not {*requested_types} <= {*stored_types}:
            name = "An MCAP file" if sink_class is McapSink else "JSON Lines"
            raise UsageError(
                f"{name} can contain only the {' and '.join(stored_types)}; "
                "use a directory, a video, or for COCO a .json file"
            )
        return sink_class, stored_types
    if types == [OutputType.COCO]:
        if suffix != ".json":
            raise UsageError(f"{path}: the output 'coco' needs a name that ends in .json")
        return CocoSink, types
    _validate_video_output(path, types, settings)
    return VideoSink, types


def _describe_position(frame: Frame) -> dict[str, Any]:
    """Return the index and the time of `frame`, as JSON Lines and COCO files store them."""
    return {"frame": frame.frame_index, "time": round(float(frame.time), 6)}


def _is_edited_output(path: Path, origin: Origin) -> bool:
    """Return whether `path` has the type and source of `origin`, and a more specific prompt."""
    stored = (provenance := read_provenance(path)) and provenance.origin
    if not (stored and stored.prompt_scope > origin.prompt_scope):
        return False
    return (stored.output_type, stored.image_digest) == (origin.output_type, origin.image_digest)


def _validate_video_output(path: Path, types: Sequence[OutputType], settings: Settings) -> None:
    format = VIDEO_FORMATS.get(path.suffix.lower())
    if format is None:
        raise UsageError(
            f"{path}: the output must be a directory or a file ending in "
            f"{', '.join(VIDEO_FORMATS)}, .jsonl, .mcap, or .json with only "
            + format_option("output", OutputType.COCO)
        )
    output_type, *other_types = types
    if other_types or not output_type.is_image:
        raise UsageError(f"a video stores one image output type; use a directory instead of {path}")
    if settings.format:
        raise UsageError(
            f"{format_option('format')} requires a directory; a video's suffix is its format"
        )
    if output_type is OutputType.LABELS and not format.is_lossless:
        raise UsageError(f"{path.suffix} is lossy and would alter labels; use .mkv or a directory")
    if output_type is OutputType.CUTOUT and not (format.alpha_encoder or settings.background):
        raise UsageError(
            f"{path.suffix} has no transparency; use .webm, .mov or .mkv, or pass "
            + format_option("background", "white")
        )
    if output_type is OutputType.CUTOUT and settings.crop and not settings.size:
        raise UsageError(
            f"{format_option('crop', True)} requires {format_option('size')}: "
            "a video has a fixed frame size"
        )
