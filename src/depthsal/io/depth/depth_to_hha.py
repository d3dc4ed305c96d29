"""The public `hha` function: from a depth file to its HHA image, with ICNet's defaults."""

from dataclasses import replace

from depthsal.arrays import UInt8Array
from depthsal.io.calibration.intrinsics import IntrinsicsSource, read_intrinsics
from depthsal.io.options import PolarityOption
from depthsal.io.scene_reader import read_depth
from depthsal.io.sources import ImageSource
from depthsal.ops.hha_encoding import encode_depth_as_hha
from depthsal.scene import Depth


def hha(
    depth: ImageSource,
    *,
    near: PolarityOption | None = None,
    depth_scale: float | None = None,
    intrinsics: IntrinsicsSource | None = None,
    rectified: bool | None = None,
) -> UInt8Array:
    """Encode `depth` as uint8 (H, W, 3): disparity, height above ground and angle to gravity.

    The arguments are those of `depthsal hha`; `intrinsics` are in the depth map's pixels.

    >>> hha("depth.png", depth_scale=1000).shape
    (500, 741, 3)
    """
    depth_map = read_depth(depth, near=near, depth_scale=depth_scale)
    return convert_to_hha(depth_map, intrinsics, rectified)


def convert_to_hha(
    depth: Depth, intrinsics: IntrinsicsSource | None, rectified: bool | None
) -> UInt8Array:
    """Encode `depth` as HHA. By default, larger is farther and the camera is NYU Depth v2's."""
    size = depth.values.shape[::-1]
    camera = None if intrinsics is None else read_intrinsics(intrinsics, size, rectified)
    return encode_depth_as_hha(replace(depth, near=depth.near or "dark"), camera)
