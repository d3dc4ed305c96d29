"""Sequential tracking of a recording's frames, while a thread pool renders their outputs."""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from depthsal.batch.video.sinks import Sink
from depthsal.errors import DepthsalError
from depthsal.io.masks import read_mask
from depthsal.io.recordings.frames import Frame, FrameReader, locate_frame_errors
from depthsal.io.recordings.recording import Recording
from depthsal.options import Settings
from depthsal.outputs import OutputType, list_ignored_options
from depthsal.parallel import count_available_cores, map_in_threads
from depthsal.predictor import Predictor, Result
from depthsal.segmentation.prompt_parsing import parse_indices
from depthsal.tracking.tracker import Tracker


class TrackingRun:
    """One run of `depthsal track`. `mask_path` is the user's coarse mask for the first frame."""

    def __init__(
        self,
        recording: Recording,
        sink: Sink,
        settings: Settings,
        mask_path: Path | None,
        worker_count: int | None,
    ) -> None:
        self._recording, self._sink, self._settings = recording, sink, settings
        self._mask_path, self._worker_count = mask_path, worker_count or count_available_cores()
        thread_count = max(1, count_available_cores() // self._worker_count)
        predictor = Predictor(threads=thread_count, **settings.predictor_options)
        self._frames = FrameReader(recording, require_one_size=True)
        sink.validate_frames(self._frames)
        self._tracker = Tracker(predictor)
        model_inputs = predictor.info.inputs
        self._option_notes = list_ignored_options(settings, sink.output_types, model_inputs)
        self._note_counts: Counter[str] = Counter()
        self._first_note_indices: dict[str, int] = {}
        self.completed_frame_count = 0
        """The number of frames that the sink has consumed."""

    def render_frames(self) -> Generator[Any]:
        """Yield each frame as rendered by the sink. An error is raised after all earlier frames."""
        errors, workers = [], self._worker_count

        def iter_results() -> Iterator[tuple[Frame, Result]]:
            try:
                yield from self._track_frames()
            except DepthsalError as error:
                errors.append(error)

        render = self._sink.render_frame
        # A box depends on the previous frame's, so one thread fits them all, in order.
        results = map_in_threads(self._fit_boxes, iter_results(), 1, 1)
        outputs = map_in_threads(lambda pair: render(*pair), results, workers, workers)
        with closing(results), closing(outputs):
            for output in outputs:
                yield output
                self.completed_frame_count += 1
        if errors:
            raise errors[0]

    @property
    def notes(self) -> list[str]:
        """The distinct notes, each prefixed with its frames unless it applies to all frames."""
        notes = []
        for note, count in self._note_counts.items():
            index = self._first_note_indices[note]
            frames = f"frame {index}" if count == 1 else f"{count} frames, first frame {index}"
            notes.append(note if count >= self.completed_frame_count else f"{frames}: {note}")
        notes += self._frames.describe_skipped_frames()
        return [*notes, *self._option_notes, *self._sink.notes]

    def _fit_boxes(self, pair: tuple[Frame, Result]) -> tuple[Frame, Result]:
        for obj in pair[1].objects if OutputType.OBJECTS in self._sink.output_types else ():
            _ = obj.turned_box  # the result caches it
        return pair

    def _track_frames(self) -> Iterator[tuple[Frame, Result]]:
        for tracked_count, frame in enumerate(self._frames):
            with locate_frame_errors(frame.frame_index, frame.file or self._recording.path):
                result = self._track_frame(frame, is_first=not tracked_count)
            for note in dict.fromkeys(result.notes):
                self._note_counts[note] += 1
                self._first_note_indices.setdefault(note, frame.frame_index)
            yield frame, result

    def _track_frame(self, frame: Frame, *, is_first: bool) -> Result:
        settings, mask_path = self._settings, self._mask_path
        result = self._tracker(frame.scene, **settings.call_options)
        if not (is_first and (mask_path or settings.has_edits)):
            return result
        mask = read_mask(mask_path, frame.file, reject_photos=True) if mask_path else None
        parse_indices("object", settings.object, 1, None if mask_path else len(result.objects))
        return self._tracker.apply_edits(settings.list_edits(mask))
