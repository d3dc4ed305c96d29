"""`read_scene`, which reads an image with its embedded or separate depth as an upright `Scene`."""

from dataclasses import replace
from typing import Any

import numpy as np

from depthsal.errors import format_option, make_conflict_error
from depthsal.io.calibration.depth_registration import needs_registration, register_to_scene
from depthsal.io.calibration.intrinsics import read_intrinsics
from depthsal.io.depth.alignment import (
    mark_alignment,
    mask_transparent_depth,
    orient_depth,
    validate_aspect_ratio,
)
from depthsal.io.depth.consistency import is_aligned
from depthsal.io.depth.formats.decode import decode_depth
from depthsal.io.depth.interpretation import interpret_depth
from depthsal.io.depth.stored import StoredDepth
from depthsal.io.embedded_depth import DecodedImage, decode_image, extract_side_by_side_depth
from depthsal.io.options import ReadOptions
from depthsal.io.sources import ImageSource, get_source_name, open_source, prefix_errors
from depthsal.ops.pixels import is_binary
from depthsal.scene import Depth, Scene

_DEPTH_OPTIONS = ("near", "depth_scale", "depth_intrinsics", "extrinsics")


def read_scene(
    image: ImageSource,
    depth: ImageSource | StoredDepth | None = None,
    *,
    depth_name: str = "",
    aligned: bool | None = None,
    **read_options: Any,
) -> Scene:
    """Read `image` with `depth`, or with its embedded depth. No source is modified or retained.

    `read_options` are the fields of `ReadOptions`. `depth_name` is the file stem of an uploaded
    `depth` that has no path: a name such as "disparity" implies the polarity. `aligned` is the
    result of the alignment test on this frame's recording; if None, this pair is tested.

    >>> rgb, metres = np.zeros((48, 64, 3), np.uint8), np.full((24, 32), 1.5, np.float32)
    >>> scene = read_scene(rgb, metres, depth_scale=1)
    >>> scene.rgb.shape, scene.depth.values.shape, scene.depth.near
    ((48, 64, 3), (24, 32), 'dark')
    """
    options = ReadOptions(**read_options)
    if options.no_depth and depth is not None:
        raise make_conflict_error("depth", "no_depth")
    should_register = needs_registration(options)
    use_embedded = depth is None and not options.no_depth
    with open_source(image, "image") as source:
        decoded = decode_image(source, use_embedded, options.use_original)
        detect_layout = options.side_by_side is None and use_embedded and not decoded.depth
        if options.side_by_side or detect_layout:
            decoded = extract_side_by_side_depth(decoded, is_explicit=bool(options.side_by_side))
        stored = decoded.depth if use_embedded else None
        depth_map = _read_embedded_depth(decoded, stored, options) if stored else None
    scene, notes = decoded.scene, []
    if options.use_original and not decoded.is_original:
        notes.append(f"{format_option('use_original', True)} has no effect on this image.")
    if options.intrinsics is not None:
        camera = read_intrinsics(options.intrinsics, scene.rgb.shape[1::-1], options.rectified)
        scene = replace(scene, intrinsics=camera)
    elif options.rectified is not None:
        notes.append(
            f"{format_option('rectified')} has no effect without {format_option('intrinsics')}."
        )
    scene = replace(scene, notes=(*scene.notes, *notes))
    if depth is not None:
        depth_map, stored = _read_depth_file(depth, depth_name, options)
        if stored.orientation == 1 and not should_register:
            depth_map = orient_depth(depth_map, scene.rgb, decoded.orientation)
    if not (depth_map and stored):
        ignored_options = (name for name in options.explicit_options if name in _DEPTH_OPTIONS)
        notes = [f"{format_option(name)} has no effect without depth." for name in ignored_options]
        return replace(scene, depth_missing=use_embedded, notes=(*scene.notes, *notes))
    name = "the embedded depth" if depth is None else get_source_name(depth, "depth map")
    if should_register:
        depth_map = register_to_scene(depth_map, name, scene, options)
        stored = replace(stored, is_unregistered=False)
    depth_map = validate_aspect_ratio(depth_map, scene.rgb, name, get_source_name(image, "image"))
    return _attach_depth(decoded._replace(scene=scene), depth_map, stored, options, aligned)


def read_depth(source: ImageSource, **read_options: Any) -> Depth:
    """Read a depth map without an image. Of `read_options`, `near` and `depth_scale` apply."""
    return _read_depth_file(source, "", ReadOptions(**read_options))[0]


def _read_depth_file(
    source: ImageSource | StoredDepth, file_stem: str, options: ReadOptions
) -> tuple[Depth, StoredDepth]:
    """Return the interpreted, upright depth of `source`, and its raw decoded content."""
    stored = source if isinstance(source, StoredDepth) else decode_depth(source)
    with prefix_errors(get_source_name(source, "depth map")):
        return _interpret(replace(stored, file_name=file_stem or stored.file_name), options), stored


def _read_embedded_depth(decoded: DecodedImage, stored: StoredDepth, options: ReadOptions) -> Depth:
    depth, rgb = _interpret(stored, options), decoded.scene.rgb
    depth_is_landscape, rgb_is_landscape = (a.shape[1] > a.shape[0] for a in (depth.values, rgb))
    if decoded.depth_may_need_rotation and depth_is_landscape != rgb_is_landscape:
        return orient_depth(depth, rgb, decoded.orientation)
    return depth


def _interpret(stored: StoredDepth, options: ReadOptions) -> Depth:
    return interpret_depth(stored, near=options.explicit_polarity, depth_scale=options.depth_scale)


def _attach_depth(
    image: DecodedImage,
    depth: Depth,
    stored: StoredDepth,
    options: ReadOptions,
    aligned: bool | None,
) -> Scene:
    """Add `depth` to the scene of `image`, with holes under edited and transparent pixels."""
    scene = image.scene
    is_8_bit = stored.encoding == "intensity"
    if is_8_bit and not options.explicit_polarity and is_binary(stored.values):
        note = (
            "The depth map is binary, so it was ignored. It is a mask, or its 16-bit values were "
            f"clipped to 8 bits. Pass {format_option('near')} to use it anyway."
        )
        return replace(scene, notes=(*scene.notes, note))
    for hidden in (image.edited_mask, None if scene.alpha is None else np.equal(scene.alpha, 0)):
        if hidden is not None:
            depth = mask_transparent_depth(depth, hidden)
    notes = scene.notes + depth.notes
    if stored.is_unregistered:
        aligned = False
        notes += (
            "The RealSense Viewer saves unregistered depth. Record with aligned streams, "
            f"or pass {format_option('depth_intrinsics')} and {format_option('extrinsics')}.",
        )
    elif aligned is None:
        aligned = is_aligned(depth.values, scene.rgb)
    return mark_alignment(replace(scene, depth=depth, notes=notes), aligned)
