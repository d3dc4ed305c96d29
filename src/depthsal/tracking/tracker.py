"""`Tracker`, which turns the frames of a video into temporally consistent results with ids."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from depthsal.errors import DepthsalError, UsageError, format_option
from depthsal.io.calibration.extrinsics import ExtrinsicsSource
from depthsal.io.calibration.intrinsics import IntrinsicsSource
from depthsal.io.options import PolarityOption, ReadOptions
from depthsal.io.sources import ImageSource, read_file_object
from depthsal.ops.components import label_components
from depthsal.predictor import Predictor, Result, ResultOptions, load_scene
from depthsal.runtime.weights import FAST_MODEL
from depthsal.scene import Depth, Scene
from depthsal.segmentation.edit_list import Edit, parse_edits
from depthsal.segmentation.edits import ImageContext
from depthsal.segmentation.workspace import remove_background_planes
from depthsal.tracking.motion import SCENE_CUT, Motion, Thumbnail, estimate_motion
from depthsal.tracking.shot import SelectionMode, Shot
from depthsal.tracking.tracks import MAX_AGE

TARGET_LOST_NOTE = "The selected object is not visible."


class Tracker:
    """An online tracker of the salient objects in one video. It is not thread-safe.

    Any number of trackers may share a `predictor`, which is `Predictor("fast")` by default.
    A result's objects are ordered by id.

    >>> tracker = Tracker()
    >>> results = [tracker(rgb, millimetres, depth_scale=1000) for _ in range(3)]
    >>> [result.objects[0].id for result in results]
    [1, 1, 1]
    """

    def __init__(self, predictor: Predictor | None = None) -> None:
        if not isinstance(predictor, Predictor | None):
            raise UsageError(f"predictor must be a Predictor, got {type(predictor).__name__}")
        self._predictor = predictor or Predictor(FAST_MODEL)
        self._new_ids = count(1)
        self.reset()

    def reset(self) -> None:
        """Discard all tracks and any selection. Ids are never reused."""
        self._shot: Shot | None = None
        self._interrupted_shot: Shot | None = None
        self._frames_since_cut = 0
        self._previous_depth: Depth | None = None
        self._has_targets = False
        self._latest: Result | None = None
        self._max_distance: float | None = None

    def __call__(
        self,
        photo: ImageSource | Scene,
        depth: ImageSource | None = None,
        *,
        near: PolarityOption | None = None,
        depth_scale: float | None = None,
        intrinsics: IntrinsicsSource | None = None,
        side_by_side: bool | None = None,
        no_depth: bool = False,
        use_original: bool = False,
        depth_intrinsics: IntrinsicsSource | None = None,
        extrinsics: ExtrinsicsSource | None = None,
        rectified: bool | None = None,
        threshold: float = 0.5,
        no_refine: bool = False,
        all_objects: bool = False,
        max_distance: float | None = None,
    ) -> Result:
        """Return the result for the next frame. The arguments are those of `Predictor.__call__`.

        Raises:
            DepthsalError: The frame cannot be read, its size has changed, or it lacks the metric
                depth for `max_distance`. The tracker is then unchanged, and accepts another frame.
        """
        scene = self._read_frame(photo, depth, ReadOptions.from_arguments(locals()))
        options = ResultOptions(threshold, all_objects, max_distance).validate(scene)
        model, refiner = self._predictor.model, None if no_refine else self._predictor.refiner
        scene = model.resolve_polarity(scene, self._previous_depth)
        self._previous_depth = scene.depth or self._previous_depth
        thumbnail = Thumbnail(scene)
        shot, motion = self._find_shot(thumbnail, scene)
        mode: SelectionMode = "all" if all_objects else "salient"
        mode = "targets" if self._has_targets else mode
        prediction, segmentation = shot.process_frame(scene, thumbnail, motion, threshold, mode)
        if not self._has_targets:
            segmentation = remove_background_planes(segmentation, prediction)
        elif not segmentation.mask.any():
            segmentation = replace(segmentation, notes=(TARGET_LOST_NOTE,))
        context = ImageContext(prediction, model)
        self._max_distance = max_distance
        self._latest = Result(context, refiner, options, segmentation, shot.get_track_states())
        return self._latest

    def select(self, **prompts: Any) -> Result:
        """Select objects in the latest frame as `Result.select` does, and track only those.

        `index` refers to the latest result's objects. An empty selection raises `DepthsalError`.
        With only `exclude`, those objects are omitted, and new ones still appear.

        >>> tracker = Tracker()
        >>> first = tracker(rgb, millimetres)
        >>> selected = tracker.select(index=0)
        >>> [obj.id for obj in tracker(rgb, millimetres).objects]
        [1]
        """
        return self._track_selection(self._get_latest().select(**prompts))

    def edit(self, edits: Sequence[Mapping[str, Any]] | str) -> Result:
        """Edit the latest frame as `Result.edit` does, and track only the resulting objects.

        If the edits only exclude objects, those are omitted, and new ones still appear.
        """
        return self.apply_edits(parse_edits(edits))

    def apply_edits(self, edits: Sequence[Edit]) -> Result:
        """Apply the parsed `edits` as `edit` does."""
        return self._track_selection(self._get_latest().apply_edits(edits))

    def _get_latest(self) -> Result:
        if self._latest is None:
            raise UsageError("pass the tracker a frame before calling select or edit")
        return self._latest

    def _track_selection(self, result: Result) -> Result:
        """Make later frames follow `result`, which is the edited latest frame."""
        assert self._shot is not None
        selected, previous_ids = result.segmentation, {o.id for o in self._get_latest().objects}
        if selected.is_tracked and not selected.is_scribbled:  # objects were only excluded
            self._shot.exclude_tracks(previous_ids - {obj.id for obj in result.objects})
            self._latest = result
            return result
        if not result.found:
            limit = self._max_distance
            scope = f" within {format_option('max_distance', limit)}" if limit else ""
            raise DepthsalError(
                f"no object was found for the selection{scope}, so there is none to track"
            )
        self._has_targets, self._interrupted_shot = True, None
        if selected.labels is None:  # each connected component of a user's mask is one object
            selected = replace(selected, labels=label_components(selected.mask).labels)
        selected = self._shot.set_targets(selected)
        self._latest = result.with_segmentation(selected, self._shot.get_track_states())
        return self._latest

    def _read_frame(
        self, photo: ImageSource | Scene, depth: ImageSource | None, options: ReadOptions
    ) -> Scene:
        if not isinstance(photo, Scene):
            photo = read_file_object(photo, "image")  # it may be decoded twice
        scene = load_scene(photo, depth, options, self._predictor.threads)
        if self._latest is None:
            return scene
        previous = self._latest.scene
        width, previous_width = scene.rgb.shape[1], previous.rgb.shape[1]
        detect_layout = options.side_by_side is None and depth is None
        if detect_layout and not isinstance(photo, Scene) and width != previous_width:
            # The first frame decides for all frames whether they are side by side.
            side_by_side = width >= 2 * previous_width and previous.depth is not None
            scene = load_scene(photo, None, replace(options, side_by_side=side_by_side), None)
        if scene.rgb.shape != previous.rgb.shape:
            size, expected = (f"{s.rgb.shape[1]}×{s.rgb.shape[0]}" for s in (scene, previous))
            raise DepthsalError(f"the frame is {size}, but the previous frames were {expected}")
        return scene

    def _find_shot(self, thumbnail: Thumbnail, scene: Scene) -> tuple[Shot, Motion]:
        """Resume the shot before a flash or an occlusion, continue this one, or start another."""
        self._frames_since_cut += 1
        if self._frames_since_cut > MAX_AGE and not self._has_targets:
            self._interrupted_shot = None
        for shot in filter(None, (self._interrupted_shot, self._shot)):
            motion = estimate_motion(shot.thumbnail, thumbnail)
            if not motion.is_cut:
                if shot is self._interrupted_shot:
                    self._shot, self._interrupted_shot = shot, None
                return shot, motion
        if self._interrupted_shot is None:
            self._interrupted_shot, self._frames_since_cut = self._shot, 0
        self._shot = Shot(self._predictor.model, thumbnail, scene.rgb.shape[:2], self._new_ids)
        return self._shot, SCENE_CUT
