"""The sequence of steps from a segmentation to its alpha matte."""

from dataclasses import replace

import numpy as np

from depthsal.arrays import Float32Array, UInt8Array
from depthsal.ops.pixels import quantise
from depthsal.ops.resize import fit_size, resize, resize_uint8
from depthsal.runtime.model import Model
from depthsal.runtime.prompt_decoder import Prompt
from depthsal.scene import Scene
from depthsal.segmentation.matting import constraints
from depthsal.segmentation.matting.colour_line import apply_colour_line
from depthsal.segmentation.matting.config import (
    MattingConfig,
    build_matting_config,
    find_matting_roi,
)
from depthsal.segmentation.matting.refiner import MAX_LEVEL_SIZE, Refiner
from depthsal.segmentation.regions import has_objects
from depthsal.segmentation.roi import crop_scene, get_roi_shape, normalize_roi, resample_roi
from depthsal.segmentation.structures import Segmentation

_CROP_SALIENCY_WEIGHT = 0.75
"""The weight of a crop's saliency map against the full image's. The prompt decoder needs none,
because the full image's map is its input."""
_SHARPENING_GAIN = 2.5
"""The factor by which `sharpen_coarse_map` scales probabilities around 0.5."""


def estimate_alpha(
    scene: Scene, segmentation: Segmentation, model: Model, refiner: Refiner | None
) -> UInt8Array:
    """Return the alpha matte (H, W) of `segmentation`. Without a `refiner`, only upsample it."""
    shape = scene.rgb.shape[:2]
    if not has_objects(segmentation, scene):
        return np.zeros(shape, np.uint8)
    if refiner is None:
        return constraints.upsample_to_alpha(segmentation.probability, shape)
    config = build_matting_config(scene, segmentation, model, refiner)
    return refine_alpha(scene, segmentation, model, refiner, config)


def refine_alpha(
    scene: Scene, segmentation: Segmentation, model: Model, refiner: Refiner, config: MattingConfig
) -> UInt8Array:
    """Return the alpha matte (H, W) of a non-empty `segmentation`, by the steps in `config`."""
    shape = scene.rgb.shape[:2]
    roi = find_matting_roi(segmentation, shape)
    full_crop, roi_shape = crop_scene(scene, roi), get_roi_shape(roi)
    crop = _downsample_scene(full_crop, MAX_LEVEL_SIZE)

    coarse_shape = fit_size(roi_shape, config.coarse_size, upsample=True)
    coarse = initial = resample_roi(segmentation.probability, roi, shape, coarse_shape)
    if config.crop_pass == "prompt_decoder":
        pixel = segmentation.clicked_pixel
        point = None if pixel is None else normalize_roi(pixel, roi).mean(1)
        coarse = _decode_on_crop(crop, initial, model, point)
    elif config.crop_pass == "saliency":
        coarse = _predict_on_crop(crop, initial, model)
    if config.limit_crop_pass and config.crop_pass != "none":
        coarse = constraints.limit_boundary_shift(coarse, initial)

    refiner_input = coarse
    if config.sharpen_coarse_map:
        refiner_input = np.add(0.5, _SHARPENING_GAIN * (refiner_input - 0.5), dtype=np.float32)
    if config.uncertainty_radius is not None:
        refiner_input = constraints.confine_uncertainty(refiner_input, config.uncertainty_radius)
    crop_alpha = refiner(crop, quantise(refiner_input), lite_only=config.use_lite_refiner)

    if config.fill_core:
        crop_alpha = constraints.fill_core(crop_alpha, coarse)
    alpha = np.zeros(shape, np.uint8)
    if config.apply_colour_line:
        alpha[roi] = apply_colour_line(full_crop.rgb, crop.rgb, crop_alpha)
    else:
        alpha[roi] = resize_uint8(crop_alpha, roi_shape)

    if config.constrain_to_mask:
        alpha = constraints.constrain_to_mask(alpha, segmentation.mask)
    if config.suppress_excluded:
        constraints.suppress_excluded(alpha, segmentation)
    grid_alpha = resize_uint8(alpha, segmentation.probability.shape)
    if config.remove_added_components:
        constraints.remove_added_components(alpha, grid_alpha, segmentation)
    if config.restore_dropped_objects:
        constraints.restore_dropped_objects(alpha, grid_alpha, segmentation)
    return alpha


def _predict_on_crop(crop: Scene, initial: Float32Array, model: Model) -> Float32Array:
    """Run `model` on `crop`, and blend its saliency map into the (h, w) map `initial`."""
    saliency = resize(model.predict(crop).maps["saliency"], initial.shape)
    saliency = constraints.reject_changed_components(saliency, initial)
    return initial + _CROP_SALIENCY_WEIGHT * (saliency - initial)


def _decode_on_crop(
    crop: Scene, initial: Float32Array, model: Model, point: np.ndarray | None
) -> Float32Array:
    """Run the prompt decoder on `crop`, with the (h, w) map `initial` and `point` as prompts."""
    decoded = resize(model.prompt_decoder(crop, Prompt(point, mask=initial)), initial.shape)
    return constraints.reject_changed_components(decoded, initial)


def _downsample_scene(scene: Scene, max_size: int) -> Scene:
    rgb = resize_uint8(scene.rgb, fit_size(scene.rgb.shape, max_size))
    scale = len(rgb) / len(scene.rgb)
    intrinsics = scene.intrinsics and scene.intrinsics.scaled(scale, scale)
    return replace(scene, rgb=rgb, intrinsics=intrinsics)
