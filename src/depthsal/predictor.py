"""The pipeline, from an RGB-D image to a `Result`.

    read_scene ─▶ Scene ─▶ Model.predict ─▶ Prediction ─▶ segment_saliency ─▶ apply_edit
               ─▶ Selection: a Segmentation and its Matte ─▶ Result

`Predictor` runs the stages up to the `Prediction`. `Result` runs each later stage when an output
first needs it.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from depthsal.arrays import Float32Array, Mask, UInt8Array
from depthsal.errors import DepthsalError, UsageError, format_option
from depthsal.io.backgrounds import Background, read_background
from depthsal.io.calibration.extrinsics import ExtrinsicsSource
from depthsal.io.calibration.intrinsics import IntrinsicsSource
from depthsal.io.exif import encode_capture_time
from depthsal.io.images import limit_decoder_threads
from depthsal.io.options import PolarityOption, ReadOptions
from depthsal.io.scene_reader import read_scene
from depthsal.io.scene_validation import validate_scene
from depthsal.io.sources import ImageSource
from depthsal.io.writing.encoders import PointCloud
from depthsal.ops.pixels import dequantise
from depthsal.ops.resize import resize, resize_uint8
from depthsal.options import CROP_MARGIN, MAX_BLUR_STRENGTH, parse_canvas_size, validate_range
from depthsal.render.blur import blur_background
from depthsal.render.cutout import combine_alpha, composite_cutout, render_cutout
from depthsal.render.framing import crop_and_fit, find_object_box
from depthsal.render.overlay import draw_overlay
from depthsal.runtime.metadata import FEATURES_OUTPUT, ModelInfo
from depthsal.runtime.model import ENHANCED_DEPTH_OUTPUT, Model
from depthsal.runtime.weights import DEFAULT_MODEL, find_model, find_refiner
from depthsal.scene import Scene
from depthsal.segmentation import measurement
from depthsal.segmentation.edit_list import Edit, expand_shorthand, parse_edits
from depthsal.segmentation.edits import ImageContext, Selection, apply_edit, exclude_labels
from depthsal.segmentation.instances import (
    add_all_instances,
    assign_instance_labels,
    estimate_object_confidence,
)
from depthsal.segmentation.matting.refiner import ExportedRefiner, Refiner
from depthsal.segmentation.measurement import BoxHistory, SalientObject, TrackState
from depthsal.segmentation.prompt_parsing import Coordinates
from depthsal.segmentation.regions import Detection, build_label_image, has_objects, locate_objects
from depthsal.segmentation.saliency import REVIEW_THRESHOLD, estimate_confidence, segment_saliency
from depthsal.segmentation.structures import Segmentation
from depthsal.segmentation.workspace import (
    find_distant_labels,
    remove_background_planes,
    validate_max_distance,
)

_CONFIDENCE_GAIN = 2.5
"""The factor on probabilities around 0.5, such that only those from 0.3 to 0.7 are ambiguous."""
NOTHING_FOUND_NOTE = "Nothing salient was found."
NOTHING_TO_CROP_MESSAGE = "nothing salient was found to crop to"


class ResultOptions(NamedTuple):
    """The options of `Predictor.__call__` that determine which objects are segmented."""

    threshold: float
    all_objects: bool = False
    max_distance: float | None = None

    def validate(self, scene: Scene) -> Self:
        validate_range("threshold", self.threshold, 1)
        validate_max_distance(self.max_distance, scene)
        return self


class Predictor:
    """A loaded model. It is thread-safe, and can be forked and pickled (without its weights).

    `model` is a bundled model's name or an exported file. `input_size` is the network's input size
    in pixels; the default is the model's own. `threads` limits the cores that one call uses.
    `device` is one of ONNX Runtime's providers, such as `cpu` or `cuda`. `refiner` is an exported
    matting network that replaces the bundled one.

    Off the CPU, `accurate` runs in floats and requires `onnx`. On DirectML, calls are serialized.
    A program that imports `onnxruntime` first should set `ORT_DISABLE_TELEMETRY=1`.

    >>> predictor = Predictor("fast", threads=1)
    >>> result = predictor("photo.jpg", "depth.png", depth_scale=1000)
    >>> result.found, result.saliency.shape, result.objects[0].unit
    (True, (500, 741), 'metres')
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        input_size: int | None = None,
        threads: int | None = None,
        device: str = "cpu",
        refiner: str | os.PathLike[str] | None = None,
    ) -> None:
        self.model = Model(model, threads, device, input_size)
        self.refiner = ExportedRefiner(refiner, threads, device)
        self.threads = threads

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
        """Segment the salient objects of an image, or of a fully specified `Scene`.

        Args:
            photo: A path, a file's bytes, a PIL image, an RGB array (H, W, 3), or a `Scene`,
                which is copied and accepts only the last four options.
            depth: The depth map in one of the first four forms, at any resolution. The default is
                the depth embedded in the image file, if any; no sidecar file is searched for.
            near: The polarity: "bright" if larger is nearer, "dark" if farther, "auto" (default).
            depth_scale: The depth's units per metre: 1000 for millimetres.
            intrinsics: The RGB camera, in image pixels: an `Intrinsics`, (fx, fy, cx, cy), a 3×3
                matrix, or a calibration file.
            side_by_side: Whether the image's right half is its depth map. By default, it is split
                only if that is unambiguous.
            no_depth: Use RGB only, even if the file contains depth.
            use_original: Use the unblurred original inside an Android portrait. It may show what
                was blurred on purpose.
            depth_intrinsics: The depth camera, if the depth is not aligned with the image. With
                `intrinsics`, `extrinsics` and a unit, the depth is registered to the image.
            extrinsics: The 4×4 or 3×4 matrix [R | t] from the depth camera to the RGB camera, in
                metres, or its file.
            rectified: Whether the images are undistorted. It is required if a calibration's K and
                P differ.
            threshold: The saliency, in [0, 1], above which a pixel is foreground.
            no_refine: Upsample the saliency map instead of matting, which is many times faster.
            all_objects: Segment every object, and not only the salient ones.
            max_distance: Omit every object whose `distance` is unknown or exceeds this many
                metres, even a selected one. It requires metric depth.

        Raises:
            DepthsalError: An input cannot be read. An invalid option raises its `UsageError`.

        >>> from depthsal import Depth
        >>> scene = Scene(rgb, Depth(millimetres, "dark", units_per_metre=1000))
        >>> result = Predictor("fast")(scene)
        >>> result.mask.shape, result.notes
        ((480, 640), ())
        """
        scene = load_scene(photo, depth, ReadOptions.from_arguments(locals()), self.threads)
        return self.predict_scene(scene, threshold, no_refine, all_objects, max_distance)

    def predict_scene(
        self,
        scene: Scene,
        threshold: float = 0.5,
        no_refine: bool = False,
        all_objects: bool = False,
        max_distance: float | None = None,
    ) -> Result:
        """Run the model on a `scene` from `read_scene`, which is neither validated nor copied."""
        options = ResultOptions(threshold, all_objects, max_distance).validate(scene)
        context = ImageContext(self.model.predict(scene), self.model)
        return Result(context, None if no_refine else self.refiner, options)

    def with_options(
        self,
        result: Result,
        threshold: float = 0.5,
        no_refine: bool = False,
        all_objects: bool = False,
        max_distance: float | None = None,
    ) -> Result:
        """Return the unedited `result` for other options, without running the model again."""
        options = ResultOptions(threshold, all_objects, max_distance).validate(result.scene)
        return Result(result._context, None if no_refine else self.refiner, options)

    def resolve_polarity(self, scene: Scene) -> Scene:
        """Return `scene` with `depth.near` inferred from the image, if it is None."""
        return self.model.resolve_polarity(scene)

    @property
    def path(self) -> Path:
        """The model's file."""
        return self.model.path

    @property
    def info(self) -> ModelInfo:
        """The model's metadata."""
        return self.model.info

    @property
    def outputs(self) -> list[str]:
        """The names of the model's output maps."""
        return [name for name in self.model.session.outputs if name != FEATURES_OUTPUT]


class Result:
    """The segmented objects of one scene. Arrays and images are upright, at the input's size.

    Each output is computed on first access, so a caller pays only for what it uses.
    """

    def __init__(
        self,
        context: ImageContext,
        refiner: Refiner | None,
        options: ResultOptions,
        segmentation: Segmentation | None = None,
        tracks: Mapping[int, TrackState] | None = None,
    ) -> None:
        """`segmentation` replaces the automatic one. `tracks` are a tracker's, by id."""
        self._context, self._prediction = context, context.prediction
        self._refiner, self._options = refiner, options
        self._segmentation, self._tracks = segmentation, tracks or {}
        self.threshold = options.threshold
        """The saliency above which a pixel is foreground."""
        self.unmatched_edits: tuple[int, ...] = ()
        """The indices of the edits, in the latest `edit`, that found or changed nothing."""
        self._geometry_cache: dict[tuple[int, str], Any] = {}

    def __repr__(self) -> str:
        return f"Result(depth_used={self.depth_used}, threshold={self.threshold})"

    # Stage 1: the prediction.

    @property
    def scene(self) -> Scene:
        """The input, with its polarity resolved. Under alpha 0, RGB is filled and depth is NaN."""
        return self._prediction.scene

    @property
    def maps(self) -> Mapping[str, Float32Array]:
        """The model's outputs by name, at their own resolutions. Prompts do not change them."""
        return self._prediction.maps

    @property
    def depth_used(self) -> bool:
        """False if the depth was absent, constant, all holes, or rejected as misaligned."""
        return self._prediction.has_usable_depth and not self._prediction.is_depth_rejected

    @property
    def enhanced_depth(self) -> Float32Array:
        """Float32 (H, W) in [0, 1]: contrast-enhanced depth, object brighter. ICNet has none."""
        if ENHANCED_DEPTH_OUTPUT not in self.maps:
            raise UsageError("this model has no enhanced depth; accurate, fast and cpfp-lite have")
        enhanced = self.maps[ENHANCED_DEPTH_OUTPUT]
        # The contrast loss is the same for a map and its negative, so either may be learned.
        saliency = resize(self.maps["saliency"], enhanced.shape)
        is_inverted = ((saliency - saliency.mean()) * enhanced).sum() < 0
        return 1 - self._upsample_map(enhanced) if is_inverted else self._upsample_map(enhanced)

    # Stage 2: the segmentation, which is the automatic one followed by the user's edits.

    @cached_property
    def _selection(self) -> Selection:
        unedited = self._segmentation or self._segment_automatically()
        if self._options.max_distance:
            labelled = assign_instance_labels(unedited, self._context.get_instances)
            if distant := self._find_distant_labels(labelled):
                unedited = labelled.keep_labels({*range(labelled.max_label + 1)} - distant)
        return Selection.create(self._context, self._refiner, self.threshold, unedited)

    def _segment_automatically(self) -> Segmentation:
        segmentation = segment_saliency(self.maps["saliency"], self.threshold)
        if self._options.all_objects:
            segmentation = add_all_instances(segmentation, self._context.get_instances())
        return remove_background_planes(segmentation, self._prediction)

    def _find_distant_labels(self, labelled: Segmentation) -> set[int]:
        assert self._options.max_distance
        return find_distant_labels(labelled, self._prediction, self._options.max_distance)

    @property
    def segmentation(self) -> Segmentation:
        """The selected objects at low resolution, from which all later outputs are computed."""
        return self._selection.segmentation

    def edit(self, edits: Sequence[Mapping[str, Any]] | str) -> Result:
        """Return the result after `edits`, a list of dictionaries or its JSON, applied in order.

        Each has an `action`: "clear"; "add" with a `point` or a `box`; "exclude" with a `point`;
        or "keep" or "remove" with a `stroke`, which is a list of points, and a `radius`.
        The last edit wins, and changes no other object. Coordinates are pixels.

        Raises:
            DepthsalError: A point or a box is outside the image, or an edit is malformed.

        >>> edited = result.edit([{"action": "clear"}, {"action": "add", "point": [370, 300]}])
        >>> edited.mask[300, 370].item(), edited.unmatched_edits
        (True, ())
        """
        return self.apply_edits(parse_edits(edits))

    def select(
        self,
        *,
        point: Coordinates | Sequence[Coordinates] | None = None,
        box: Coordinates | Sequence[Coordinates] | None = None,
        index: int | Sequence[int] | None = None,
        mask: ImageSource | None = None,
        exclude: Coordinates | Sequence[Coordinates] | None = None,
        keep: ImageSource | None = None,
        remove: ImageSource | None = None,
    ) -> Result:
        """Return the result for the union of the prompted objects, and for nothing else.

        It is shorthand for `edit`: `point`, `box` and `index` mean "clear" followed by "add".

        Args:
            point: (x, y) in pixels, or several: the object there, even if it is not salient.
            box: (left, top, right, bottom) in pixels, or several: the one object that fills it.
            index: An index into `objects`, or several.
            mask: A coarse mask, as an array or image at any resolution. It replaces the saliency
                map before the other prompts are applied.
            exclude: (x, y) in pixels, or several: the object there is removed after that.
            keep: Scribbles, white on black, in any form of `mask`. The region under each one
                is added, up to its edges.
            remove: Scribbles on regions to remove, after those of `keep`.

        Raises:
            DepthsalError: A prompt is outside the image or empty, or an index is out of range.

        >>> result.select(point=(370, 300)).mask[300, 370].item()
        True
        >>> len(result.select(box=(100, 50, 700, 480)).objects)
        1
        """
        options = {"mask": mask, "index": index, "box": box, "point": point, "exclude": exclude}
        if not (edits := expand_shorthand((options | {"keep": keep, "remove": remove}).items())):
            raise UsageError("select requires point, box, index, mask, exclude, keep or remove")
        return self.apply_edits(edits)

    def apply_edits(self, edits: Sequence[Edit]) -> Result:
        """Return the result after the parsed `edits`. It shares this one's networks' outputs."""
        selection, unmatched = self._selection, []
        for index, edit in enumerate(edits):
            selection, has_effect = apply_edit(selection, edit)
            if self._options.max_distance and (
                distant := self._find_distant_labels(selection.labelled)
            ):
                selection = exclude_labels(selection, distant)
            if not has_effect:
                unmatched.append(index)
        result = self._with_selection(selection)
        result.unmatched_edits = tuple(unmatched)
        return result

    def with_segmentation(
        self, segmentation: Segmentation, tracks: Mapping[int, TrackState] | None = None
    ) -> Result:
        """Return the result with the same matte, for `segmentation` of the same pixels."""
        result = self._with_selection(replace(self._selection, segmentation=segmentation))
        result.unmatched_edits, result._tracks = self.unmatched_edits, tracks or self._tracks
        return result

    def _with_selection(self, selection: Selection) -> Result:
        options = self._options._replace(threshold=selection.base.threshold)
        result = Result(self._context, self._refiner, options, selection.segmentation, self._tracks)
        result._selection = selection
        return result

    @cached_property
    def saliency(self) -> Float32Array:
        """Float32 (H, W) in [0, 1]: the saliency map, after any edits. It is not normalized."""
        edited = self._segmentation
        is_edited = edited and (edited.is_user_selected or edited.is_scribbled)
        if is_edited or self._options.max_distance:
            return self._upsample_map(self.segmentation.probability)
        return self._upsample_map(self.maps["saliency"])

    @cached_property
    def found(self) -> bool:
        """Whether there is any object."""
        return has_objects(self.segmentation, self.scene)

    @cached_property
    def confidence(self) -> float:
        """How likely the right objects are segmented completely, in [0, 1]. 0 unless `found`.

        After an edit, with `all_objects` and in a tracked frame, it only measures how close the
        probabilities of the selected objects are to 0 and 1.

        >>> result.confidence > 0.5
        True
        """
        segmentation = self.segmentation
        is_automatic = segmentation.source == "model" and segmentation.labels is None
        # An instance's probability saturates less than saliency does, which is not uncertainty.
        sharpened = (0.5 + _CONFIDENCE_GAIN * (segmentation.probability - 0.5)).clip(0, 1)
        maps = self.maps if is_automatic else {"saliency": sharpened}
        return estimate_confidence(segmentation, maps) if self.found else 0.0

    @property
    def doubtful(self) -> bool:
        """Whether an object was found with such a low `confidence` that it should be reviewed."""
        return self.found and self.confidence < REVIEW_THRESHOLD

    @property
    def notes(self) -> tuple[str, ...]:
        """The assumptions and warnings, as the command line prints them."""
        scene, depth, notes = self.scene, self.scene.depth, []
        if scene.depth_missing:
            notes.append("No depth was found, so only RGB was used.")
        elif depth is not None and not self._prediction.has_usable_depth:
            notes.append("The depth is constant or all holes, so only RGB was used.")
        elif depth is not None and depth.near_assumed:
            # The polarity "bright" means that larger values are nearer.
            nearer = "brighter" if depth.near == "bright" else "darker"
            notes.append(f"Assumed that {nearer} is nearer: {depth.near_reason}.")
        notes += self.segmentation.notes
        if not self.found:
            notes.append(NOTHING_FOUND_NOTE)
            if limit := self._options.max_distance:
                notes.append(f"Only objects within {format_option('max_distance', limit)} count.")
        elif depth and scene.intrinsics and not depth.units_per_metre:
            option = format_option("depth_scale")
            notes.append(f"3D positions require metric depth; specify its unit with {option}.")
        return (*scene.notes, *notes)

    # Stage 3: the alpha matte.

    @cached_property
    def _object_alpha(self) -> UInt8Array:
        """The alpha matte (H, W), before the input's own transparency is applied."""
        return self._selection.matte.render()

    def preview_matte(self) -> UInt8Array:
        """Return `matte` at preview size. It is fast after an edit, as added objects are coarse."""
        preview, alpha = self._selection.matte.render_preview(), self.scene.alpha
        return preview if alpha is None else np.minimum(preview, resize_uint8(alpha, preview.shape))

    @cached_property
    def matte(self) -> UInt8Array:
        """Uint8 (H, W): the alpha matte, as the cut-out's alpha channel has it."""
        return combine_alpha(self.scene, self._object_alpha)

    @cached_property
    def alpha(self) -> Float32Array:
        """Float32 (H, W) in [0, 1]: the fraction of each pixel that the objects cover."""
        return dequantise(self.matte)

    @cached_property
    def mask(self) -> Mask:
        """Bool (H, W): where `alpha` exceeds 0.5."""
        return self.matte > 127

    # Stage 4: the instances and their measurements.

    @cached_property
    def _labelled_segmentation(self) -> Segmentation:
        return assign_instance_labels(self.segmentation, self._context.get_instances)

    @cached_property
    def detections(self) -> list[Detection]:
        """The regions on which `objects` are measured, in the same order."""
        return locate_objects(self._labelled_segmentation, self._prediction)

    @cached_property
    def _measurements(self) -> list[SalientObject]:
        scene = self._prediction.measurement_scene
        return [
            measurement.measure_object(detection, scene, self._estimate_confidence(detection))
            for detection in self.detections
        ]

    def _estimate_confidence(self, detection: Detection) -> float:
        if (confidence := self._get_track(detection).confidence) is not None:
            return confidence
        labels = self._labelled_segmentation.labels
        assert labels is not None
        return estimate_object_confidence(labels == detection.label, self._context.get_instances())

    def _get_track(self, detection: Detection) -> TrackState:
        return self._tracks.get(detection.track_id or 0, TrackState(None, BoxHistory()))

    @property
    def objects(self) -> list[SalientObject]:
        """The objects, most salient first. They are measured on the segmentation, not the matte."""
        # Each object references `self`, so caching the list would form a reference cycle.
        return [
            replace(obj, _get_geometry=partial(self._get_geometry, index))
            for index, obj in enumerate(self._measurements)
        ]

    @cached_property
    def labels(self) -> np.ndarray:
        """Unsigned integers (H, W): `mask`, with 1 for `objects[0]`, 2 for the next, and so on.

        In a result from a tracker, each object is labelled with its id.
        """
        return build_label_image(self.mask, self._labelled_segmentation, self.detections)

    def clouds(self) -> list[PointCloud]:
        """Return for each object its `points` and their uint8 (N, 3) colours."""
        scene = self._prediction.measurement_scene
        measurement.validate_metric_scene(scene)
        masks = map(self._compute_object_mask, range(len(self.detections)))
        return [measurement.compute_point_cloud(mask, scene) for mask in masks]

    def _compute_object_mask(self, index: int) -> Mask:
        return self.labels == (self.detections[index].track_id or index + 1)

    def _get_geometry(self, index: int, name: str) -> Any:
        """Return the "mask", "points" or "turned_box" (oriented box) of `objects[index]`."""
        cache, key, scene = self._geometry_cache, (index, name), self._prediction.measurement_scene
        if key in cache:
            return cache[key]
        if name == "mask":
            cache[key] = self._compute_object_mask(index)
        elif name == "points":
            cache[key], _ = measurement.compute_point_cloud(self._compute_object_mask(index), scene)
        elif self._measurements[index].centre is not None:
            detection = self.detections[index]
            history = self._get_track(detection).boxes
            cache[key] = measurement.fit_object_box(detection, scene, history)
        return cache.get(key)

    # Stage 5: the rendered images.

    def cutout(
        self,
        background: Background | None = None,
        *,
        crop: bool = False,
        margin: float = CROP_MARGIN,
        size: str | Sequence[int] | None = None,
    ) -> Image.Image:
        """Return the objects as an RGBA image, or as RGB composited over `background`.

        The image's `info` contains the input's ICC profile, dpi and capture time.

        Args:
            background: A CSS colour, three values in 0-255 (floats: 0-1), or an input image.
            crop: Crop the image to the objects. It is an error if none was found.
            margin: The padding that `crop` adds, as a fraction of the objects' long edge. A side
                on which the image truncates them gets none.
            size: (width, height) of a canvas into which the image is fitted, centred.

        >>> result.cutout("white").getpixel((0, 0))
        (255, 255, 255)
        >>> result.cutout("white", crop=True, size=(200, 200)).size
        (200, 200)
        """
        validate_range("margin", margin, 1)
        canvas_size = None if size is None else parse_canvas_size(size)
        background_scene = None if background is None else read_background(background)
        if crop and not self.found:
            raise DepthsalError(NOTHING_TO_CROP_MESSAGE)
        image = render_cutout(self.scene, self._object_alpha)
        if crop or canvas_size:
            box = find_object_box(image, margin) if crop else (0, 0, *image.size)
            image = crop_and_fit(image, box, canvas_size)
        if background_scene is not None:
            image = composite_cutout(image, background_scene, self.scene.icc_profile)
        return self._attach_metadata(image)

    def blur(self, strength: float = 1) -> Image.Image:
        """Return the RGB image with its background defocused. `strength` is in [0, 5].

        >>> result.blur(2).size
        (741, 500)
        """
        validate_range("strength", strength, MAX_BLUR_STRENGTH)
        scene, segmentation = self._prediction.guidance_scene, self.segmentation
        everything = np.ones((1, 1), bool)
        isolated = everything if segmentation.is_user_selected else segmentation.excluded
        image = blur_background(scene, self._object_alpha, strength, isolated)
        return self._attach_metadata(image)

    def overlay(self) -> Image.Image:
        """Return the RGB image, dimmed, with each object tinted, outlined and numbered."""
        show_numbers = len(self.detections) > 1 or self.segmentation.is_tracked
        return self._attach_metadata(draw_overlay(self.scene, self.labels, show_numbers))

    def _upsample_map(self, values: Float32Array) -> Float32Array:
        upsampled = resize(np.clip(values, 0, 1), self.scene.rgb.shape[:2])
        return upsampled if self.scene.alpha is None else upsampled * (self.scene.alpha > 0)

    def _attach_metadata(self, image: Image.Image) -> Image.Image:
        scene = self.scene
        exif = scene.taken and encode_capture_time(scene.taken)  # `taken` is the capture time
        metadata = {"icc_profile": scene.icc_profile, "dpi": scene.dpi, "exif": exif}
        image.info = {name: value for name, value in metadata.items() if value}
        return image


def load_scene(
    photo: ImageSource | Scene, depth: ImageSource | None, options: ReadOptions, threads: int | None
) -> Scene:
    """Read `photo` and `depth` with `options`, or validate and copy `photo` if it is a `Scene`."""
    if not isinstance(photo, Scene):
        with limit_decoder_threads(threads):
            return read_scene(photo, depth, **vars(options))
    if depth is not None or options.explicit_options:
        raise UsageError("a Scene contains its depth and camera; pass no depth or reading option")
    return validate_scene(photo)


def predict(
    photo: ImageSource | Scene,
    depth: ImageSource | None = None,
    *,
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    input_size: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    refiner: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Result:
    """Segment the salient objects with `model`, which stays loaded for the next call.

    The other arguments are those of `Predictor` and `Predictor.__call__`.

    >>> result = predict("photo.jpg", "depth.png", model="fast")
    >>> result.cutout().mode
    'RGBA'
    >>> result.notes
    ("Assumed that darker is nearer: the values look like a sensor's distances.",)
    """
    model_path, refiner_path = find_model(model).resolve(), find_refiner(refiner).resolve()
    mtimes = model_path.stat().st_mtime_ns, refiner_path.stat().st_mtime_ns
    custom_refiner = None if refiner is None else refiner_path
    predictor = _load_predictor(
        model_path, custom_refiner, mtimes, input_size=input_size, threads=threads, device=device
    )
    return predictor(photo, depth, **options)


@lru_cache(maxsize=2, typed=True)
def _load_predictor(
    model: Path, refiner: Path | None, _mtimes: tuple[int, int], **options: Any
) -> Predictor:
    """Load a predictor. `_mtimes` is in the cache key, so that a changed file is loaded again."""
    return Predictor(model, refiner=refiner, **options)
