"""Testing by content whether a sidecar file that is not named as depth is an image's depth map."""

from pathlib import Path

import numpy as np

from depthsal.errors import DepthsalError, format_option
from depthsal.io.depth.alignment import orient_depth, validate_aspect_ratio
from depthsal.io.depth.consistency import (
    STRICT_MAX_ROUGHNESS,
    compute_roughness,
    is_aligned,
    is_depth_of,
    is_greyscale_copy,
    is_measured_depth,
)
from depthsal.io.depth.formats.decode import ConfidenceMapError, decode_depth
from depthsal.io.depth.interpretation import interpret_depth
from depthsal.io.images import open_image, read_orientation
from depthsal.io.rgb_conversion import convert_image_to_scene
from depthsal.io.sources import open_file
from depthsal.ops.pixels import is_binary, subsample

REASON_GREYSCALE = "it is a greyscale image"
REASON_MASK = "it is a mask"
REASON_MISALIGNED = "it seems not to be aligned with the image"


def find_rejection_reason(image_path: Path, candidate: Path) -> str:
    """Return the `REASON_*` why `candidate` is not the depth of `image_path`, or "" to accept it.

    An unreadable file is accepted, so that its error is reported when the pair is processed.
    """
    try:
        stored = decode_depth(candidate)
        with open_file(image_path) as stream:
            image = open_image(stream)
            image.draft(None, (256, 256))
            orientation = read_orientation(image)
            rgb = convert_image_to_scene(image, orientation).rgb
    except DepthsalError as error:
        return REASON_MASK if isinstance(error.__cause__, ConfidenceMapError) else ""
    if _is_mask(stored.values):
        return REASON_MASK
    depth = interpret_depth(stored)
    if stored.orientation == 1:
        depth = orient_depth(depth, rgb, orientation)
    try:
        same_aspect_ratio = bool(validate_aspect_ratio(depth, rgb, "", ""))
    except DepthsalError:
        same_aspect_ratio = False
    if stored.colormap or (stored.encoding != "intensity" and is_measured_depth(stored.values)):
        return "" if same_aspect_ratio and is_aligned(depth.values, rgb) else REASON_MISALIGNED
    if same_aspect_ratio and is_depth_of(depth.values, rgb):
        return ""
    is_smooth = compute_roughness(depth.values) <= STRICT_MAX_ROUGHNESS
    is_depth = is_smooth and not is_greyscale_copy(depth.values, rgb)
    return REASON_MISALIGNED if is_depth else REASON_GREYSCALE


def format_rejection_note(reason: str) -> str:
    """Return the note on a file rejected for `reason`. It enters the objects file's cache key."""
    note = f"The sidecar file was not used as depth: {reason}."
    return note + f" Pass it as {format_option('depth')} to use it." * (reason == REASON_MISALIGNED)


def _is_mask(values: np.ndarray) -> bool:
    """Return whether `values` are binary, or a few class indices with a background of 0."""
    distinct = np.unique(subsample(values, 20_000))
    are_labels = len(distinct) == 2 or (len(distinct) <= 16 and distinct[-1] < 32)
    return bool(are_labels and distinct[0] == 0) or (values.dtype == np.uint8 and is_binary(values))
