"""The labelled values of a calibration file, independent of its syntax."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from depthsal.errors import DepthsalError
from depthsal.io.calibration.numbers import parse_numbers

UNIT_PATTERN = (
    r"(?i:(?:milli|centi)?met(?:re|er)s?|[mcuµμ]?m|inch(?:es)?|in|ft|feet|px|pix|pixels?)"
)
_LABEL_UNIT = re.compile(rf"[ _(\[]+({UNIT_PATTERN})[)\]]?$")
_VALUE_UNIT = re.compile(rf"(?<![^\W\d])({UNIT_PATTERN})\b")
_ANNOTATION = re.compile(rf"{_VALUE_UNIT.pattern}|(?<=[\d.])f\b|\([^\W\d][^\d()]*\)")
"""Matches a unit, C's suffix for a float, and a remark in parentheses."""


@dataclass(frozen=True)
class Field:
    """The unparsed `text` under `label`. The rows of a matrix are on separate lines."""

    label: str
    text: str
    parents: tuple[str, ...] = ()
    """The labels of the enclosing mappings, outermost first."""

    @property
    def keys(self) -> tuple[str, str]:
        """The label and its last word, without case, separators, unit or `Camera.` prefix."""
        label = re.sub(r".*\.(?=.)", "", _LABEL_UNIT.sub("", self.label).lower()).strip()
        return re.sub(r"[\W_]", "", label), re.sub(r"[\W_]", "", label.rpartition(" ")[2])

    @property
    def units(self) -> set[str]:
        """The units of length that the label or the text states, in lower case."""
        units = _LABEL_UNIT.findall(self.label) + _VALUE_UNIT.findall(self.text)
        return {unit.lower() for unit in units}

    @property
    def numbers(self) -> list[float]:
        """The numbers of the text, or [] if it is not purely numeric."""
        return parse_numbers(_ANNOTATION.sub(" ", self.text)) or []

    def require_numbers(self, *counts: int) -> list[float]:
        """Return `numbers`. Raise if there are none, or if their count is not in `counts`."""
        name = self.label or "it"
        if not (numbers := self.numbers):
            raise DepthsalError(
                f"{name} has the value {' '.join(self.text.split())[:80]!r}, which is not numeric; "
                "write numbers as -0.25"
            )
        if counts and len(numbers) not in counts:
            raise DepthsalError(
                f"{name} is followed by {len(numbers)} numbers; expected "
                f"{' or '.join(map(str, counts))}, with decimal points"
            )
        return numbers


def select_fields(fields: Iterable[Field], keys: Collection[str]) -> list[Field]:
    """Return the `fields` that have one of `keys`."""
    return [field for field in fields if any(key in keys for key in field.keys)]
