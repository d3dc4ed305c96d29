"""Conversion to sRGB from linear RGB and from the colour spaces of ITU-T H.273 (CICP)."""

from collections.abc import Callable
from functools import cache

import numpy as np
from PIL import Image

from depthsal.arrays import Float32Array, Float64Array, Shape, UInt8Array
from depthsal.ops.pixels import quantise

_BT_709 = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
_PRIMARIES = {  # the xy chromaticities of red, green and blue, by H.273 code point
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),  # BT.2020
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),  # Display P3
}
_D65 = (0.3127, 0.3290)
_WHITE_NITS = 203
"""The HDR reference white of ITU-R BT.2408, in cd/m². Brighter values are clipped."""
_ENCODING_LUT_STEPS = 2**14
_HLG_CODE_POINT = 18
_HLG_GAMMA = 1.2


def _decode_srgb(signal: Float64Array) -> Float64Array:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _decode_pq(signal: Float64Array) -> Float64Array:
    root = signal ** (1 / 78.84375)
    linear = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
    return linear * (10_000 / _WHITE_NITS)


def _decode_hlg(signal: Float64Array) -> Float64Array:
    """Return scene-linear values. A 1000 cd/m² display raises their luminance to `_HLG_GAMMA`."""
    upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, upper) * (1000 / _WHITE_NITS) ** (1 / _HLG_GAMMA)


type TransferFunction = Callable[[Float64Array], Float64Array]
"""Maps a signal in [0, 1] to linear values, where 1 is the reference white."""
_DECODERS: dict[int, TransferFunction] = {
    8: np.positive,  # linear, so the identity
    16: _decode_pq,
    _HLG_CODE_POINT: _decode_hlg,
}
"""Transfer functions by code point. Image viewers treat all other code points as sRGB."""


def needs_srgb_conversion(primaries: int, transfer: int) -> bool:
    """Return whether the code points `primaries` and `transfer` are not treated as sRGB."""
    return primaries in _PRIMARIES or transfer in _DECODERS


def convert_cicp_to_srgb(rgb: np.ndarray, primaries: int, transfer: int) -> UInt8Array:
    """Convert `rgb` (H, W, 3) from the colour space with code points `primaries` and `transfer`.

    `rgb` is uint8, or may be uint16 if `needs_srgb_conversion` is true.
    """
    if not needs_srgb_conversion(primaries, transfer):
        return rgb
    to_xyz = _compute_xyz_matrix(_PRIMARIES.get(primaries, _BT_709))
    matrix = np.linalg.solve(_compute_xyz_matrix(_BT_709), to_xyz).T.astype(np.float32)
    luminance = to_xyz[1, :, None].astype(np.float32)
    lut = _build_decoding_lut(transfer, 256**rgb.itemsize)
    converted = np.empty(rgb.shape, np.uint8)
    for top in range(0, len(rgb), 16):  # a strip of 16 rows fits in the CPU cache
        linear = lut.take(rgb[top : top + 16])
        if transfer == _HLG_CODE_POINT:  # a gamma per channel would oversaturate
            linear *= (linear @ luminance) ** (_HLG_GAMMA - 1)
        converted[top : top + 16] = convert_linear_to_srgb(linear @ matrix)
    return converted


def convert_gamma_to_srgb(rgb: UInt8Array, gamma: float) -> UInt8Array:
    """Convert `rgb`, encoded as linear values to the power `gamma` (PNG's `gAMA` chunk), to sRGB.

    >>> convert_gamma_to_srgb(np.uint8([0, 55, 255]), 1).tolist()
    [0, 128, 255]
    """
    return _encode_srgb(np.linspace(0, 1, 256) ** (1 / gamma))[rgb]


def downsample_to_linear(image: Image.Image, shape: Shape) -> Float32Array:
    """Convert an sRGB `image` to linear RGB, and area-average it to (3, *`shape`)."""
    lut = _decode_srgb(np.linspace(0, 1, 256)).astype(np.float32)
    if image.size == shape[::-1]:
        return lut.take(np.stack([np.asarray(channel) for channel in image.split()]))
    channels = (channel.point(lut.tolist(), "F") for channel in image.split())
    return np.stack([np.asarray(c.resize(shape[::-1], Image.Resampling.BOX)) for c in channels])


def convert_linear_to_srgb(linear: Float32Array) -> UInt8Array:
    """Encode `linear` RGB values as uint8 sRGB. Values above 1 are clipped.

    >>> convert_linear_to_srgb(np.float32([0, 0.5, 3])).tolist()
    [0, 188, 255]
    """
    indices = np.rint(linear * _ENCODING_LUT_STEPS).astype(np.int32)
    return _build_encoding_lut().take(indices, mode="clip")


@cache
def _build_decoding_lut(transfer: int, size: int) -> Float32Array:
    return _DECODERS.get(transfer, _decode_srgb)(np.linspace(0, 1, size)).astype(np.float32)


@cache
def _build_encoding_lut() -> UInt8Array:
    return _encode_srgb(np.linspace(0, 1, _ENCODING_LUT_STEPS + 1))


def _encode_srgb(linear: Float64Array) -> UInt8Array:
    signal = np.linspace(0, 1, 1024)
    return quantise(np.interp(linear, _decode_srgb(signal), signal))


def _compute_xyz_matrix(primaries: tuple[tuple[float, float], ...]) -> Float64Array:
    *colours, white = (np.array([x / y, 1, (1 - x - y) / y]) for x, y in (*primaries, _D65))
    columns = np.transpose(colours)
    return columns * np.linalg.solve(columns, white)
