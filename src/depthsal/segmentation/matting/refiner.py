"""Coarse-to-fine inference of the matting network, the refiner, on an image pyramid.

Each level refines the alpha of the previous one. The network sees only tiles along the boundary,
so the cost is proportional to the perimeter and not to the area.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from itertools import batched
from math import ceil, log2
from os import PathLike
from pathlib import Path

import numpy as np

from depthsal.arrays import Float32Array, Mask, Roi, Shape, UInt8Array
from depthsal.errors import UsageError, format_option
from depthsal.ops.depth_normalization import balance_depth, normalize_depth
from depthsal.ops.filters import dilate_square
from depthsal.ops.pixels import apply_lut, dequantise, quantise
from depthsal.ops.resize import fit_size, resize_uint8, sample_grid
from depthsal.runtime.metadata import InputSpec
from depthsal.runtime.preprocessing import prepare_image
from depthsal.runtime.session import ModelFile
from depthsal.runtime.weights import LITE_REFINER_PATH, find_refiner
from depthsal.scene import Scene

type Network = Callable[[Float32Array, Float32Array, Float32Array], Float32Array]
"""A function from batches of tiles `rgb`, `depth` and `coarse` to their alpha (B, 1, h, w)."""

MAX_LEVEL_SIZE = 2048
"""The long edge of the finest level, in pixels. A larger image gets an upsampled matte."""
_FIRST_LEVEL_SIZE = 448
"""The long edge of the coarsest level, in pixels: twice that of a saliency map."""
_LITE_LEVEL_SIZE = 1024
"""The long edge, in pixels, above which only detail remains, so that the lite refiner suffices."""
_MAX_DEPTH_SIZE = 1024
"""The long edge, in pixels, to which the depth map is downsampled."""
_MAX_IMAGE_UPSAMPLING = 2.5
"""The largest factor by which a small image is upsampled for the coarsest level."""
_MAX_DEPTH_UPSAMPLING = 3.2
"""The upsampling factor beyond which depth locates an edge worse than the previous level does."""
_STRIDE = 16
"""The divisor of the network input's height and width, in pixels."""
_ALPHA_TOLERANCE = 12
"""The distance from 0 or 255 within which uint8 alpha counts as transparent or opaque."""
_BLOCK_PIXELS = 8
"""The size of the blocks to which tiles are aligned. A tile's margin is one block."""
_BATCH_SIZE = 4
_SATURATION_LUT = quantise((np.arange(256) - _ALPHA_TOLERANCE) / (255 - 2 * _ALPHA_TOLERANCE))


class Refiner:
    """A matting `network` with its preprocessing, and optionally a `lite` one for large levels."""

    def __init__(self, network: Network, inputs: InputSpec, lite: Refiner | None = None) -> None:
        self.network, self.inputs, self.lite = network, inputs, lite

    def __call__(self, scene: Scene, coarse: UInt8Array, lite_only: bool = False) -> UInt8Array:
        """Return the alpha matte (H, W) for `coarse`, a uint8 map at any resolution.

        With `lite_only`, only the lite refiner runs, on fewer and smaller levels.
        """
        pyramid = _build_lite_pyramid(scene.rgb) if lite_only else _build_pyramid(scene.rgb)
        depth_size = max(pyramid[-1].shape) if lite_only else _MAX_DEPTH_SIZE
        depth, alpha = None, coarse
        if scene.depth:
            depth = normalize_depth(scene.depth, fit_size(scene.depth.values.shape, depth_size))
            depth = None if depth is None else balance_depth(depth)
        for rgb in pyramid:
            size = max(rgb.shape)
            is_sharp = depth is not None and size <= _MAX_DEPTH_UPSAMPLING * max(depth.shape)
            refiner = (self.lite or self) if lite_only or size > _LITE_LEVEL_SIZE else self
            alpha = resize_uint8(alpha, rgb.shape[:2])
            alpha = _refine_level(refiner, rgb, depth if is_sharp else None, alpha)
        # A sigmoid never reaches 0 or 1, and residual alpha would reveal the whole background.
        return resize_uint8(apply_lut(_SATURATION_LUT, alpha), scene.rgb.shape[:2])


class ExportedRefiner(ModelFile, Refiner):
    """The refiner at `path`, which is validated at once, or the bundled ones, loaded lazily."""

    def __init__(self, path: str | PathLike[str] | None, threads: int | None, device: str) -> None:
        super().__init__("refiner" if path is None else find_refiner(path), threads, device)
        if path is not None and self.session.outputs != ["alpha"]:
            raise UsageError(f"{self.path} is not a refiner; pass it as {format_option('model')}")

    @cached_property
    def network(self) -> Network:  # type: ignore[override]
        session = self.session
        return lambda rgb, depth, coarse: session.run(rgb=rgb, depth=depth, coarse=coarse)["alpha"]

    @cached_property
    def path(self) -> Path:
        return find_refiner(self._source if isinstance(self._source, Path) else None)

    @cached_property
    def inputs(self) -> InputSpec:  # type: ignore[override]
        return self.info.inputs

    @cached_property
    def lite(self) -> Refiner | None:  # type: ignore[override]
        if isinstance(self._source, Path):
            return None
        return ExportedRefiner(LITE_REFINER_PATH, self.threads, self.device)


def _build_pyramid(rgb: UInt8Array) -> list[UInt8Array]:
    """Return the levels of `rgb`, coarsest first, with scale steps of at most about 2."""
    size = max(rgb.shape[:2])
    last_size = min(max(size, min(_FIRST_LEVEL_SIZE, _MAX_IMAGE_UPSAMPLING * size)), MAX_LEVEL_SIZE)
    level_count = 1 + max(0, ceil(log2(last_size / _FIRST_LEVEL_SIZE) - 0.25))
    levels = [rgb]
    for level_size in np.geomspace(last_size, _FIRST_LEVEL_SIZE, level_count):
        shape = fit_size(rgb.shape, round(level_size), upsample=True)
        levels.append(resize_uint8(levels[-1], shape))
    return levels[:0:-1]


def _build_lite_pyramid(rgb: UInt8Array) -> list[UInt8Array]:
    """Return one level of `rgb`, or two if it is large, stretched to multiples of `_STRIDE`."""
    is_large = max(rgb.shape[:2]) > 2 * _FIRST_LEVEL_SIZE
    sizes = [_FIRST_LEVEL_SIZE, _LITE_LEVEL_SIZE] if is_large else [_FIRST_LEVEL_SIZE]
    shapes = (np.ceil(np.divide(fit_size(rgb.shape, size), _STRIDE)) * _STRIDE for size in sizes)
    return [resize_uint8(rgb, (int(height), int(width))) for height, width in shapes]


def _refine_level(
    refiner: Refiner, rgb: UInt8Array, depth: Float32Array | None, coarse: UInt8Array
) -> UInt8Array:
    """Refine the alpha `coarse` (H, W) of `rgb`. Tiles are feathered, so that no seam shows."""
    inputs, size, (height, width) = refiner.inputs, refiner.inputs.size, rgb.shape[:2]
    padding = [(0, max(size, length + -length % _STRIDE) - length) for length in (height, width)]
    if np.any(padding):
        rgb, coarse = np.pad(rgb, [*padding, (0, 0)], "edge"), np.pad(coarse, padding, "edge")

    def predict_tiles(*tiles: Roi) -> Float32Array:
        return refiner.network(
            np.stack([prepare_image(rgb[tile], inputs, coarse[tile].shape) for tile in tiles]),
            np.stack([_sample_depth(depth, tile, (height, width)) for tile in tiles]),
            dequantise(np.stack([coarse[tile] for tile in tiles])[:, None]),
        )[:, 0]

    corners = _cover_blocks(_find_boundary_blocks(coarse), size // _BLOCK_PIXELS)
    tiles = [np.s_[top : top + size, left : left + size] for top, left in corners]
    if inputs.resize == "longer-side" and coarse.size <= len(tiles) * size**2:
        full_image = np.s_[0 : coarse.shape[0], 0 : coarse.shape[1]]
        return quantise(predict_tiles(full_image)[0, :height, :width])
    alpha, weight_sum = coarse.copy(), np.zeros(coarse.shape, np.float32)
    for batch in batched(tiles, _BATCH_SIZE, strict=False):
        for tile, refined in zip(batch, predict_tiles(*batch), strict=True):
            edges = ((s.start > 0, s.stop < n) for s, n in zip(tile, coarse.shape, strict=True))
            weight = _compute_tile_weights(size, *edges)
            weight_sum[tile] += weight
            old = dequantise(alpha[tile])
            alpha[tile] = quantise(old + (refined - old) * weight / np.maximum(weight_sum[tile], 1))
    return alpha[:height, :width]


def _find_boundary_blocks(alpha: UInt8Array) -> Mask:
    """Return the blocks of `alpha` that are mixed, or opaque and next to a transparent one."""
    rows = alpha.reshape(-1, _BLOCK_PIXELS, alpha.shape[1])
    minima = rows.min(1).T.copy().reshape(-1, _BLOCK_PIXELS, len(rows)).min(1).T
    maxima = rows.max(1).T.copy().reshape(-1, _BLOCK_PIXELS, len(rows)).max(1).T
    transparent, opaque = maxima <= _ALPHA_TOLERANCE, minima >= 255 - _ALPHA_TOLERANCE
    return ~transparent & (~opaque | dilate_square(transparent, 1))


def _cover_blocks(blocks: Mask, size: int) -> Iterator[tuple[int, int]]:
    """Yield the (top, left) pixels of tiles of `size` blocks whose interiors cover `blocks`."""
    remaining = np.pad(blocks, size)
    inner, max_corner = size - 2, np.subtract(blocks.shape, size)  # `inner` omits the margins
    while remaining.any():
        row, column = divmod(int(remaining.argmax()), remaining.shape[1])
        # Greedy: of the squares with this block in their top row, take the one that covers most.
        counts = remaining[row : row + inner, column - inner + 1 : column + inner].sum(0)
        column += int(np.convolve(counts, np.ones(inner), "valid").argmax()) - inner + 1
        covered = remaining[row : row + inner, column : column + inner]
        centre = [(indices.min() + indices.max() + 1) / 2 for indices in covered.nonzero()]
        top, left = np.floor(np.add((row, column), centre) - size - size / 2).clip(0, max_corner)
        covered[:] = False
        yield int(top) * _BLOCK_PIXELS, int(left) * _BLOCK_PIXELS


@lru_cache(maxsize=32)
def _compute_tile_weights(size: int, *interior_edges: tuple[bool, bool]) -> Float32Array:
    """Return a tile's blending weights, which reach 1 at the inner end of its margin.

    `interior_edges` has for each axis whether the image continues before and after the tile.
    """
    distances = np.minimum(np.arange(size, dtype=np.float32) + 0.5, 4 * _BLOCK_PIXELS)
    ramp = (distances / _BLOCK_PIXELS) ** 2
    flat = np.full_like(ramp, ramp.max())
    weights_y, weights_x = (
        np.minimum(ramp if before else flat, ramp[::-1] if after else flat)
        for before, after in interior_edges
    )
    return weights_y[:, None] * weights_x


def _sample_depth(depth: Float32Array | None, tile: Roi, image_shape: Shape) -> Float32Array:
    """Return the (2, h, w) depth input of `tile`: the normalized `depth` and a presence flag."""
    rows, columns = (np.arange(span.start, span.stop) for span in tile)
    channels = np.zeros((2, len(rows), len(columns)), np.float32)
    if depth is not None:
        channels[0], channels[1] = sample_grid(depth, rows, columns, image_shape), 1
    return channels
