"""Readers of the line-based calibration formats: COLMAP, CSV and labelled text."""

import csv
import re

from depthsal.errors import DepthsalError
from depthsal.io.calibration.fields import UNIT_PATTERN, Field
from depthsal.io.calibration.numbers import NUMBER_PATTERN

_COLMAP_LINE = re.compile(r"^\d+[ \t]+([a-z]\w\w+)[ \t]+(\d+)[ \t]+(\d+)[ \t]+(.*)", re.M)
_WORD = r"[^\W\d][\w.]*"
_LABEL = re.compile(
    rf"(?<![\w.])(?!(?:{UNIT_PATTERN}|x|nan|inf)\b(?! *[:=]))"
    rf"({_WORD}(?:[ /-]{_WORD})*(?: *[(\[][^\W\d][^\n)\]]*[)\]])?)[\"']? *[:=]?"
)
_STRING_LINE = re.compile(
    rf"\s*({_WORD}(?: {_WORD})*)\s*[:=]\s*[\"']?({_WORD}(?:[ -]{_WORD})*)[\"']?[\s,;]*"
)
_IGNORED_SYNTAX = re.compile(
    r"^\[[^\W\d][^\n\]]*\]|\b(?:np\.|numpy\.)?array\b|\bdtype=[\w.]+", re.M
)
"""Matches an INI section header, and the words of a NumPy array's representation."""
_DECIMAL_COMMA = re.compile(r"[-+(]?\d+,\d+(?:[eE][-+]?\d+)?[-)]?")
_ACCOUNTING_NEGATIVE = re.compile(rf"^(?:\(({NUMBER_PATTERN})\)|({NUMBER_PATTERN})-)$")


def split_entries(text: str) -> str:
    """Start a new line at each further `label:` or `label=` of a line of `text`."""
    text = re.sub(rf"[,;] *(?={_WORD} *[:=])", "\n", text)
    return re.sub(rf"([:=] *[^\s:=]+) +(?={_WORD} *[:=])", r"\1\n", text)


def read_colmap(text: str) -> list[Field]:
    """Return the fields of COLMAP's `cameras.txt`, or [] if `text` has another format."""
    fields = []
    for model, width, height, parameters in _COLMAP_LINE.findall(text.lower()):
        values = parameters.split()
        if model.startswith(("simple", "radial")):  # these models have one focal length
            values = values[:1] + values
        entries = {"width": width, "height": height, "distortion_model": model}
        entries |= {"intrinsics": " ".join(values[:4]), "d": " ".join(values[4:])}
        fields += [Field(label, value) for label, value in entries.items() if value]
    return fields


def read_csv(text: str) -> list[Field]:
    """Return the fields of a table, or [] if `text` is not one.

    A table has a header with `fx` and `fy`, or rows that start with a label, or only numbers.
    """
    lines = [line.strip(" ") for line in text.splitlines() if line.strip()]
    header_index = next((i for i, line in enumerate(lines) if _is_header(line)), None)
    lines = lines[header_index:]
    if header_index is not None:
        delimiter = next((character for character in ";\t|," if character in lines[0]), " ")
    else:
        delimiter = next((character for character in ";\t|," if character in text), "")
        if not delimiter or re.search(r"[=\[]\s*[-+.\d\[]", text):
            return []
    try:
        rows = [*csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
    except csv.Error as error:
        raise DepthsalError(f"its CSV is damaged ({error})") from error
    rows = [[cell.strip() for cell in row] for row in rows if "".join(row).strip(" -:")]
    cells = [cell for row in rows for cell in row]
    has_decimal_points = any(re.fullmatch(r"-?\d*\.\d+", cell) for cell in cells)
    rows = [[_normalize_cell(cell, has_decimal_points) for cell in row] for row in rows]
    if header_index is None:
        for row in rows if delimiter in ",;" else ():
            if re.search(rf"(^|,){NUMBER_PATTERN},,+[-+.\d]", line := ",".join(row)):
                raise DepthsalError(f"the row {line[:80]!r} has an empty cell between numbers")
        return read_labelled_text("\n".join(map(_format_row, rows)))
    header, *rows = rows
    if any(len(row) != len(header) for row in rows):
        raise DepthsalError("a row's cell count differs from the header's; use decimal points")
    return [Field(*entry) for row in rows for entry in zip(header, row, strict=True) if entry[1]]


def read_labelled_text(text: str) -> list[Field]:
    """Return the fields of `label: value` text, as in KITTI, Middlebury and ROS's INI format.

    The `:` may be `=` or whitespace, and a value continues up to the next label.
    """
    entries = [["", ""]]
    for line in _IGNORED_SYNTAX.sub("", text).splitlines():
        if match := _STRING_LINE.fullmatch(line):
            entries += [[match[1], match[2]], ["", ""]]
            continue
        continuation, *parts = _LABEL.split(line)
        entries[-1][1] += "\n" + continuation
        entries += [[label, value] for label, value in zip(parts[::2], parts[1::2], strict=True)]
    fields = (Field(label, value.strip(" \t\n,;\"'")) for label, value in entries)
    return [field for field in fields if field.label or field.text]


def _is_header(line: str) -> bool:
    has_labels = {"fx", "fy"} <= {*re.findall(r"[a-z]+", line.lower().replace("f_", "f"))}
    return has_labels and not re.search(rf"(?<!\w){NUMBER_PATTERN}", line)


def _normalize_cell(cell: str, has_decimal_points: bool) -> str:
    """Rewrite the decimal comma and the accounting format, (0.2) or 0.2-, of a numeric `cell`."""
    if not has_decimal_points and _DECIMAL_COMMA.fullmatch(cell):
        cell = cell.replace(",", ".")
    return _ACCOUNTING_NEGATIVE.sub(r"-\1\2", cell)


def _format_row(row: list[str]) -> str:
    """Return the cells of `row` as a line of labelled text."""
    first, *cells = [cell for cell in row if cell]
    if first[-1] not in ":=" and _LABEL.fullmatch(first):
        first += ":"
    return " ".join([first, *cells])
