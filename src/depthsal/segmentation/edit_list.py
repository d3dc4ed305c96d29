"""The ordered list of edits that defines a selection: its JSON form, and its shorthand options."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, TypeAdapter, ValidationError, model_validator
from pydantic_core import ErrorDetails

from depthsal.errors import UsageError, format_option
from depthsal.io.sources import ImageSource
from depthsal.segmentation.prompt_parsing import (
    is_normalized,
    parse_boxes,
    parse_indices,
    parse_points,
)

MAX_EDIT_COUNT = 500
MAX_STROKE_POINTS = 5000
MAX_RADIUS_PIXELS = 4096
_MAX_COORDINATE_PIXELS = 1_000_000
_EXAMPLE_EDIT = '{"action": "add", "point": [320, 240]}'
_KEY_FORMATS = {
    "point": "[x, y] in pixels",
    "box": "[left, top, right, bottom] in pixels",
    "stroke": f"a list of 1 to {MAX_STROKE_POINTS} points [x, y] in pixels",
    "radius": f"above 0 and at most {MAX_RADIUS_PIXELS} pixels",
}


def _reject_normalized[Values: tuple[Any, ...]](coordinates: Values) -> Values:
    if is_normalized(coordinates):
        raise ValueError("normalized coordinates")
    return coordinates


_IN_PIXELS = AfterValidator(_reject_normalized)

type _Coordinate = Annotated[float, Field(ge=-_MAX_COORDINATE_PIXELS, le=_MAX_COORDINATE_PIXELS)]
type _Point = Annotated[tuple[_Coordinate, _Coordinate], _IN_PIXELS]
type _Box = Annotated[tuple[_Coordinate, _Coordinate, _Coordinate, _Coordinate], _IN_PIXELS]
type _Path = Annotated[tuple[tuple[_Coordinate, _Coordinate], ...], _IN_PIXELS]


class _JsonEdit(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """An edit that has a JSON form. Coordinates are pixels of the upright image."""


class Clear(_JsonEdit, frozen=True):
    """Deselect everything."""

    action: Literal["clear"] = "clear"


class Add(_JsonEdit, frozen=True):
    """Select the object at `point` (x, y), or that which fills `box` (left, top, right, bottom)."""

    action: Literal["add"] = "add"
    point: _Point | None = None
    box: _Box | None = None

    @model_validator(mode="after")
    def _validate_prompt(self) -> Self:
        if (self.point is None) == (self.box is None):
            raise ValueError("add requires either point or box")
        if self.box and (self.box[2] <= self.box[0] or self.box[3] <= self.box[1]):
            raise ValueError("box must be left, top, right and bottom, and not be empty")
        return self


class Exclude(_JsonEdit, frozen=True):
    """Deselect the object at `point` (x, y)."""

    action: Literal["exclude"] = "exclude"
    point: _Point


class Stroke(_JsonEdit, frozen=True):
    """Select or deselect the region under a brush of `radius` that follows the path `stroke`."""

    action: Literal["keep", "remove"]
    stroke: _Path = Field(min_length=1, max_length=MAX_STROKE_POINTS)
    radius: float = Field(gt=0, le=MAX_RADIUS_PIXELS)


@dataclass(frozen=True)
class AddIndex:
    """Select the object with the zero-based `index` in the result before the latest `Clear`."""

    index: int


@dataclass(frozen=True)
class ScribbleImage:
    """Apply `action` to the regions under the scribbles in `image`."""

    action: Literal["keep", "remove"]
    image: ImageSource
    opposite: ImageSource | None = None
    """Scribbles for the other action, which are hard constraints except under those of `image`."""


@dataclass(frozen=True)
class ReplaceMask:
    """Replace the automatic result, and all earlier edits, by the coarse mask in `image`."""

    image: ImageSource


type Edit = Clear | Add | Exclude | Stroke | AddIndex | ScribbleImage | ReplaceMask

_EDIT_LIST = TypeAdapter(
    Annotated[
        list[Annotated[Clear | Add | Exclude | Stroke, Field(discriminator="action")]],
        Field(max_length=MAX_EDIT_COUNT),
    ]
)


def parse_edits(edits: str | bytes | Sequence[Mapping[str, Any]]) -> list[Edit]:
    """Validate `edits`, which is a list of dictionaries or its JSON text.

    >>> parse_edits('[{"action": "exclude", "point": [3, 4]}]')
    [Exclude(action='exclude', point=(3.0, 4.0))]
    """
    try:
        if isinstance(edits, str | bytes):
            return [*_EDIT_LIST.validate_json(edits)]
        return [*_EDIT_LIST.validate_python(edits)]
    except ValidationError as error:
        cause = _describe_error(error.errors()[0])
        raise UsageError(f"{format_option('edits')} is invalid: {cause}") from None


def _describe_error(error: ErrorDetails) -> str:
    """Return the expected format of the value that `error` is about."""
    match error["type"], error["loc"]:  # the edit's index, its action, and then the key's path
        case "json_invalid", _:
            return error["msg"]
        case _, ():
            return f"expected a list of up to {MAX_EDIT_COUNT} edits, such as [{_EXAMPLE_EDIT}]"
        case _, (index,):
            actions = "clear, add, exclude, keep or remove"
            return f'edit {index} requires an "action" of {actions}, as in {_EXAMPLE_EDIT}'
        case "extra_forbidden", (index, action, key, *_):
            return f'edit {index}: {action} has no key "{key}"'
        case _, (index, action, key, *_):
            return f'edit {index}: {action} requires "{key}" to be {_KEY_FORMATS[str(key)]}'
        case _, location:
            return f"edit {location[0]}: {error['msg'].removeprefix('Value error, ')}"


def expand_shorthand(options: Iterable[tuple[str, Any]]) -> list[Edit]:
    """Translate `options`, (name, value) pairs of `Result.select`'s arguments, in their order.

    A `mask` comes first, and then the `Clear` that any `point`, `box` or `index` implies.
    The value of `edits` is a parsed list, which is inserted as it is.
    """
    options = [(name, value) for name, value in options if value is not None]
    values = dict(options)
    edits: list[Edit] = []
    implies_clear = False
    for name, value in options:
        count = len(edits)
        match name:
            case "edits":
                edits += value
            case "point":
                edits += [Add(point=prompt.coordinates) for prompt in parse_points(value)]
            case "box":
                edits += [Add(box=prompt.coordinates) for prompt in parse_boxes(value)]
            case "index":
                edits += map(AddIndex, parse_indices(name, value, 0))
            case "exclude":
                edits += [Exclude(point=prompt.coordinates) for prompt in parse_points(value, name)]
            case "keep":
                edits.append(ScribbleImage(name, value, values.get("remove")))
            case "remove":
                edits.append(ScribbleImage(name, value, values.get("keep")))
        implies_clear |= name in ("point", "box", "index") and len(edits) > count
    if implies_clear:
        edits.insert(0, Clear())
    return [ReplaceMask(values["mask"]), *edits] if "mask" in values else edits
