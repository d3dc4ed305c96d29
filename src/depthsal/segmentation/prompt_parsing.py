"""Parsing and validation of a user's points, boxes and object indices."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from depthsal.arrays import Roi, Shape
from depthsal.errors import DepthsalError, UsageError, format_option

type Coordinates = Sequence[float] | np.ndarray | str
"""Pixel coordinates as numbers, or as text that separates them by commas or spaces."""


@dataclass(frozen=True)
class PixelPrompt:
    """A point (x, y) or a box (left, top, right, bottom) in image pixels."""

    coordinates: tuple[float, ...]

    def __str__(self) -> str:
        name = "point" if self.is_point else "box"
        return f"the {name} {','.join(f'{value:.10g}' for value in self.coordinates)}"

    @property
    def is_point(self) -> bool:
        return len(self.coordinates) == 2

    def to_roi(self, image_shape: Shape) -> Roi:
        """Return the prompt's pixels within `image_shape`. Raise `DepthsalError` if it has none."""
        (height, width), (left, top, *stops) = image_shape, self.coordinates
        right, bottom = map(math.ceil, stops) if stops else (left // 1 + 1, top // 1 + 1)
        rows = slice(max(math.floor(top), 0), min(int(bottom), height))
        columns = slice(max(math.floor(left), 0), min(int(right), width))
        if rows.start >= rows.stop or columns.start >= columns.stop:
            raise DepthsalError(f"{self} is outside the {width}×{height} image")
        return rows, columns


def parse_points(
    points: Coordinates | Sequence[Coordinates] | None, option_name: str = "point"
) -> list[PixelPrompt]:
    """Parse one point or a list of them. Error messages name `option_name`.

    >>> [point.coordinates for point in parse_points(["3, 4", (5, 6)])]
    [(3.0, 4.0), (5.0, 6.0)]
    """
    return [_parse_prompt(option_name, point, "x and y", "320,240") for point in _to_list(points)]


def parse_boxes(boxes: Coordinates | Sequence[Coordinates] | None) -> list[PixelPrompt]:
    """Parse one non-empty box or a list of them. Right and bottom are exclusive."""
    description = "left, top, right and bottom"
    prompts = [_parse_prompt("box", box, description, "100,50,300,200") for box in _to_list(boxes)]
    for prompt in prompts:
        left, top, right, bottom = prompt.coordinates
        if right <= left or bottom <= top:
            usage = f"{format_option('box')} takes {description}, not a width and a height"
            raise UsageError(f"{prompt} is empty; {usage}")
    return prompts


def parse_indices(name: str, values: object, base: int, count: int | None = None) -> list[int]:
    """Convert the `values` of the option `name` to zero-based indices into `count` objects.

    `base`, 0 or 1, is the value that denotes the first object.
    """
    indices: Any = [] if values is None else values if _is_sequence(values) else [values]
    for index in indices:
        if isinstance(index, bool) or not isinstance(index, int | np.integer) or index < base:
            raise UsageError(f"{format_option(name)} must be an integer >= {base}: {index!r}")
        if count is not None and index - base >= count:
            last_option = format_option(name, count - 1 + base)
            hint = f"the last is {last_option}" if count else "none was found"
            raise DepthsalError(f"there is no object for {format_option(name, int(index))}; {hint}")
    return [int(index) - base for index in indices]


def is_normalized(coordinates: Sequence[Any]) -> bool:
    """Return whether `coordinates`, which may be nested, are fractions of the image's size."""
    values = np.asarray(coordinates, float)
    return bool(((values >= 0) & (values <= 1)).all() and (values % 1).any())


def _to_list(value: Any) -> Any:
    if value is None:
        return []
    is_nested = _is_sequence(value) and all(isinstance(v, str) or _is_sequence(v) for v in value)
    return value if is_nested else [value]


def _is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list | range) or np.ndim(value) > 0  # type: ignore[arg-type]


def _parse_prompt(name: str, value: Any, description: str, example: str) -> PixelPrompt:
    """Parse the `value` of the option `name`, which must have as many coordinates as `example`."""
    tokens = re.split(r"\s*[,\s]\s*", value.strip(" ()[]")) if isinstance(value, str) else value
    try:
        coordinates = tuple(map(float, tokens))
    except TypeError, ValueError:
        coordinates = ()
    if len(coordinates) != example.count(",") + 1 or not all(map(math.isfinite, coordinates)):
        expected = f"{description} in pixels, such as {example}"
        raise UsageError(f"{format_option(name)} must be {expected}, got {value!r}")
    if is_normalized(coordinates):
        raise UsageError(f"{format_option(name)} expects pixels, got normalized values {value!r}")
    return PixelPrompt(coordinates)
