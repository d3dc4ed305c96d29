"""The settings that all images of a run share, and the table of options that defines them.

The command line, the service's form and the cache keys are generated from `OPTIONS`. A new option
is a field of `Settings` that is declared with `_declare`.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np

from depthsal.errors import DepthsalError, UsageError, format_option, make_conflict_error
from depthsal.io import sources
from depthsal.io.options import PolarityOption, ReadOptions
from depthsal.io.writing.encoders import IMAGE_FORMATS, parse_image_format
from depthsal.runtime.weights import DEFAULT_MODEL
from depthsal.segmentation.edit_list import Edit, expand_shorthand, parse_edits
from depthsal.segmentation.prompt_parsing import parse_indices
from depthsal.segmentation.workspace import validate_max_distance

MAX_BLUR_STRENGTH = 5
CROP_MARGIN = 0.05
"""The default padding of a cropped cut-out, as a fraction of the objects' long edge."""
MAX_CANVAS_SIZE = 10_000
_DETECTION_OPTIONS = ("threshold", "all_objects", "max_distance")
"""The options that determine which objects are detected, before any prompt is applied."""
_MATTING_OPTIONS = ("refiner", "no_refine")
"""The options that determine the alpha matte, and so every output after scribbles."""
MODEL_OPTIONS = ("model", "device", "input_size")
"""The options with which the model is loaded."""
SCRIBBLE_OPTIONS = ("keep", "remove")
EDIT_OPTIONS = ("object", "box", "point", "exclude", *SCRIBBLE_OPTIONS, "edits")
"""The options that make up the list of edits, in their default order."""
_MAP_OUTPUTS = ("map", "enhanced-depth")
_MATTE_OUTPUTS = ("matte", "mask", "cutout", "blur", "overlay", "labels", "points", "coco")


@dataclass(frozen=True)
class Option:
    """The declaration of one option, which all interfaces share."""

    type: Any
    default: Any
    help: str
    metavar: str | None = None
    only_for: tuple[str, ...] = ()
    """The output types that depend on the option. Empty means all except `not_for`."""
    not_for: tuple[str, ...] = ()
    """The output types that do not depend on the option."""

    @property
    def may_be_file(self) -> bool:
        """Whether the value may be a path, which is hashed, protected, and not a form field."""
        return "FILE" in (self.metavar or "")


def _declare(default: Any, help: str, metavar: str | None = None, **outputs: Any) -> Any:
    return field(default=default, metadata={"help": help, "metavar": metavar, **outputs})


@dataclass(frozen=True)
class Settings:
    """The option values that apply to every image of a run."""

    model: str = _declare(
        DEFAULT_MODEL, "A bundled model, an exported one, or a run directory.", "NAME|FILE|RUN"
    )
    device: str = _declare("cpu", "cpu, cuda, coreml, ...")
    input_size: int | None = _declare(
        None, "The network's input size in pixels; by default the model's own.", "N"
    )
    reading: ReadOptions = field(default_factory=ReadOptions)
    threshold: float = _declare(
        0.5, "The saliency, from 0 to 1, above which a pixel is foreground.", not_for=_MAP_OUTPUTS
    )
    all_objects: bool = _declare(False, "Segment non-salient objects too.", not_for=_MAP_OUTPUTS)
    max_distance: float | None = _declare(
        None,
        "Omit objects that are farther away, or have no depth. It requires metric depth.",
        "METRES",
        not_for=("enhanced-depth",),
    )
    point: list[str] | None = _declare(None, "Select the object at this pixel. Repeatable.", "X,Y")
    box: list[str] | None = _declare(None, "Select the object in this box. Repeatable.", "L,T,R,B")
    exclude: list[str] | None = _declare(None, "Exclude the object here. Repeatable.", "X,Y")
    keep: str | None = _declare(None, "White scribbles on black, on regions to add.", "FILE")
    remove: str | None = _declare(None, "Scribbles on regions to remove.", "FILE")
    object: list[int] | None = _declare(None, "Select the Nth object, from 1. Repeatable.", "N")
    edits: str | None = _declare(None, "A list of edits, applied in order.", "FILE|JSON")
    refiner: str | None = _declare(
        None, "A custom exported refiner.", "FILE", only_for=_MATTE_OUTPUTS
    )
    no_refine: bool = _declare(
        False, "Skip alpha matting, which is faster.", only_for=_MATTE_OUTPUTS
    )
    background: str | None = _declare(
        None, "Composite the cut-out over this.", "COLOUR|FILE", only_for=("cutout",)
    )
    crop: bool = _declare(False, "Crop the cut-out to its objects.", only_for=("cutout",))
    margin: float = _declare(
        CROP_MARGIN,
        "Padding around the cropped objects, as a fraction of their long edge.",
        "FRACTION",
        only_for=("cutout",),
    )
    size: str | None = _declare(
        None, "Fit the cut-out into this canvas.", "WxH", only_for=("cutout",)
    )
    blur_strength: float = _declare(
        1.0, f"Scales the blur, from 0 to {MAX_BLUR_STRENGTH}.", only_for=("blur",)
    )
    format: str | None = _declare(
        None,
        "The image format; by default that of the output's suffix, or PNG.",
        "|".join(IMAGE_FORMATS),
        not_for=("objects", "points", "coco"),
    )
    overwrite: bool = _declare(False, "Overwrite existing output files, but never an input.")
    edit_order: tuple[str, ...] = ()
    """The name of each of the `EDIT_OPTIONS` as often as it was typed, in that order."""

    def __post_init__(self) -> None:
        validate_range("threshold", self.threshold, 1)
        validate_range("blur_strength", self.blur_strength, MAX_BLUR_STRENGTH)
        validate_range("margin", self.margin, 1)
        self.list_edits()
        validate_max_distance(self.max_distance)
        if self.size is not None:
            parse_canvas_size(self.size)
        if self.format is not None and not parse_image_format(self.format):
            expected = f"one of {', '.join(IMAGE_FORMATS)}"
            raise UsageError(f"{format_option('format')} must be {expected}, got {self.format!r}")
        if self.no_refine and self.refiner:
            raise make_conflict_error("refiner", "no_refine")

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Settings:
        """Create settings from `values`, whose keys are in `OPTIONS` or are `edit_order`."""
        reading = ReadOptions.from_arguments(values)
        others = {name: value for name, value in values.items() if name not in READING_OPTIONS}
        return cls(reading=reading, **others)

    @property
    def image_format(self) -> str:
        """The format of output images, as a key of `IMAGE_FORMATS`."""
        return parse_image_format(self.format or "") or "png"

    @property
    def predictor_options(self) -> dict[str, Any]:
        """The keyword arguments for constructing a `Predictor`, except `threads`."""
        return {name: getattr(self, name) for name in (*MODEL_OPTIONS, "refiner")}

    @property
    def call_options(self) -> dict[str, Any]:
        """The keyword arguments for calling a predictor or a tracker with a `Scene`."""
        return {name: getattr(self, name) for name in (*_DETECTION_OPTIONS, "no_refine")}

    @property
    def has_edits(self) -> bool:
        """Whether any of the `EDIT_OPTIONS` is specified."""
        return bool(self.edit_names)

    @property
    def edit_names(self) -> list[str]:
        """The names of the specified `EDIT_OPTIONS`, in the order in which they apply."""
        return [name for name in self.edit_order or EDIT_OPTIONS if getattr(self, name)]

    def list_edits(self, mask: sources.ImageSource | None = None) -> list[Edit]:
        """Translate the `EDIT_OPTIONS`, after a user's `mask`, into the list of edits."""
        options: list[tuple[str, Any]] = [("mask", mask)]
        for position, name in enumerate(names := self.edit_names):
            value = getattr(self, name)
            if self.edit_order and not isinstance(value, str):  # one value of a repeated flag
                value = [value[names[:position].count(name)]]
            if name == "object":
                options.append(("index", parse_indices(name, value, 1)))
            else:
                options.append((name, _read_edits(value) if name == "edits" else value))
        return expand_shorthand(options)

    def affects_output(self, name: str, output: str) -> bool:
        """Return whether the option `name` affects the output type `output`, given the others."""
        if name in _MATTING_OPTIONS and (self.keep or self.remove or self.edits):
            return True
        only_for, not_for = OPTIONS[name].only_for, OPTIONS[name].not_for
        is_affected = output in only_for if only_for else output not in not_for
        is_map_edited = self.has_edits or (output == "map" and self.max_distance is not None)
        return is_affected or (name in _DETECTION_OPTIONS and is_map_edited)

    def get_value(self, name: str) -> Any:
        """Return the value of the option `name`."""
        return getattr(self.reading if name in READING_OPTIONS else self, name)


READING_OPTIONS = {
    "near": Option(PolarityOption, "auto", "bright: larger depth values are nearer."),
    "depth_scale": Option(float | None, None, "Depth units per metre: 1000 for millimetres."),
    "intrinsics": Option(str | None, None, "The RGB camera's intrinsics.", "FX,FY,CX,CY|FILE"),
    "side_by_side": Option(bool | None, None, "Whether one half of the image is depth."),
    "no_depth": Option(bool, False, "Use the RGB image only."),
    "use_original": Option(bool, False, "Use the unblurred original inside an Android portrait."),
    "depth_intrinsics": Option(
        str | None, None, "The depth camera, if depth is not aligned.", "FX,FY,CX,CY|FILE"
    ),
    "extrinsics": Option(
        str | None, None, "[R | t] from the depth camera to the RGB camera, in metres.", "FILE"
    ),
    "rectified": Option(bool | None, None, "Whether the images are undistorted."),
}
"""The options that control how inputs are read, which are the fields of `ReadOptions`."""

OPTIONS = READING_OPTIONS | {
    entry.name: Option(get_type_hints(Settings)[entry.name], entry.default, **entry.metadata)
    for entry in fields(Settings)
    if entry.metadata
}

OUTPUT_OPTIONS = [
    name for name in OPTIONS if name not in (*READING_OPTIONS, *MODEL_OPTIONS, "overwrite")
]
"""The options that determine how outputs are computed from a prediction."""


def _read_edits(value: str) -> list[Edit]:
    """Parse `value`, which is the path of a JSON file or else JSON text."""
    if os.path.isfile(value):  # noqa: PTH113
        with sources.open_file(Path(value)) as stream:
            content = stream.read()
        return parse_edits(content.decode(json.detect_encoding(content), "replace"))
    if not value.lstrip().startswith(("[", "{")):
        raise DepthsalError(f"{value}: no such file for {format_option('edits')}")
    return parse_edits(value)


def parse_canvas_size(size: str | Sequence[int]) -> tuple[int, int]:
    """Parse `size`, two integers or text, as (width, height).

    >>> {parse_canvas_size(size) for size in ("1200x800", "1200 × 800", [1200, 800])}
    {(1200, 800)}
    """
    text = "x".join(map(str, size)) if isinstance(size, tuple | list | np.ndarray) else str(size)
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX×]\s*(\d{1,9})\s*", text)
    width, height = map(int, match.groups()) if match else (0, 0)
    is_in_range = 0 < width <= MAX_CANVAS_SIZE and 0 < height <= MAX_CANVAS_SIZE
    if not is_in_range or width * height > sources.MAX_PIXELS:
        raise UsageError(
            f"{format_option('size')} must be a width and a height such as 1200x800, of 1 to "
            f"{MAX_CANVAS_SIZE} pixels each and {sources.MAX_PIXELS // 10**6} megapixels in all, "
            f"got {size!r}"
        )
    return width, height


def validate_range(name: str, value: object, upper: float) -> None:
    """Raise `UsageError` unless the `value` of the option `name` is in [0, `upper`]."""
    if not isinstance(value, int | float | np.integer | np.floating) or not 0 <= value <= upper:
        raise UsageError(f"{format_option(name)} must be a number in [0, {upper}], got {value!r}")
