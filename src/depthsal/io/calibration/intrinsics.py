"""Reading camera intrinsics from four numbers, or from the files that SDKs and datasets write."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from depthsal.errors import DepthsalError, UsageError
from depthsal.io.calibration.camera_fields import CameraFields
from depthsal.io.calibration.camera_info import Calibration, create_intrinsics
from depthsal.io.calibration.document import open_calibration_file
from depthsal.io.calibration.numbers import parse_numbers
from depthsal.io.sources import read_file_object
from depthsal.scene import Intrinsics

IntrinsicsSource = (
    Intrinsics | Calibration | Sequence[float] | np.ndarray | str | Path | BinaryIO | bytes
)


def read_intrinsics(
    source: IntrinsicsSource, size: Sequence[int] | None = None, rectified: bool | None = None
) -> Intrinsics:
    """Read `source`: four numbers, a camera matrix, the text "FX,FY,CX,CY", or a file.

    `Calibration.fit_to_image` adapts the result to `size`, (width, height), and `rectified`.
    """
    if isinstance(source, Calibration):
        return source.fit_to_image(size, rectified)
    if isinstance(content := read_file_object(source, "intrinsics"), bytes):
        return _read_file(content, size, rectified)
    if isinstance(source, Path) or (isinstance(source, str) and parse_numbers(source) is None):
        return _read_file(Path(source), size, rectified)
    try:
        if isinstance(source, Intrinsics):
            return Calibration(source).fit_to_image(size, rectified)
        values = np.asarray(parse_numbers(source) if isinstance(source, str) else source, float)
        return Calibration(create_intrinsics(values.ravel().tolist())).fit_to_image(size, rectified)
    except (DepthsalError, TypeError, ValueError) as error:
        cause = error if isinstance(error, DepthsalError) else "pass (fx, fy, cx, cy) as numbers"
        raise UsageError(f"the intrinsics {source!s} are invalid: {cause}") from error


def _read_file(
    source: Path | bytes, size: Sequence[int] | None, rectified: bool | None
) -> Intrinsics:
    if isinstance(source, Path) and not source.is_file():
        raise UsageError(f"the intrinsics {source} are neither a file nor FX,FY,CX,CY")
    with open_calibration_file(source, "intrinsics") as document:
        return CameraFields(document.fields).to_calibration().fit_to_image(size, rectified)
