"""`remove_background`, which returns a cut-out in the type of its input."""

import os
from typing import Any, BinaryIO, overload

import numpy as np
from PIL import Image

from depthsal.arrays import UInt8Array
from depthsal.io.backgrounds import Background
from depthsal.io.sources import ImageSource
from depthsal.io.writing.encoders import encode_image
from depthsal.predictor import predict
from depthsal.runtime.weights import DEFAULT_MODEL

_CUTOUT_OPTIONS = ("crop", "margin", "size")


@overload
def remove_background(image: bytes, depth: ImageSource | None = None, **options: Any) -> bytes: ...
@overload
def remove_background(
    image: np.ndarray, depth: ImageSource | None = None, **options: Any
) -> UInt8Array: ...
@overload
def remove_background(
    image: str | os.PathLike[str] | BinaryIO | Image.Image,
    depth: ImageSource | None = None,
    **options: Any,
) -> Image.Image: ...
def remove_background(
    image: ImageSource,
    depth: ImageSource | None = None,
    *,
    background: Background | None = None,
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    **options: Any,
) -> bytes | UInt8Array | Image.Image:
    """Return the upright cut-out of the salient objects: RGBA, or RGB over `background`.

    Args:
        image: A file's bytes give PNG bytes with the ICC profile, and an RGB array gives a uint8
            array. A PIL image, a path or a binary file gives a PIL image.
        depth: The optional depth map, in any of those forms.
        background: A CSS colour, three values in 0-255, or an image.
        model: A bundled model's name or an exported file. It stays loaded for the next call.
        options: The other arguments of `predict` and `Result.cutout`.

    >>> remove_background("photo.jpg", model="fast").mode
    'RGBA'
    >>> remove_background(rgb, background="white", model="fast", crop=True, size=(64, 48)).shape
    (48, 64, 3)
    """
    framing = {name: options.pop(name) for name in _CUTOUT_OPTIONS if name in options}
    cutout = predict(image, depth, model=model, **options).cutout(background, **framing)
    if isinstance(image, bytes):
        return bytes(encode_image(cutout, "png"))
    return np.array(cutout) if isinstance(image, np.ndarray) else cutout
