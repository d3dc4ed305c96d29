"""Decoding an image together with its embedded depth: phone portraits and side-by-side frames."""

from dataclasses import replace
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from depthsal.arrays import Mask
from depthsal.errors import DepthsalError, format_option
from depthsal.io.depth.consistency import is_measured_depth
from depthsal.io.depth.formats.portraits import UnsupportedCodecError, find_portrait
from depthsal.io.depth.formats.side_by_side import split_side_by_side
from depthsal.io.depth.stored import StoredDepth
from depthsal.io.images import HIGH_BIT_DEPTH_MODES, open_image, read_orientation
from depthsal.io.rgb_conversion import convert_array_to_scene, convert_image_to_scene
from depthsal.ops.components import label_components
from depthsal.ops.edit_detection import detect_edited_pixels
from depthsal.ops.filters import dilate_square
from depthsal.ops.pixels import apply_orientation
from depthsal.scene import Scene


class DecodedImage(NamedTuple):
    """An upright `scene` without depth, and the uninterpreted `depth` embedded in its file."""

    scene: Scene
    orientation: int
    """The EXIF orientation that was applied to the stored pixels."""
    depth: StoredDepth | None = None
    depth_may_need_rotation: bool = False
    """Whether libheif rotated the RGB image, by a transform that the depth image may lack."""
    edited_mask: Mask | None = None
    """The pixels that were painted over but still show in the depth; upright, at any size."""
    is_original: bool = False
    """Whether `scene` has the embedded unblurred original instead of the primary image."""

    def with_note(self, note: str) -> DecodedImage:
        """Return a copy with `note` appended to the scene's notes."""
        return self._replace(scene=replace(self.scene, notes=(*self.scene.notes, note)))


def decode_image(
    source: BinaryIO | Image.Image | np.ndarray, with_depth: bool, use_original: bool = False
) -> DecodedImage:
    """Decode an opened `source`, including its embedded depth if `with_depth` is true.

    A blur that anonymizes a face is indistinguishable from a phone's portrait blur, so the
    embedded unblurred original replaces the primary image only with `use_original`.
    """
    if isinstance(source, np.ndarray):
        return DecodedImage(convert_array_to_scene(source), 1)
    image = source if isinstance(source, Image.Image) else open_image(source)
    orientation = read_orientation(image)
    if with_depth and image.mode in HIGH_BIT_DEPTH_MODES and is_measured_depth(np.asarray(image)):
        raise DepthsalError(
            f"it is a depth map, not an RGB image; pass it as {format_option('depth')} with its "
            f"RGB image. For greyscale input, pass {format_option('no_depth', True)}"
        )
    heif_rotation = image.info.get("original_orientation")
    decoded = DecodedImage(convert_image_to_scene(image, orientation), heif_rotation or orientation)
    if isinstance(source, Image.Image):
        return decoded
    if image.format != "MPO" and getattr(image, "is_animated", False):
        decoded = decoded.with_note("The file has several frames; only the first was read.")
    if not (with_depth or use_original):
        return decoded
    try:
        decoded = _extract_portrait(decoded, image, source, orientation, use_original)
    except UnsupportedCodecError as error:
        return decoded.with_note(f"The portrait was read as an RGB image without depth: {error}.")
    except (DepthsalError, OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        cause = error if isinstance(error, DepthsalError) else "it is damaged or truncated"
        raise DepthsalError(
            f"the embedded depth cannot be read: {cause}. "
            f"With {format_option('no_depth', True)}, only RGB is used"
        ) from error
    return decoded._replace(depth_may_need_rotation=bool(heif_rotation))


def extract_side_by_side_depth(decoded: DecodedImage, is_explicit: bool) -> DecodedImage:
    """Split `decoded` into RGB and depth halves, if that layout is detected or `is_explicit`."""
    scene = decoded.scene
    halves = split_side_by_side(scene.rgb, is_explicit=is_explicit)
    if halves is None and is_explicit:
        raise DepthsalError("its right half is not depth: it is neither greyscale nor colormapped")
    if halves is None:
        return decoded
    if not halves.certain:
        return decoded.with_note(format_side_by_side_note(was_split=False))
    alpha = None if scene.alpha is None else np.ascontiguousarray(scene.alpha[halves.rgb_roi])
    scene = replace(scene, rgb=np.ascontiguousarray(scene.rgb[halves.rgb_roi]), alpha=alpha)
    decoded = DecodedImage(scene, decoded.orientation, halves.depth)
    return decoded if is_explicit else decoded.with_note(format_side_by_side_note(was_split=True))


def format_side_by_side_note(was_split: bool) -> str:
    """Return a note on whether an image `was_split`, with the option that overrides it."""
    override = format_option("side_by_side", not was_split)
    if was_split:
        return f"It was read as side-by-side RGB and depth. If it is one image, pass {override}."
    return f"It was read as one image. If one half is depth, pass {override}."


def _extract_portrait(
    decoded: DecodedImage, image: Image.Image, file: BinaryIO, orientation: int, use_original: bool
) -> DecodedImage:
    portrait = find_portrait(image, file)
    if portrait is None:
        return decoded
    if portrait.depth:
        decoded = decoded._replace(depth=replace(portrait.depth, orientation=orientation))
    if portrait.original is None:
        return decoded
    original = convert_image_to_scene(portrait.original, orientation).rgb
    depth = apply_orientation(portrait.depth.values, orientation) if portrait.depth else None
    edited = detect_edited_pixels(decoded.scene.rgb, original, depth)
    if edited.any():
        # If most pixels differ, a filter has changed the colours and covered nothing.
        edited_mask = _fill_bounding_boxes(edited) if edited.mean() < 0.5 else None
        note = "The photo was edited after capture, so its embedded original was not used."
        return decoded._replace(edited_mask=edited_mask).with_note(note)
    if original.shape != decoded.scene.rgb.shape:
        return decoded
    if not use_original:
        flag = format_option("use_original", True)
        return decoded.with_note(f"The file also contains the unblurred original; {flag} uses it.")
    note = "The embedded unblurred original was used. It shows whatever the blur concealed."
    scene = replace(decoded.scene, rgb=original)
    return decoded._replace(scene=scene, is_original=True).with_note(note)


def _fill_bounding_boxes(edited: Mask) -> Mask:
    """Fill each component's box: gaps where an edit matches the original would reveal outlines."""
    filled = dilate_square(edited, 8)
    for roi in label_components(filled).rois.values():
        filled[roi] = True
    return filled
