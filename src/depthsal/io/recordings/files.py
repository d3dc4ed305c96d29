"""Opening of a video or a directory of frames, with its depth, as a `Recording`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from depthsal.errors import DepthsalError, format_option
from depthsal.io.calibration.camera_info import CameraRig
from depthsal.io.calibration.depth_registration import needs_registration
from depthsal.io.depth.consistency import is_measured_depth
from depthsal.io.discovery.search import find_inputs
from depthsal.io.options import ReadOptions
from depthsal.io.pairing.matching import list_files
from depthsal.io.recordings.recording import Capture, Recording, Stream
from depthsal.io.recordings.rig import merge_rig_options
from depthsal.io.recordings.streams import (
    create_file_stream,
    create_video_stream,
    estimate_fps,
    open_video,
    pair_streams,
    sort_frame_files,
)
from depthsal.io.sources import prefix_errors
from depthsal.io.video.kinect import parse_kinect_rig

if TYPE_CHECKING:
    from depthsal.io.video.reader import VideoReader


def open_video_recording(path: Path, depth_path: Path | None, options: ReadOptions) -> Recording:
    """Open the video `path`, with depth from the video or directory `depth_path` or a track."""
    video = open_video(path)
    files, depth, directories = [path], None, []
    if depth_path and depth_path.is_dir():
        files += sort_frame_files(list_files(depth_path))
        depth, directories = create_file_stream(depth_path, files[1:]), [depth_path]
    elif depth_path:
        files, depth = [path, depth_path], _create_depth_stream(open_video(depth_path), options)
    elif video.depth_track_index not in (None, video.track_index):
        track = open_video(path, video.depth_track_index)
        options = merge_rig_options(options, _read_embedded_rig(video, track), path)
        if not options.no_depth:
            depth = replace(_create_depth_stream(track, options), name=f"the depth track of {path}")
    elif not options.no_depth and _is_depth_video(video):
        raise DepthsalError(
            f"{path} is a depth video; pass the colour video as the input and this one as "
            f"{format_option('depth')}. For greyscale input, pass {format_option('no_depth', True)}"
        )
    recording = _create_recording(path, create_video_stream(video), depth, options, files)
    return replace(recording, fps=video.fps, video=video, directories=directories)


def open_directory_recording(
    directory: Path, depth_path: Path | None, fps: float | None, options: ReadOptions
) -> Recording:
    """Open `directory`, with depth from a video at `depth_path` or files paired as in `predict`."""
    depth_video = depth_path if depth_path and not depth_path.is_dir() else None
    use_files = not (options.no_depth or depth_video)
    inputs = find_inputs([directory], depth_path if use_files else None, use_depth=use_files)
    if errors := [pair.error for pair in inputs.pairs if pair.error]:
        raise DepthsalError(errors[0])
    pairs_by_image = {pair.image: pair for pair in inputs.pairs}
    files = sort_frame_files([*pairs_by_image])
    pairs = [pairs_by_image[path] for path in files]
    is_misaligned = [pair.is_misaligned for pair in pairs if pair.depth]
    if sum(is_misaligned) > len(is_misaligned) / 2 and not needs_registration(options):
        pairs = [pair.discard_misaligned_depth() if pair.depth else pair for pair in pairs]
    rgb = create_file_stream(files[0].parent, files, fps, [pair.notes for pair in pairs])
    if depth_video:
        depth = _create_depth_stream(open_video(depth_video), options)
        if fps:  # a playback rate provides no capture times
            rgb.clock = None
        recording = _create_recording(directory, rgb, depth, options, [*files, depth_video])
    else:
        recording = _create_recording(directory, rgb, None, options, files)
        _add_depth_files(recording, [pair.depth for pair in pairs])
    return replace(
        recording, file_pairs=pairs, directories=inputs.directories, skipped=inputs.skipped
    )


def _create_recording(
    path: Path, rgb: Stream, depth: Stream | None, options: ReadOptions, files: list[Path]
) -> Recording:
    iter_pairs, notes = pair_streams(rgb, depth)
    return Recording(
        path,
        len(rgb.times),
        estimate_fps(rgb.times),
        iter_pairs,
        options,
        files,
        depth_name=depth.name if depth else "",
        streams=[rgb, depth] if depth else [rgb],
        notes=notes,
    )


def _add_depth_files(recording: Recording, depth_paths: list[Path | None]) -> None:
    """Attach `depth_paths`, which has a path or None for each frame, to `recording`."""
    if not (files := sort_frame_files([*{path for path in depth_paths if path}])):
        return
    captures = [Capture(partial(Path, path)) if path else None for path in depth_paths]
    rgb, depth = recording.streams[0], create_file_stream(files[0].parent, files)
    recording.iter_pairs = lambda: (
        (time, image, capture)
        for (time, image), capture in zip(rgb.iter_captures(), captures, strict=True)
    )
    recording.depth_name = depth.name
    recording.streams.append(depth)
    recording.files += files


def _create_depth_stream(video: VideoReader, options: ReadOptions) -> Stream:
    if video.depth_track_index not in (None, video.track_index):
        video = open_video(video.path, video.depth_track_index)
    if options.depth_scale and 8 < video.grey_bits < 16:
        raise DepthsalError(
            f"{video.path} has {video.grey_bits} bits, to which encoders rescale 16-bit depth, so "
            f"{format_option('depth_scale')} would produce wrong distances; omit it, or store the "
            "depth as 16-bit FFV1"
        )
    return create_video_stream(video, is_depth=True)


def _read_embedded_rig(video: VideoReader, depth: VideoReader) -> CameraRig:
    if not (calibration := video.attachments.get("calibration.json")):
        return CameraRig(video.size, depth.size, units_per_metre=1000 if video.is_kinect else None)
    if video.grey_bits > 8:
        raise DepthsalError(f"{video.path} has infrared and depth tracks, but no colour track")
    with prefix_errors(f"the calibration in {video.path}"):
        return parse_kinect_rig(calibration, video.size, depth.size)


def _is_depth_video(video: VideoReader) -> bool:
    frames = video.read_frames() if video.grey_bits > 8 else iter(())
    first_nonzero = next((values for frame in frames if (values := frame.to_depth()).any()), None)
    return first_nonzero is not None and is_measured_depth(first_nonzero)
