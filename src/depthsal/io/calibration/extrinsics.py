"""Reading the transform from the depth camera to the colour camera, from values or a file."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from depthsal.arrays import Float64Array
from depthsal.errors import DepthsalError, UsageError
from depthsal.io.calibration.document import Document, open_calibration_file
from depthsal.io.calibration.fields import Field, select_fields
from depthsal.io.calibration.numbers import parse_numbers
from depthsal.io.sources import read_file_object
from depthsal.ops.registration import validate_extrinsics

ExtrinsicsSource = (
    Sequence[float] | Sequence[Sequence[float]] | np.ndarray | str | Path | BinaryIO | bytes
)

_EXPECTED_FORM = "a 4×4 or 3×4 matrix [R | t], or the three rows of R with t, with decimal points"
_ROTATION_KEYS = ("r", "rotation", "rotationmatrix")
_TRANSLATION_KEYS = ("t", "translation", "translationvector", "tvec")
_UNIT_KEYS = ("unit", "units", "translationunit", "translationunits", "lengthunit", "lengthunits")
_METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_COMMENT_UNIT = re.compile(r"(?<![\d.])(?<!\d )\b(mm|cm|millimet\w+|centimet\w+|inches)\b")
_COLOUR, _DEPTH = r"(?:colou?r|rgb)", r"(?:depth|infra(?:red)?\d?|ir|tof)"
_SOURCE_KEYS = ("from", "source", "sourceframe", "child", "childframe", "childframeid")
_TARGET_KEYS = ("to", "target", "targetframe", "frameid", "parent", "parentframe", "parentframeid")
_OTHER_SENSOR = re.compile(r"(?<![a-z])(imu|gyro|accel|lidar|velo|world|base(?!line))")


def read_rigid_transform(source: ExtrinsicsSource) -> Float64Array:
    """Read `source` with `read_extrinsics`, and return it as a validated (3, 4) matrix [R | t]."""
    values = read_extrinsics(source)
    try:
        return validate_extrinsics(values)
    except UsageError as error:
        if isinstance(source, str | Path):
            raise UsageError(f"{source}: {error}") from error
        raise


def read_extrinsics(source: ExtrinsicsSource) -> np.ndarray:
    """Return the row-major values of [R | t] from `source`: a matrix, its text, or a file."""
    if isinstance(content := read_file_object(source, "extrinsics"), bytes):
        return _read_file(content)
    if not isinstance(source, str | Path):
        return np.asarray(source, object)
    if isinstance(source, str) and (values := parse_numbers(source)):
        return np.array(values)
    if not Path(source).is_file():
        raise UsageError(f"the extrinsics {source} are neither a file nor {_EXPECTED_FORM}")
    return _read_file(Path(source))


def _read_file(source: Path | bytes) -> np.ndarray:
    with open_calibration_file(source, "extrinsics") as document:
        return _extract_transform(document)


def _extract_transform(document: Document) -> np.ndarray:
    """Return the depth-to-colour transform of `document` in metres, as 12 or 16 values."""
    fields = [field for field in document.fields if field.text]
    rotations, translations = (
        select_fields(fields, k) for k in (_ROTATION_KEYS, _TRANSLATION_KEYS)
    )
    matrices = [field for field in fields if len(field.numbers) in (12, 16)]
    if chain := select_fields(matrices, ["tcncnm1"]):
        matrices = chain
    if len(rotations) == len(translations) == 1 and not chain:
        field = translations[0]
        matrix = np.column_stack([_read_rotation(rotations[0]), field.require_numbers(3)])
    elif len(matrices) == 1:
        field = matrices[0]
        matrix = np.reshape(field.numbers, (-1, 4))
    else:
        if len(fields) == 1:
            fields[0].require_numbers()
        raise DepthsalError(f"no single transform was found in it; expected {_EXPECTED_FORM}")
    matrix[:3, 3] *= _read_metres_per_unit(field, document)
    is_inverse = _is_kalibr_chain_inverse(fields) if chain else _is_inverse(field, document)
    if is_inverse:
        rotation, translation = np.hsplit(validate_extrinsics(matrix), [3])
        matrix = np.hstack([rotation.T, -rotation.T @ translation])
    return matrix.ravel()


def _read_rotation(field: Field) -> Float64Array:
    rotation = np.reshape(field.require_numbers(9), (3, 3))
    rows = [row for row in re.split(r"[\n;\]]", field.text) if parse_numbers(row)]
    if field.keys[0] == "rotation" and len(rows) != 3 and not np.array_equal(rotation, rotation.T):
        raise DepthsalError(
            "its rotation is a flat list of nine numbers, which is row-major for Azure Kinect "
            "and column-major for RealSense; write it as three rows, [[...], [...], [...]]"
        )
    return rotation


def _read_metres_per_unit(translation: Field, document: Document) -> float:
    """Return the scale of the unit that `document` states for `translation`, by default 1."""
    unit_fields = [
        field
        for field in select_fields(document.fields, _UNIT_KEYS)
        if translation.parents[: len(field.parents)] == field.parents
        or field.parents[-1:] == (translation.label,)
    ]
    units = translation.units | {field.text.lower() for field in unit_fields if field.text}
    if not units and (match := _COMMENT_UNIT.search(document.comments)):
        raise DepthsalError(
            f"a comment mentions the unit {match[1]}; add `unit: m`, `unit: cm` or `unit: mm`"
        )
    symbols = {
        re.sub(r"^(?:(m)illi|(c)enti)?met(?:re|er)s?$", r"\1\2m", unit) for unit in units
    } or {"m"}
    if len(symbols) > 1 or not symbols <= _METRES_PER_UNIT.keys():
        raise DepthsalError(f"its translation is in {' and '.join(sorted(units))}; use m, cm or mm")
    return _METRES_PER_UNIT[symbols.pop()]


def _is_kalibr_chain_inverse(fields: list[Field]) -> bool:
    """Return whether `cam0` is the colour camera, from which `T_cn_cnm1` transforms to `cam1`."""
    topics = {
        field.parents[-1:]: field.text.lower() for field in select_fields(fields, ["rostopic"])
    }
    first, second = (
        bool(re.search(f"{_COLOUR}(?!d)", topic)) - bool(re.search(rf"\b{_DEPTH}(?![a-z])", topic))
        for topic in (topics.get((name,), "") for name in ("cam0", "cam1"))
    )
    if first == second:
        raise DepthsalError(
            "its `rostopic` values do not identify the colour camera, so the direction of "
            "T_cn_cnm1 is unknown; pass the matrix from the depth camera to the colour camera"
        )
    return first > second


def _is_inverse(transform: Field, document: Document) -> bool:
    """Return whether the labels state that `transform` is from the colour to the depth camera."""
    fields = document.fields
    headings = [field.label for field in fields if not field.text]
    label = " ".join([*headings, *transform.parents, transform.label]).lower()
    label = re.sub(r"(?<![a-z])c2d(?![a-z])", "color_to_depth", label)
    sources, targets = (select_fields(fields, keys) for keys in (_SOURCE_KEYS, _TARGET_KEYS))
    if sources and targets:
        label += f" {sources[0].text} to {targets[0].text}".lower()
    if _OTHER_SENSOR.search(label):
        raise DepthsalError(
            f"its transform ({label.strip()}) is not from the depth camera to the colour camera"
        )
    to, origin = (
        rf"[\W_]*(?:cam(?:era)?|frame|optical|link|_)*[\W_]*{word}[\W_]*(?:\w*_)?"
        for word in ("(?:to|2|->)", "from")
    )
    is_forward = re.search(f"{_DEPTH}{to}{_COLOUR}|{_COLOUR}{origin}{_DEPTH}", label)
    is_inverse = re.search(f"{_COLOUR}{to}{_DEPTH}|{_DEPTH}{origin}{_COLOUR}", label)
    # T_a_b and a_T_b transform from b to a, but not in every tool, and a comment is free text.
    suggests_inverse = re.search(f"(?:t_{_DEPTH}_|{_DEPTH}_?t_?){_COLOUR}", label) or re.search(
        f"{_COLOUR}{to}{_DEPTH}", document.comments.lower()
    )
    if (is_forward and is_inverse) or (suggests_inverse and not (is_forward or is_inverse)):
        raise DepthsalError(
            "its label or comment leaves the direction ambiguous; label the transform "
            "`depth_to_color` or `color_to_depth`"
        )
    return bool(is_inverse)
