"""Promptable segmentation: the object at a point or in a box."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from depthsal.arrays import Mask, Roi, Shape
from depthsal.ops.labels import find_bounding_roi, find_label_rois
from depthsal.ops.resize import fit_size, resize, resize_nearest, upsample_channels
from depthsal.runtime.model import Model
from depthsal.runtime.prompt_decoder import Prompt
from depthsal.scene import Scene
from depthsal.segmentation.embedding import MIN_INSTANCE_SCORE, Embedding, sigmoid
from depthsal.segmentation.instances import (
    Instances,
    add_all_instances,
    detect_instances,
    match_labels,
)
from depthsal.segmentation.prompt_parsing import PixelPrompt
from depthsal.segmentation.roi import (
    crop_scene,
    expand_roi,
    get_roi_shape,
    normalize_roi,
    scale_roi,
    to_relative_roi,
)
from depthsal.segmentation.saliency import segment_saliency
from depthsal.segmentation.scribbles.regions import compute_features
from depthsal.segmentation.structures import Segmentation

DECODER_MARGIN_FRACTION = 0.2
"""The margin of the prompt decoder's crop, as a fraction of the object's mean box size."""
_WHOLE_OBJECT_FRACTION = 0.8
"""The fraction of a selected object that one instance must fill for it not to be a group."""
_MIN_DISTINCT_SCORE = 0.7
"""The score from which a small instance on a selected object is a separate one, and not a part."""
_MIN_DECODER_MARGIN_FRACTION = 0.04
"""The minimum margin around a clicked object, as a fraction of the image's long edge."""
_SEARCH_RADIUS_FRACTION = 0.2
"""The radius of the crop around a point on no known object, as a fraction of the long edge."""
_LARGE_OBJECT_FRACTION = 2 * _SEARCH_RADIUS_FRACTION
"""The extent from which an object may exceed that crop, which then cannot improve its mask."""
_MASK_PROMPT_SIZE = 640
"""The long edge, in pixels, of the grid from which a point's mask prompt is cropped."""
_MIN_CROP_SIZE = 800
"""The long edge, in pixels, down to which a crop is subsampled before a network resizes it."""
_PASTED_GRID_SIZE = 1024
"""The long edge, in pixels, of the full-image grid onto which a crop's object is pasted."""
_SAME_OBJECT_IOU = 0.7
"""The IoU above which the instance seeded at a point is the object already detected there."""
_MIN_OBJECTNESS = 0.05
"""The objectness below which a point is on the background, such as a wall or a table."""
_MIN_BOUNDARY_CONTRAST = 0.1
"""The boundary contrast, with black to white as 1, below which an undetected object is rejected."""
_CONTRAST_GRID_SIZE = 96
"""The width and height, in pixels, at which the boundary contrast of a crop is measured."""


class _Crop(NamedTuple):
    """A segmentation whose grid covers only `roi`, which is in image pixels."""

    roi: Roi
    segmentation: Segmentation
    embedding: Embedding | None = None
    """The instance head's output for `roi`, if `segmentation` has all objects that it detects."""
    is_coarse: bool = False
    """Whether it is an instance seeded at a point, which matches no detected object."""


def segment_prompt(
    prompt: PixelPrompt,
    all_objects: Segmentation,
    embedding: Embedding,
    scene: Scene,
    model: Model,
    threshold: float,
) -> Segmentation | None:
    """Return the object for `prompt`, if any. `all_objects` are those detected in `embedding`.

    `threshold` is the saliency threshold for a forward pass on the crop around a point.
    """
    height, width = shape = scene.rgb.shape[:2]
    roi, candidates = prompt.to_roi(shape), _Crop(np.s_[0:height, 0:width], all_objects, embedding)
    if prompt.is_point:
        crop = _segment_point(roi, candidates, scene, model, threshold)
    else:
        crop = _segment_box(roi, candidates, scene, model)
    if crop is None or not (obj := _paste_crop(crop, shape)).mask.any():
        return None
    return replace(obj, source="user", clicked_pixel=roi if prompt.is_point else None)


def find_instance_at(
    pixel: Roi, all_objects: Segmentation, embedding: Embedding, image_shape: Shape
) -> Mask | None:
    """Return the coarse mask of the object at `pixel`, if it is detected. No network runs."""
    candidates = _Crop(np.s_[0 : image_shape[0], 0 : image_shape[1]], all_objects, embedding)
    crop = _find_object_at(pixel, candidates, 0.5)
    return crop and crop.segmentation.mask


def merge_object_parts(
    all_objects: Segmentation, selected: Segmentation, instances: Instances
) -> Segmentation:
    """Return `all_objects` with uncertain parts, such as a shoe, joined to their `selected` object.

    An object is joined only if one instance fills most of it. Otherwise it may be a group.
    """
    assert all_objects.labels is not None
    assert selected.labels is not None
    labels = all_objects.labels.copy()
    is_distinct = np.zeros(max(len(instances.detections), all_objects.max_label) + 1, bool)
    for label, detection in enumerate(instances.detections, start=1):
        is_distinct[label] = detection.score >= _MIN_DISTINCT_SCORE
    for label in find_label_rois(selected.labels):
        mask = selected.labels == label
        areas = np.bincount(labels[mask])
        if areas.max() >= _WHOLE_OBJECT_FRACTION * areas.sum():
            labels[mask & ~is_distinct.take(labels)] = areas.argmax()
    return replace(all_objects, labels=labels)


def get_label_at(segmentation: Segmentation, pixel: Roi, image_shape: Shape) -> int:
    """Return the label of `segmentation` at `pixel` of an image of `image_shape`, or 0."""
    return _get_label_at(_Crop(np.s_[0 : image_shape[0], 0 : image_shape[1]], segmentation), pixel)


def _segment_point(
    pixel: Roi, candidates: _Crop, scene: Scene, model: Model, threshold: float
) -> _Crop | None:
    """Return the object at `pixel`: one of `candidates`, or else the prompt decoder's mask."""
    if initial := _find_object_at(pixel, candidates, 0.5):
        if not initial.is_coarse:
            return initial
        return _decode_point(pixel, initial, candidates, scene, model)
    seeded = _find_object_at(pixel, candidates, _MIN_OBJECTNESS)
    if seeded and _measure_extent(seeded.segmentation.mask) >= _LARGE_OBJECT_FRACTION:
        return _decode_point(pixel, seeded, candidates, scene, model)
    nearby = _detect_objects_around(pixel, scene, model, threshold)
    initial = (
        _find_object_at(pixel, nearby, 0.5)
        or seeded
        or _find_object_at(pixel, nearby, _MIN_OBJECTNESS)
    )
    if initial is None:
        return None
    crop = _decode_point(pixel, initial, candidates, scene, model)
    # In a crop without any object, the networks segment a shadow or a colour gradient.
    is_object = seeded or _measure_boundary_contrast(crop, scene) >= _MIN_BOUNDARY_CONTRAST
    return crop if is_object else None


def _detect_objects_around(pixel: Roi, scene: Scene, model: Model, threshold: float) -> _Crop:
    """Run `model` on a crop around `pixel`, for objects too small for the full-image pass."""
    shape = scene.rgb.shape[:2]
    roi = expand_roi(pixel, shape, 0, _SEARCH_RADIUS_FRACTION * max(shape))
    prediction = model.predict(crop_scene(scene, roi, _MIN_CROP_SIZE), model.head_size)
    saliency = prediction.maps["saliency"]
    instances = detect_instances(model.run_instance_head(prediction), saliency)
    all_objects = add_all_instances(segment_saliency(saliency, threshold), instances)
    return _Crop(roi, all_objects, instances.embedding)


def _measure_extent(mask: Mask) -> float:
    """Return the larger of the fractions of the image's height and width that `mask` spans."""
    return float(np.divide(get_roi_shape(find_bounding_roi(mask)), mask.shape).max())


def _measure_boundary_contrast(crop: _Crop, scene: Scene) -> float:
    """Return the median step in colour and depth across the boundary of the object in `crop`."""
    shape = _CONTRAST_GRID_SIZE, _CONTRAST_GRID_SIZE
    features = compute_features(crop_scene(scene, crop.roi, _MIN_CROP_SIZE), shape)
    mask = resize(crop.segmentation.probability, shape) > 0.5
    windows = sliding_window_view(np.stack([mask, *features]), (3, 3), axis=(1, 2))
    is_boundary, *steps = np.ptp(windows, axis=(3, 4))
    contrasts = np.linalg.norm(steps, axis=0)[is_boundary > 0]
    return float(np.median(contrasts)) if contrasts.size else 0


def _decode_point(
    pixel: Roi, initial: _Crop, candidates: _Crop, scene: Scene, model: Model
) -> _Crop:
    """Return the prompt decoder's mask for `pixel` and the coarse mask `initial`, or that mask."""
    shape = scene.rgb.shape[:2]
    grid = fit_size(shape, _MASK_PROMPT_SIZE)
    coarse, grid_roi = np.zeros(grid, np.float32), scale_roi(initial.roi, shape, grid)
    coarse[grid_roi] = resize(initial.segmentation.probability, get_roi_shape(grid_roi))
    coarse[scale_roi(pixel, shape, grid)] = 1
    box = scale_roi(find_bounding_roi(coarse > 0.5), grid, shape)
    roi = expand_roi(box, shape, DECODER_MARGIN_FRACTION, _MIN_DECODER_MARGIN_FRACTION * max(shape))
    prompt = Prompt(normalize_roi(pixel, roi).mean(1), mask=coarse[scale_roi(roi, shape, grid)])
    return _decode_prompt(prompt, roi, roi, candidates, scene, model) or initial


def _segment_box(box: Roi, candidates: _Crop, scene: Scene, model: Model) -> _Crop | None:
    """Return the object that fills `box`, clipped to it."""
    roi = expand_roi(box, scene.rgb.shape[:2], DECODER_MARGIN_FRACTION)
    return _decode_prompt(Prompt(box=normalize_roi(box, roi)), roi, box, candidates, scene, model)


def _decode_prompt(
    prompt: Prompt, roi: Roi, clip_roi: Roi, candidates: _Crop, scene: Scene, model: Model
) -> _Crop | None:
    """Run the prompt decoder on `roi`, clip its mask to `clip_roi`, and exclude its neighbours."""
    decoded = model.prompt_decoder(crop_scene(scene, roi, _MIN_CROP_SIZE), prompt)
    grid_roi = scale_roi(to_relative_roi(clip_roi, roi), get_roi_shape(roi), decoded.shape)
    clipped = np.zeros_like(decoded)
    clipped[grid_roi] = decoded[grid_roi]
    segmentation = segment_saliency(clipped, 0.5)
    mask, others = segmentation.mask, resize_nearest(_crop_labels(candidates, roi), decoded.shape)
    neighbours = (others > 0) & ~match_labels(others, mask).take(others) & ~mask
    labels = mask.astype(np.uint8)
    segmentation = replace(segmentation, labels=labels, excluded=neighbours, is_from_crops=True)
    return _Crop(roi, segmentation) if mask.any() else None


def _find_object_at(pixel: Roi, candidates: _Crop, min_objectness: float) -> _Crop | None:
    """Return the object at `pixel`, if it is among `candidates` or reaches `min_objectness`.

    Where the candidate and the instance seeded at `pixel` differ, the latter is more accurate.
    """
    roi, segmentation, embedding, _ = candidates
    assert embedding is not None
    label = _get_label_at(candidates, pixel)
    seed = embedding.get_pixel_index(*normalize_roi(pixel, roi).mean(1))
    if not label and embedding.objectness[seed] < min_objectness:
        return None
    instance = embedding.compute_instance(seed)
    probability = sigmoid(upsample_channels(instance.logits, segmentation.probability.shape))
    mask = probability > 0.5
    if label:
        candidate = segmentation.labels == label
        intersection, union = np.count_nonzero(candidate & mask), np.count_nonzero(candidate | mask)
        if intersection > _SAME_OBJECT_IOU * union or instance.score < MIN_INSTANCE_SCORE:
            return _Crop(roi, segmentation.keep_labels([label]))
    labels, excluded = mask.astype(np.uint8), segmentation.mask & ~mask
    seeded = Segmentation(probability, labels=labels, excluded=excluded)
    return _Crop(roi, seeded, is_coarse=True) if mask.any() else None


def _crop_labels(crop: _Crop, roi: Roi) -> np.ndarray:
    """Return the labels of `crop` within `roi`, which is in image pixels."""
    labels = crop.segmentation.labels
    assert labels is not None
    return labels[scale_roi(to_relative_roi(roi, crop.roi), get_roi_shape(crop.roi), labels.shape)]


def _get_label_at(crop: _Crop, pixel: Roi) -> int:
    """Return the label of the object at the image's `pixel`, or 0."""
    labels = _crop_labels(crop, pixel)
    return int(np.bincount(labels[labels > 0], minlength=1).argmax())


def _paste_crop(crop: _Crop, image_shape: Shape) -> Segmentation:
    """Return the object of `crop`, with the label 1, on a grid that covers the whole image."""
    segmentation = crop.segmentation
    assert segmentation.excluded is not None
    is_full_image = get_roi_shape(crop.roi) == image_shape
    shape = segmentation.mask.shape if is_full_image else fit_size(image_shape, _PASTED_GRID_SIZE)
    probability, excluded = np.zeros(shape, np.float32), np.zeros(shape, bool)
    roi = scale_roi(crop.roi, image_shape, shape)
    probability[roi] = resize(segmentation.probability, get_roi_shape(roi))
    excluded[roi] = resize_nearest(segmentation.excluded, get_roi_shape(roi))
    mask = probability > 0.5
    labels, excluded = mask.astype(np.uint8), excluded & ~mask
    return replace(segmentation, probability=probability, labels=labels, excluded=excluded)
