"""Optical flow between thumbnails of consecutive frames, in about a millisecond.

Phase correlation finds the camera's pan, block matching the motion relative to it, and two
Lucas-Kanade steps the subpixel remainder. The flow is backward: (2, h, w) offsets (dy, dx) from
each pixel of the current frame to its position in the previous one.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import as_strided

from depthsal.arrays import Float32Array, Shape
from depthsal.ops.bilinear import BilinearSampler
from depthsal.ops.depth_normalization import estimate_depth_range
from depthsal.ops.resize import multiply_matrices, resize_nearest, upsample_channels
from depthsal.scene import Scene
from depthsal.tracking.foveation import FoveatedWarp

THUMBNAIL_SIZE = 96
"""The height and width of a thumbnail in pixels, whatever the frame's aspect ratio."""
_BLOCK_COUNT = 24
"""The number of flow vectors along each axis."""
_SEARCH_RADIUS = 4
"""The block matching radius, in pixels at half the thumbnail size: a twelfth of the frame."""
_COLOUR_TOLERANCE = 20
"""The mean uint8 difference at which a pixel is as likely to be another surface as the same."""
_MIN_COLOUR_TOLERANCE = 8
"""The lower bound on the colour tolerance, which applies to an image without contrast."""
_DEPTH_TOLERANCE = 0.15
"""The depth difference that suggests another surface, as a fraction of the depth range."""
_CHANGED_BLOCK_FRACTION = 0.4
"""The fraction of the colour tolerance above which a block's mean counts as changed."""

_SHAPE = THUMBNAIL_SIZE, THUMBNAIL_SIZE
_DISPLACEMENTS = np.indices((2 * _SEARCH_RADIUS + 1,) * 2, np.float32).reshape(2, -1)
_DISPLACEMENTS -= _SEARCH_RADIUS
_UNIFORM_WARP = FoveatedWarp.from_mask(np.zeros(_SHAPE, bool), 1)
_FFT_WINDOW = np.outer(*[np.hanning(THUMBNAIL_SIZE // 2) ** 0.5] * 2).astype(np.float32)


class Thumbnail:
    """The low-resolution data of a frame that is compared with the next frame."""

    def __init__(self, scene: Scene) -> None:
        self.rgb = _UNIFORM_WARP.warp_image(scene.rgb)
        self.channels = self.rgb.transpose(2, 0, 1).astype(np.float32, order="C")
        self.grey: Float32Array = self.channels.sum(axis=0) / 3
        self.half_channels = _downsample_by_two(self.channels)
        half_grey = _downsample_by_two(self.grey)
        self.brightness = float(half_grey.mean())
        self.contrast = float(half_grey.std())
        self.spectrum = np.fft.rfft2((half_grey - self.brightness) * _FFT_WINDOW)
        self.depth = resize_nearest(scene.depth.values, _SHAPE) if scene.depth else None


class FlowWarp(BilinearSampler):
    """A warp of maps of `shape` from the previous frame to the current one, by `flow`."""

    def __init__(self, flow: Float32Array, shape: Shape) -> None:
        scale = np.divide(shape, THUMBNAIL_SIZE, dtype=np.float32)
        rows, columns = upsample_channels(flow * scale[:, None, None], shape)
        rows += np.arange(shape[0], dtype=np.float32)[:, None]
        columns += np.arange(shape[1], dtype=np.float32)
        super().__init__(rows, columns, shape)


@dataclass(frozen=True)
class Motion:
    """The motion from the previous frame to the current one."""

    flow: Float32Array
    """The backward flow, in thumbnail pixels."""
    consistency: Float32Array
    """A thumbnail-sized map in [0, 1], near 1 where the flow preserves colour and depth."""
    is_cut: bool
    """Whether the flow fails to explain most of the frame, as at a scene cut."""

    @property
    def pan(self) -> Float32Array:
        """The median motion (dy, dx) of the image content, in normalized coordinates."""
        median = np.sort(self.flow.reshape(2, -1))[:, self.flow[0].size // 2]
        return median / np.float32(-THUMBNAIL_SIZE)


SCENE_CUT = Motion(np.zeros((2, 1, 1), np.float32), np.zeros(_SHAPE, np.float32), is_cut=True)


def estimate_motion(previous: Thumbnail, current: Thumbnail) -> Motion:
    """Estimate the motion from the `previous` frame to the `current` one."""
    # The gain compensates for a step of the camera's exposure.
    gain = np.float32(np.clip((current.brightness + 1) / (previous.brightness + 1), 2 / 3, 3 / 2))
    pan = _estimate_pan(previous, current)
    flow = 2 * _match_blocks(previous.half_channels * gain, current.half_channels, pan)
    flow += _solve_lucas_kanade(FlowWarp(flow, _SHAPE)(previous.grey * gain), current.grey)
    warp = FlowWarp(flow, _SHAPE)
    warped = warp(previous.channels) * gain
    flow += _solve_lucas_kanade(warped.sum(axis=0) / 3, current.grey)
    residual, contrast = warped - current.channels, max(previous.contrast, current.contrast)
    residual /= min(_COLOUR_TOLERANCE, _MIN_COLOUR_TOLERANCE + contrast / 4)
    pool = _build_pooling_matrix(THUMBNAIL_SIZE, _BLOCK_COUNT, 2)
    blur = _build_pooling_matrix(THUMBNAIL_SIZE, THUMBNAIL_SIZE, 1)
    # Fine texture may differ by aliasing alone, so a cut is detected from the block means.
    changed = np.abs(pool @ residual @ pool.T).sum(axis=0) > 3 * _CHANGED_BLOCK_FRACTION
    error = np.abs(residual).sum(axis=0) / 3
    if previous.depth is not None and current.depth is not None:
        depth_error = _compute_depth_error(warp.sample_nearest(previous.depth), current.depth)
        np.fmax(error, depth_error, out=error)
    error = multiply_matrices(multiply_matrices(blur, error), blur.T)
    return Motion(flow, 1 / (1 + np.square(error * error)), bool(changed.mean() > 0.5))


def blur_map(values: Float32Array) -> Float32Array:
    """Blur `values` (h, w) by resampling through a third of its resolution."""
    pool_y, pool_x = (_build_pooling_matrix(size, size // 3, 1) for size in values.shape)
    pooled = multiply_matrices(multiply_matrices(pool_y, values), pool_x.T)
    return upsample_channels(pooled, values.shape)


def _estimate_pan(previous: Thumbnail, current: Thumbnail) -> tuple[int, int]:
    cross_spectrum = previous.spectrum * current.spectrum.conj()
    # Partial whitening tolerates some rotation and blur.
    correlation = np.fft.irfft2(cross_spectrum / (np.abs(cross_spectrum) ** 0.75 + 1))
    size = len(correlation)
    dy, dx = ((i + size // 2) % size - size // 2 for i in divmod(int(correlation.argmax()), size))
    return dy, dx


def _match_blocks(
    previous: Float32Array, current: Float32Array, pan: tuple[int, int]
) -> Float32Array:
    """Return each block's displacement, by the sum of absolute differences around `pan`."""
    size, span = current.shape[-1], 2 * _SEARCH_RADIUS + 1  # `span` displacements per axis
    # With flattened rows, each displacement is a single offset, and NumPy's inner loops are long.
    width = size + span - 1
    rows, columns = (np.arange(width + 1) - _SEARCH_RADIUS + shift for shift in pan)
    window = previous.astype(np.int16).take(rows, 1, mode="clip").take(columns[:-1], 2, mode="clip")
    padded = np.zeros((3, size, width), np.int16)
    padded[..., :size] = current
    strides = window.strides[0], width * window.itemsize, window.itemsize, window.itemsize
    shifted = as_strided(window, (3, span, span, size * width), strides, writeable=False)
    total, green, blue = differences = np.empty(shifted.shape, np.int16)
    np.subtract(shifted, padded.reshape(3, 1, 1, -1), out=differences)
    np.abs(differences, out=differences)
    total += green
    total += blue
    row_pairs = total.reshape(-1, 2, width)
    costs = (row_pairs[:, 0] + row_pairs[:, 1]).astype(np.float32)[:, :size]
    costs = multiply_matrices(costs, _build_pooling_matrix(size, _BLOCK_COUNT, 2).T / 2)
    pool_y = _build_pooling_matrix(size // 2, _BLOCK_COUNT, 1)
    costs = pool_y @ costs.reshape(span**2, -1, _BLOCK_COUNT)
    # Where all displacements match equally, as on a blank wall, the shortest is preferred.
    costs = costs.reshape(span**2, -1) + np.hypot(*_DISPLACEMENTS)[:, None]
    # A weighted mean of the nearly optimal displacements yields subpixel precision.
    costs /= costs.min(axis=0) + 0.1
    weights = np.square((1.5 - costs).clip(0, 2))
    flow = _DISPLACEMENTS @ weights / weights.sum(axis=0) + np.array(pan, np.float32)[:, None]
    return flow.reshape(2, _BLOCK_COUNT, _BLOCK_COUNT)


def _solve_lucas_kanade(warped: Float32Array, current: Float32Array) -> Float32Array:
    """Return each block's residual flow between the grey images `warped` and `current`."""
    mean, dt = (warped + current) / 4, (current - warped)[1:-1, 1:-1]
    dy, dx = mean[2:, 1:-1] - mean[:-2, 1:-1], mean[1:-1, 2:] - mean[1:-1, :-2]
    pool = _build_pooling_matrix(THUMBNAIL_SIZE, _BLOCK_COUNT, 3)[:, 1:-1]
    products = dy * dy, dy * dx, dx * dx, dy * dt, dx * dt
    yy, xy, xx, yt, xt = (pool @ product @ pool.T for product in products)
    yy, xx = yy + 2, xx + 2  # regularization, so that noise does not count as texture
    step = np.stack([xx * yt - xy * xt, yy * xt - xy * yt]) / (xx * yy - xy * xy)
    return step.clip(-1.5, 1.5)


def _compute_depth_error(warped: Float32Array, current: Float32Array) -> Float32Array:
    """Return |depth residual − its median| / tolerance, capped at 2. It is NaN at holes."""
    residual = current - warped
    samples = residual[::8, ::8]
    samples = np.sort(samples[~np.isnan(samples)])
    depth_range = estimate_depth_range(np.concatenate([warped[::3, ::3], current[::3, ::3]]))
    if depth_range is None or not samples.size:
        return np.zeros_like(current)
    tolerance = _DEPTH_TOLERANCE * (depth_range[1] - depth_range[0])
    return np.minimum(np.abs(residual - samples[len(samples) // 2]) / tolerance, 2)


def _downsample_by_two(values: Float32Array) -> Float32Array:
    rows = values[..., ::2, :] + values[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) * np.float32(0.25)


@lru_cache
def _build_pooling_matrix(size: int, count: int, sigma: float) -> Float32Array:
    """Return (count, size) Gaussian weights, centred at `count` evenly spaced positions."""
    offsets = (np.arange(count)[:, None] + 0.5) * size / count - 0.5 - np.arange(size)
    weights = np.exp(-0.5 * (offsets / sigma) ** 2) * (np.abs(offsets) < 3 * sigma)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
