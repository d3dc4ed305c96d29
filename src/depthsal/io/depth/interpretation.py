"""Interpreting a decoded depth map: determining its holes, polarity and unit."""

import re
from dataclasses import replace

import numpy as np

from depthsal.errors import DepthsalError, format_option
from depthsal.io.depth.intensity_heuristics import interpret_intensities
from depthsal.io.depth.numeric_heuristics import interpret_numeric_values, undo_sun_rgbd_rotation
from depthsal.io.depth.polarity import is_contradicted_by_layout
from depthsal.io.depth.scale import validate_depth_scale
from depthsal.io.depth.stored import StoredDepth
from depthsal.ops.pixels import apply_orientation, subsample
from depthsal.scene import Depth, Polarity

_DISPARITY = re.compile(r"(?<![a-z])(disp(arity|arities|s)?|inv(erse)?[-_ ]?depth)(?![a-z])")
_DISPARITY_DIRECTORY = re.compile(rf"^{_DISPARITY.pattern}|{_DISPARITY.pattern}$")
_TO_DEPTH = re.compile(r"(2|to)[-_ ]?depth|depth[-_ ]?from")
"""Matches names such as `disp2depth`, which mention disparity but denote distances."""

type PolarityWithReason = tuple[Polarity, str]
"""A polarity ("bright": larger values are nearer; "dark": farther) and its explanation."""


def interpret_depth(
    stored: StoredDepth, *, near: Polarity | None = None, depth_scale: float | None = None
) -> Depth:
    """Convert `stored` to an upright float32 depth map whose holes are NaN.

    The precedence is: the options `near` and `depth_scale` (units per metre), the file's metadata,
    then heuristics. Only the file's unit overrides an option. If these give no polarity, or the
    map's layout contradicts the heuristics, the polarity is None, for `resolve_polarity` to infer.

    >>> millimetres = np.array([[0, 1200], [800, 1200]], np.uint16)
    >>> depth = interpret_depth(StoredDepth(millimetres, "numeric", "PNG"), depth_scale=1000)
    >>> depth.values.tolist(), depth.near, depth.units_per_metre
    ([[nan, 1200.0], [800.0, 1200.0]], 'dark', 1000.0)
    """
    declared = _get_declared_polarity(stored)
    is_disparity = (near or (declared and declared[0])) == "bright"
    if is_disparity and not near:
        stored = _flip_negative_disparity(stored)
    inferred, is_bit_rotated = _apply_heuristics(stored, bool(depth_scale) and not is_disparity)
    values = apply_orientation(inferred.values, stored.orientation)
    polarity: PolarityWithReason | None = (near, "you specified it") if near else declared
    usual = None if polarity else _get_usual_polarity(stored, inferred)
    if usual and (
        usual[0] == "dark" if depth_scale else not is_contradicted_by_layout(values, usual[0])
    ):
        polarity = usual
    if depth_scale and not polarity:
        polarity = "dark", "a depth scale makes the values distances"
    depth = replace(
        inferred,
        values=values,
        near=polarity[0] if polarity else None,
        near_reason=polarity[1] if polarity else "",
        near_assumed=bool(polarity) and not near,
        usual_near=usual[0] if usual and not polarity else None,
        units_per_metre=stored.units_per_metre,
        format=stored.format,
        notes=inferred.notes + stored.notes,
    )
    if is_bit_rotated and depth_scale == 8000:  # 8000 applies to the values before the rotation
        depth_scale = 1000
    depth = _apply_depth_scale(depth, depth_scale, stored)
    return replace(depth, near_assumed=False) if depth.units_per_metre else depth


def is_disparity_directory(name: str) -> bool:
    """Return whether the directory `name` indicates that its files contain disparity."""
    return bool(_DISPARITY_DIRECTORY.search(name.lower()) and not _TO_DEPTH.search(name.lower()))


def _flip_negative_disparity(stored: StoredDepth) -> StoredDepth:
    """Negate `stored` if it is mostly negative: the sign only encodes the baseline's direction."""
    if stored.values.dtype.kind not in "if":
        return stored
    sample = subsample(stored.values)
    sample = sample[np.isfinite(sample)]
    negative = sample[sample < 0]
    if len(negative) <= 20 * np.count_nonzero(sample > 0) or negative.min() == negative.max():
        return stored
    note = "The disparities are negative; their magnitudes were used."
    return replace(stored, values=-stored.values, notes=(*stored.notes, note))


def _apply_heuristics(stored: StoredDepth, has_unit: bool) -> tuple[Depth, bool]:
    """Return `stored` with its holes marked, and whether SUN RGB-D's bit rotation was undone."""
    if stored.encoding == "intensity":
        return interpret_intensities(stored, has_unit=has_unit), False
    if stored.encoding == "decoded":
        return Depth(stored.values), False
    values, is_bit_rotated, notes = undo_sun_rgbd_rotation(stored.values)
    return replace(interpret_numeric_values(values, has_unit=has_unit), notes=notes), is_bit_rotated


def _get_declared_polarity(stored: StoredDepth) -> PolarityWithReason | None:
    """Return the polarity from the metadata, or else from the channel, file or directory name."""
    if stored.quantity == "disparity":
        return "bright", "the file's metadata declares disparity"
    if stored.quantity == "distance":
        return "dark", "the file's metadata declares distances"
    # Scripts name 8-bit visualisations arbitrarily, and a unit takes precedence over a name.
    use_path = stored.encoding != "intensity" and not stored.units_per_metre
    for name in (stored.channel, stored.file_name if use_path else ""):
        if _DISPARITY.search(name.lower()) and not _TO_DEPTH.search(name.lower()):
            return "bright", f"the name {name!r} indicates disparity"
    if stored.container == "exr" and stored.channel.rpartition(".")[2] == "Z":
        return "dark", "its channel Z contains distances"
    is_named_depth = "depth" in f"{stored.file_name} {stored.channel}".lower()
    if use_path and not is_named_depth and is_disparity_directory(stored.directory_name):
        return "bright", f"the directory name {stored.directory_name!r} indicates disparity"
    return None


def _get_usual_polarity(stored: StoredDepth, inferred: Depth) -> PolarityWithReason | None:
    """Return the polarity that is conventional for the file format and its values, if any."""
    if stored.container == "exr" and np.isnan(inferred.values).any():
        return "dark", "an EXR with holes usually contains distances"
    if inferred.near:
        return inferred.near, inferred.near_reason
    if stored.container == "pfm" and np.isneginf(stored.values).any():
        return "dark", "a PFM that marks pixels that are too close with -inf contains distances"
    if stored.container == "pfm" and np.isposinf(stored.values).any():
        return "bright", "a PFM with infinite holes usually contains disparity"
    return None


def _apply_depth_scale(depth: Depth, depth_scale: float | None, stored: StoredDepth) -> Depth:
    ignore_reason = "the file specifies its own unit" if depth.units_per_metre else ""
    if depth.near == "bright":
        depth = replace(depth, units_per_metre=None)
        ignore_reason = "larger values are nearer, so they are not distances"
    if depth_scale is None:
        return depth
    if ignore_reason:
        note = f"{format_option('depth_scale')} was not used: {ignore_reason}."
        return replace(depth, notes=(*depth.notes, note))
    if stored.encoding == "decoded":
        raise DepthsalError(
            f"{format_option('depth_scale', float(depth_scale))} requires metric depth, but the "
            "portrait's depth has no unit of length; omit the option"
        )
    validate_depth_scale(depth, depth_scale, is_colormapped=stored.colormap is not None)
    return replace(depth, units_per_metre=float(depth_scale))
