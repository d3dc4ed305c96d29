"""The command `depthsal track`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from depthsal.batch.planning import Destination
from depthsal.cli.options import DepthTopicOption, JobsOption, TopicOption, inject_settings
from depthsal.cli.summary import print_note, report_skipped
from depthsal.errors import DepthsalError, UsageError
from depthsal.io.recordings.opening import open_recording
from depthsal.io.recordings.recording import DEFAULT_FPS
from depthsal.options import OPTIONS, SCRIBBLE_OPTIONS, Settings
from depthsal.outputs import OutputType
from depthsal.runtime.weights import FAST_MODEL


@inject_settings(*(name for name in OPTIONS if name not in SCRIBBLE_OPTIONS), model=FAST_MODEL)
def track(
    source: Annotated[
        Path,
        Argument(
            metavar="BAG|VIDEO|DIRECTORY", help="A ROS bag, a video or a directory of frames."
        ),
    ],
    out: Annotated[
        str,
        Option(
            "--out",
            "-o",
            metavar="PATH",
            help="A directory; a .mp4, .mov, .webm or .mkv video; a .mcap file of ROS 2 "
            "detections; a .json file for COCO; or for JSON Lines, a .jsonl file or - for "
            "standard output.",
        ),
    ],
    settings: Settings,
    depth: Annotated[
        Path | None, Option(metavar="VIDEO|DIRECTORY", help="The depth map of each frame.")
    ] = None,
    topic: TopicOption = None,
    depth_topic: DepthTopicOption = None,
    mask: Annotated[
        Path | None, Option(metavar="FILE", help="A coarse mask of the object in the first frame.")
    ] = None,
    output: Annotated[
        list[OutputType] | None,
        Option(
            help="The output type. Repeatable if --out is a directory.",
            show_default="map; cutout with --background, --crop or --size; objects for JSON Lines",
        ),
    ] = None,
    fps: Annotated[
        float | None,
        Option(help="A directory's frame rate.", show_default=f"from file names, or {DEFAULT_FPS}"),
    ] = None,
    jobs: JobsOption = None,
) -> None:
    """Track the salient objects, or those selected in the first frame, through a recording."""
    from depthsal.batch.video.runner import TrackingRun
    from depthsal.batch.video.sinks import create_sink
    from depthsal.cli.terminal import show_progress

    destination = Destination.parse(out, is_single_output=True)
    recording = open_recording(source, depth, settings.reading, topic, depth_topic, fps)
    with closing(recording):
        sink = create_sink(destination, recording, output or [], settings, mask)
        run = TrackingRun(recording, sink, settings, mask, jobs)
        # JSON lines on a terminal already indicate the progress.
        quiet = destination.type == "stream" and sys.stdout.isatty()
        try:
            with closing(run.render_frames()) as frames:
                total = recording.frame_count
                sink.write(frames if quiet else show_progress(frames, "Tracking", total))
        except KeyboardInterrupt:
            state = _describe_partial(destination, run.completed_frame_count)
            typer.echo(f"Interrupted. {state}", err=True)
            raise typer.Exit(130) from None
        except UsageError:
            raise
        except DepthsalError as error:
            state = _describe_partial(destination, run.completed_frame_count)
            raise DepthsalError(f"{error}\n{state}") from error
    for note in run.notes:
        print_note(note)
    report_skipped(recording.skipped)
    if destination.type != "stream":
        count = run.completed_frame_count
        typer.echo(f"Wrote {count} frame{'s' * (count != 1)} to {destination.path}", err=True)


def _describe_partial(destination: Destination, count: int) -> str:
    """Describe what `destination` contains after a run that stopped after `count` frames."""
    if destination.type == "file":
        return f"{destination.path} was not written."
    return f"The first {count} frames were written." if count else "No frame was written."
