"""The input of a prediction: an RGB image with its depth map and camera intrinsics."""

import math
import re
from dataclasses import KW_ONLY, dataclass, replace
from datetime import datetime
from numbers import Real
from typing import Literal

import numpy as np

from depthsal.arrays import Float32Array, UInt8Array
from depthsal.errors import UsageError, validate_choice

Polarity = Literal["bright", "dark"]
"""Depth polarity: "bright" if larger values are nearer, "dark" if they are farther."""

LENS_MODELS = {
    name: model
    for model, names in {
        "pinhole": ["", "none", "null", "pinhole", "simplepinhole", "perspective"],
        # The RealSense SDK's three variants project identically, to far less than a pixel.
        "brown-conrady": [
            *("brownconrady", "modifiedbrownconrady", "inversebrownconrady", "plumbbob"),
            *("radtan", "radialtangential", "opencv", "radial", "simpleradial"),
        ],
        "rational": ["rational", "rationalpolynomial", "fullopencv"],
        "fisheye": [
            *("fisheye", "equidistant", "equi", "opencvfisheye", "radialfisheye"),
            *("simpleradialfisheye", "kannalabrandt", "kannalabrandt4", "kannalabrandt8"),
        ],
    }.items()
    for name in names
}
"""Maps the normalized names used by ROS, Kalibr, COLMAP and camera SDKs to a lens model."""


def normalize_lens_name(name: str) -> str:
    """Return the lens model's `name` in lower case, without spaces, `_` or `-`."""
    return re.sub(r"[\W_]", "", name.lower())


def resolve_lens_model(name: str) -> str:
    """Return the lens model for a driver's `name`. Raise `UsageError` if it is not supported."""
    if (model := LENS_MODELS.get(normalize_lens_name(name))) is None:
        raise UsageError(
            f"the lens model {name!r} is not supported (Brown-Conrady, rational and fisheye are); "
            "rectify the image, and pass the rectified intrinsics"
        )
    return model


@dataclass(frozen=True)
class Intrinsics:
    """Camera intrinsics in pixels. The centre of the top left pixel is (0, 0), as in OpenCV.

    >>> camera = Intrinsics(500, 500, 319.5, 239.5, distortion=[-0.3, 0.1], model="plumb_bob")
    >>> camera.model, camera.distortion
    ('brown-conrady', (-0.3, 0.1, 0.0, 0.0, 0.0))
    """

    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    """Distortion coefficients in OpenCV's order, from any sequence. Omitted ones are 0."""
    model: str = "pinhole"
    """One of "brown-conrady" (k1, k2, p1, p2, k3), "rational" (those and k4, k5, k6) and "fisheye"
    (k1 to k4), or a driver's name for it. Except for "fisheye", it follows from `distortion`.
    Any other model raises `UsageError`."""

    def __post_init__(self) -> None:
        try:
            parameters = {name: float(getattr(self, name)) for name in ("fx", "fy", "cx", "cy")}
            flat = np.ravel(() if self.distortion is None else self.distortion)
            coefficients = [float(value) for value in flat]
        except (TypeError, ValueError) as error:
            raise UsageError("fx, fy, cx, cy and distortion must be numbers") from error
        is_finite = all(map(math.isfinite, (*parameters.values(), *coefficients)))
        if not is_finite or min(parameters["fx"], parameters["fy"]) <= 0:
            raise UsageError("the intrinsics must be finite, and the focal lengths above 0")
        model, distortion = _select_lens_model(self.model or "", coefficients)
        vars(self).update(parameters, model=model, distortion=distortion)

    def scaled(self, scale_x: float, scale_y: float) -> Intrinsics:
        """Return the intrinsics of the image after it is resized by `scale_x` and `scale_y`.

        >>> half = Intrinsics(500, 500, 319.5, 239.5).scaled(0.5, 0.5)
        >>> half.fx, half.cx
        (250.0, 159.5)
        """
        cx, cy = (self.cx + 0.5) * scale_x - 0.5, (self.cy + 0.5) * scale_y - 0.5
        return replace(self, fx=self.fx * scale_x, fy=self.fy * scale_y, cx=cx, cy=cy)

    def cropped(self, left: float, top: float) -> Intrinsics:
        """Return the intrinsics of the crop that starts at column `left` and row `top`."""
        return replace(self, cx=self.cx - left, cy=self.cy - top)


def _select_lens_model(name: str, coefficients: list[float]) -> tuple[str, tuple[float, ...]]:
    """Return the simplest model that represents `coefficients`, and those padded to its length."""
    model = resolve_lens_model(str(name))
    coefficient_counts = {"pinhole": 0, "brown-conrady": 5, "rational": 8}
    for candidate, count in ({"fisheye": 4} if model == "fisheye" else coefficient_counts).items():
        if not any(coefficients[count:]):
            return candidate, (*coefficients, *[0.0] * count)[:count]
    if model == "fisheye":
        raise UsageError(f"a fisheye lens has 4 coefficients, not {len(coefficients)}")
    raise UsageError(
        f"the thin prism and tilted lens models ({len(coefficients)} coefficients) are not "
        "supported; rectify the image, and pass the rectified intrinsics"
    )


@dataclass(frozen=True, eq=False)
class Depth:
    """An upright depth map with the RGB image's field of view, at any resolution."""

    values: Float32Array
    """(h, w), in the source's unit. Holes (pixels without a measurement), and only those, are NaN.
    A `Predictor` converts any dtype to float32. It also treats as holes infinite and masked values,
    and values <= 0 that have a unit or are integers wider than 8 bits, but not 65535."""
    near: Polarity | None = None
    """The polarity, or None to infer it from the scene, which the result's notes report."""
    units_per_metre: float | None = None
    """1000 for millimetres. Set only for distances in a known unit; it implies `near="dark"`."""
    _: KW_ONLY
    near_assumed: bool = False
    """Whether `near` was inferred rather than specified by the caller."""
    near_reason: str = ""
    """The user-facing explanation of how `near` was determined."""
    usual_near: Polarity | None = None
    """The format's usual polarity, if `near` is None because the map's layout contradicts it."""
    other_view: bool = False
    """Whether the reader found the map to be misaligned with the RGB image."""
    eight_bit: bool = False
    """Whether the values are 8-bit intensities rather than measurements, as for uint8 input."""
    format: str = ""
    """The user-facing description of the storage format."""
    notes: tuple[str, ...] = ()
    """The assumptions made while reading the map. `Scene.notes` includes them."""


def is_positive_number(value: object) -> bool:
    """Return whether `value` is a finite real number above 0, and not a string or a bool."""
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def validate_depth(depth: Depth) -> Depth:
    """Validate a caller's `depth`, and return a float32 copy so that the buffer may be reused.

    No heuristics apply: the holes are those that `Depth.values` lists.
    """
    if not isinstance(depth, Depth):
        raise UsageError(f"a scene's depth must be a depthsal.Depth, not {type(depth).__name__}")
    raw, unit = np.asarray(depth.values), depth.units_per_metre
    if raw.ndim != 2 or raw.dtype.kind not in "uif" or not raw.size:
        raise UsageError(
            f"depth values must be numbers of shape (height, width), got {raw.dtype} {raw.shape}"
        )
    validate_choice("near", depth.near, ("auto", "bright", "dark", None))
    polarity = depth.near if depth.near in ("bright", "dark") else None
    if unit is not None and not is_positive_number(unit):
        raise UsageError(f"units_per_metre, the depth scale, must be above 0, got {unit!r}")
    if unit and polarity == "bright":
        raise UsageError("units_per_metre makes the values distances, so near cannot be 'bright'")
    with np.errstate(over="ignore"):
        values = raw.astype(np.float32, order="C")
    holes = np.isinf(values)
    if np.ma.is_masked(depth.values):
        holes |= np.ma.getmask(depth.values)
    if unit or (raw.dtype.kind != "f" and raw.itemsize > 1):
        holes |= values <= 0
    np.copyto(values, np.nan, where=holes)
    eight_bit = depth.eight_bit or raw.dtype == np.uint8
    polarity = "dark" if unit else polarity  # values with a unit are distances: larger is farther
    return replace(depth, values=values, near=polarity, eight_bit=eight_bit)


@dataclass(frozen=True, eq=False)
class Scene:
    """An upright RGB image with its optional depth map, intrinsics and metadata."""

    rgb: UInt8Array
    """(H, W, 3)."""
    depth: Depth | None = None
    intrinsics: Intrinsics | None = None
    """In pixels of `rgb`."""
    _: KW_ONLY
    alpha: UInt8Array | None = None
    """(H, W), if the image has an alpha channel."""
    icc_profile: bytes | None = None
    """The colour profile of `rgb`."""
    dpi: tuple[float, float] | None = None
    """The horizontal and vertical resolution in dots per inch."""
    taken: datetime | None = None
    """The capture time."""
    timestamp_ns: int | None = None
    """A recorded frame's time in nanoseconds on its source's clock, such as a ROS header stamp."""
    frame_id: str | None = None
    """The ROS coordinate frame of the RGB camera, in which all 3D measurements are expressed."""
    depth_missing: bool = False
    """Whether the reader searched for a depth map and found none."""
    notes: tuple[str, ...] = ()
    """The assumptions made while reading, as user-facing sentences."""
    format: str = ""
    """The user-facing description of the image's storage format."""

    @property
    def aligned(self) -> bool | None:
        """False if the reader found the depth map misaligned with `rgb`; None without depth."""
        return None if self.depth is None else not self.depth.other_view
