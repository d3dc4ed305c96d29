"""`Selection`, and the effect that each type of edit has on it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from depthsal.arrays import Mask, Roi
from depthsal.io.masks import read_scribbles, read_user_mask
from depthsal.ops.resize import fit_size, resize_nearest
from depthsal.runtime.model import Model, Prediction
from depthsal.segmentation import edit_list, object_edits
from depthsal.segmentation.instances import (
    Instances,
    add_all_instances,
    assign_instance_labels,
    detect_instances,
    merge_fragments,
)
from depthsal.segmentation.layers import BaseLayer, Matte, Matting
from depthsal.segmentation.matting.refiner import Refiner
from depthsal.segmentation.prompt_parsing import PixelPrompt, parse_indices
from depthsal.segmentation.prompts import (
    find_instance_at,
    get_label_at,
    merge_object_parts,
    segment_prompt,
)
from depthsal.segmentation.regions import locate_objects
from depthsal.segmentation.roi import expand_roi, scale_roi
from depthsal.segmentation.saliency import segment_saliency
from depthsal.segmentation.scribbles.brushes import Brush, MaskBrush, PathBrush
from depthsal.segmentation.scribbles.editing import apply_brush
from depthsal.segmentation.structures import Segmentation

_MAX_MATTE_OFFSET_FRACTION = 0.04
"""How far a matte may extend beyond its segmentation, as a fraction of the image's long edge."""
_MIN_ADDED_FRACTION = 0.03
"""The fraction of an object that must be new for a prompt on a selected one to have an effect."""


@dataclass(eq=False)
class ImageContext:
    """A prediction and its model, which all results of one image share."""

    prediction: Prediction
    model: Model
    _instances: Instances | None = None

    def get_instances(self) -> Instances:
        """Return all detected objects. The instance head runs only on the first call."""
        if self._instances is None:
            outputs = self.model.run_instance_head(self.prediction)
            instances = detect_instances(outputs, self.prediction.maps["saliency"])
            self._instances = merge_fragments(instances, self.prediction.guidance_scene)
        return self._instances


@dataclass(frozen=True, eq=False)
class _Base:
    """The unedited result. Prompts look up objects in it, so earlier edits do not affect them."""

    context: ImageContext
    matting: Matting
    threshold: float
    segmentation: Segmentation

    @cached_property
    def labelled(self) -> Segmentation:
        return assign_instance_labels(self.segmentation, self.context.get_instances)

    @cached_property
    def all_objects(self) -> Segmentation:
        return add_all_instances(self.segmentation, self.context.get_instances())

    @cached_property
    def candidates(self) -> Segmentation:
        """The objects among which a prompt chooses."""
        return merge_object_parts(self.all_objects, self.labelled, self.context.get_instances())


@dataclass(frozen=True, eq=False)
class Selection:
    """The state after some edits: the selected objects, and their alpha matte."""

    base: _Base
    segmentation: Segmentation
    matte: Matte
    cleared: Segmentation | None = None
    """The labelled segmentation before the latest `Clear`, to which an `AddIndex` refers."""

    @classmethod
    def create(
        cls, context: ImageContext, refiner: Refiner | None, threshold: float, initial: Segmentation
    ) -> Selection:
        """Return the unedited selection of the objects in `initial`."""
        matting = Matting(context.prediction.guidance_scene, context.model, refiner)
        matte = Matte(matting.shape, (BaseLayer(matting, initial),))
        return cls(_Base(context, matting, threshold, initial), initial, matte)

    @property
    def labelled(self) -> Segmentation:
        """The segmentation with its `labels`, which only the unedited one may lack."""
        return self.base.labelled if self.segmentation.labels is None else self.segmentation

    def with_result(self, segmentation: Segmentation, matte: Matte) -> Selection:
        """Return the selection with the `segmentation` and the `matte` that an edit produced."""
        return replace(self, segmentation=segmentation, matte=matte)


def apply_edit(selection: Selection, edit: edit_list.Edit) -> tuple[Selection, bool]:
    """Return `selection` after `edit`, and whether that had any effect."""
    base, shape = selection.base, selection.base.matting.shape
    match edit:
        case edit_list.Clear():
            return _clear(selection), bool(selection.segmentation.mask.any())
        case edit_list.Add(point=point, box=box):
            return _add_prompt(selection, PixelPrompt(point or box or ()))
        case edit_list.AddIndex(index):
            return _add_object(selection, _get_object(selection, index))
        case edit_list.Exclude(point=point):
            return _exclude_point(selection, PixelPrompt(point))
        case edit_list.Stroke():
            return _paint_brush(selection, PathBrush(edit, shape))
        case edit_list.ScribbleImage("keep", image, opposite):
            keep, remove = read_scribbles(image, opposite, shape)
            return _paint_brush(selection, MaskBrush(keep, True), MaskBrush(remove, False))
        case edit_list.ScribbleImage(_, image, opposite):
            keep, remove = read_scribbles(opposite, image, shape)
            return _paint_brush(selection, MaskBrush(remove, False), MaskBrush(keep, True))
        case edit_list.ReplaceMask(image):
            mask = segment_saliency(read_user_mask(image, shape), 0.5, min_peak=0)
            mask = replace(mask, source="mask")
            return Selection.create(base.context, base.matting.refiner, 0.5, mask), True


def _clear(selection: Selection) -> Selection:
    cleared = selection.labelled
    nothing = np.zeros(selection.base.segmentation.probability.shape, np.float32)
    segmentation = Segmentation(nothing, "user", nothing.astype(np.uint8))
    return Selection(selection.base, segmentation, Matte(selection.base.matting.shape), cleared)


def _get_object(selection: Selection, index: int) -> Segmentation:
    """Return the object with the zero-based `index` in the result before the latest `Clear`."""
    segmentation = selection.cleared or selection.labelled
    objects = locate_objects(segmentation, selection.base.context.prediction)
    parse_indices("index", index, 0, len(objects))
    return _isolate_object(segmentation, objects[index].label)


def _isolate_object(segmentation: Segmentation, label: int) -> Segmentation:
    return replace(
        segmentation.keep_labels([label]),
        source="mask" if segmentation.source == "mask" else "user",
        track_ids=None,
        is_from_crops=segmentation.is_from_crops or segmentation.is_scribbled,
    )


def _add_prompt(selection: Selection, prompt: PixelPrompt) -> tuple[Selection, bool]:
    base, shape = selection.base, selection.base.matting.shape
    roi, obj = prompt.to_roi(shape), None
    # A user's mask defines its objects, whereas a saliency map may cover only a part of one.
    if prompt.is_point and base.segmentation.is_user_selected:
        label = get_label_at(base.labelled, roi, shape)
        obj = _isolate_object(base.labelled, label) if label else None
    embedding, scene = base.context.get_instances().embedding, base.matting.scene
    obj = obj or segment_prompt(
        prompt, base.candidates, embedding, scene, base.context.model, base.threshold
    )
    if obj is None:
        return _add_note(selection, f"No object was found for {prompt}."), False
    is_new = prompt.is_point and not get_label_at(selection.labelled, roi, shape)
    return _add_object(selection, obj, 0 if is_new else _MIN_ADDED_FRACTION)


def _add_object(
    selection: Selection, obj: Segmentation, min_added_fraction: float = 0
) -> tuple[Selection, bool]:
    edited = object_edits.add_object(
        selection.labelled, selection.matte, obj, selection.base.matting, min_added_fraction
    )
    return (selection.with_result(*edited), True) if edited else (selection, False)


def _exclude_point(selection: Selection, point: PixelPrompt) -> tuple[Selection, bool]:
    current, matting = selection.labelled, selection.base.matting
    assert current.labels is not None
    pixel = point.to_roi(matting.shape)
    if not (label := _find_selected_label(selection, pixel)):
        return _add_note(selection, f"There is no object to exclude at {point}."), False
    if (member := _find_group_member(selection, current.labels == label, pixel)) is not None:
        label = current.max_label + 1
        labels = np.where(member, np.uint16(label), current.labels)
        current = current.with_objects(current.probability, labels)
    return exclude_labels(replace(selection, segmentation=current), {label}), True


def exclude_labels(selection: Selection, labels: set[int]) -> Selection:
    """Return `selection` without the objects that have `labels`."""
    current, matting = selection.labelled, selection.base.matting
    edited = object_edits.remove_objects(current, selection.matte, labels, matting)
    return selection.with_result(*edited)


def _find_selected_label(selection: Selection, pixel: Roi) -> int:
    """Return the label of the object whose segmentation or matte covers `pixel`, or 0."""
    current, shape = selection.labelled, selection.base.matting.shape
    assert current.labels is not None
    label = get_label_at(current, pixel, shape)
    vicinity = expand_roi(pixel, shape, 0, _MAX_MATTE_OFFSET_FRACTION * max(shape))
    if label or not get_label_at(current, vicinity, shape):
        return label
    preview = selection.matte.render_preview()
    if preview[scale_roi(pixel, shape, preview.shape)].max() <= 127:
        return 0
    nearest = replace(current, labels=object_edits.assign_nearest(current.labels))
    return get_label_at(nearest, pixel, shape)


def _find_group_member(selection: Selection, mask: Mask, pixel: Roi) -> Mask | None:
    """Return the pixels of the instance at `pixel`, if the automatic object `mask` has others."""
    base, shape = selection.base, selection.base.matting.shape
    if selection.cleared or base.segmentation.is_user_selected:
        return None  # the user has defined the objects
    embedding = base.context.get_instances().embedding
    instance = find_instance_at(pixel, base.candidates, embedding, shape)
    is_automatic = resize_nearest(base.labelled.mask, mask.shape)[mask].mean() > 0.5
    if instance is None or not is_automatic:
        return None
    member = object_edits.split_group(mask, instance)
    is_hit = member is not None and member[scale_roi(pixel, shape, mask.shape)].any()
    return member if is_hit else None


def _paint_brush(
    selection: Selection, brush: Brush, opposite: Brush | None = None
) -> tuple[Selection, bool]:
    base, previous = selection.base, selection.matte.render_preview()
    current = selection.labelled.resample(fit_size(base.matting.shape, object_edits.GRID_SIZE))
    instance_labels = base.all_objects.labels
    assert instance_labels is not None
    segmentation, matte = apply_brush(
        current, selection.matte, brush, opposite, base.matting, instance_labels
    )
    if np.array_equal(matte.render_preview(), previous):  # it may differ at full resolution
        return replace(selection, matte=matte), False
    return selection.with_result(segmentation, matte), True


def _add_note(selection: Selection, note: str) -> Selection:
    notes = tuple(dict.fromkeys([*selection.segmentation.notes, note]))
    return replace(selection, segmentation=replace(selection.segmentation, notes=notes))
