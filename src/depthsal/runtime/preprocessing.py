"""Conversion of a scene to a network's inputs, for both training and inference."""

import numpy as np

from depthsal.arrays import Float32Array, Shape, UInt8Array
from depthsal.ops.depth_normalization import balance_depth, normalize_depth
from depthsal.ops.hha_encoding import encode_depth_as_hha, encode_nominal_hha
from depthsal.ops.resize import fit_size, resize_uint8
from depthsal.ops.transparency import flatten_alpha
from depthsal.runtime.metadata import InputSpec
from depthsal.scene import Scene

DEPTH_CHANNELS = {"nearness": 2, "raw": 1, "hha": 3}
MIN_INPUT_SIZE = 32
"""The smallest height or width, in pixels, that an encoder with a stride of 32 accepts."""


def get_input_shape(inputs: InputSpec, image_shape: Shape) -> Shape:
    """Return the (height, width) of the network's input for an image of `image_shape`."""
    if inputs.resize == "square":
        return inputs.size, inputs.size
    height, width = fit_size(image_shape, inputs.size)
    return max(MIN_INPUT_SIZE, height), max(MIN_INPUT_SIZE, width)


def prepare_image(image: UInt8Array, inputs: InputSpec, shape: Shape) -> Float32Array:
    """Resize `image` (H, W, 3) to `shape` and normalize it. Return (3, h, w)."""
    channels = resize_uint8(image, shape).transpose(2, 0, 1).astype(np.float32, order="C")
    channels -= 255 * np.array(inputs.mean, np.float32)[:, None, None]
    channels /= 255 * np.array(inputs.std, np.float32)[:, None, None]
    return channels


def prepare_depth(scene: Scene, inputs: InputSpec, shape: Shape) -> Float32Array | None:
    """Encode `scene.depth` as (C, h, w). Return None if it is absent, constant or all holes."""
    if scene.depth is None or (normalized_depth := normalize_depth(scene.depth, shape)) is None:
        return None
    if inputs.balance:
        normalized_depth = balance_depth(normalized_depth)
    if inputs.encoding == "nearness":
        return np.stack([normalized_depth, np.ones_like(normalized_depth)])
    if inputs.encoding == "raw":
        return normalized_depth[None]
    if inputs.hha_geometry == "nominal":
        return prepare_image(encode_nominal_hha(normalized_depth), inputs, shape)
    intrinsics = scene.intrinsics
    if intrinsics is not None:
        scale_y, scale_x = np.divide(scene.depth.values.shape, scene.rgb.shape[:2])
        intrinsics = intrinsics.scaled(scale_x, scale_y)
    return prepare_image(encode_depth_as_hha(scene.depth, intrinsics), inputs, shape)


def prepare_inputs(scene: Scene, inputs: InputSpec) -> tuple[Float32Array, Float32Array, bool]:
    """Return the inputs `rgb` (3, h, w) and `depth` (C, h, w), and whether the depth is usable.

    C is `DEPTH_CHANNELS[inputs.encoding]`. Without usable depth, `depth` is all zeros.
    """
    shape = get_input_shape(inputs, scene.rgb.shape[:2])
    rgb = prepare_image(flatten_alpha(scene.rgb, scene.alpha), inputs, shape)
    depth = prepare_depth(scene, inputs, shape)
    if depth is None:
        return rgb, np.zeros((DEPTH_CHANNELS[inputs.encoding], *shape), np.float32), False
    return rgb, depth, True
