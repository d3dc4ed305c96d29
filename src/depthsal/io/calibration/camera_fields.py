"""The labels under which each tool stores a camera, and their conversion to a `Calibration`."""

import re
from collections.abc import Collection
from dataclasses import replace

from depthsal.errors import DepthsalError
from depthsal.io.calibration.camera_info import (
    INTRINSICS_FORM,
    Calibration,
    create_intrinsics,
    validate_skew,
)
from depthsal.io.calibration.fields import Field, select_fields
from depthsal.scene import LENS_MODELS, normalize_lens_name, resolve_lens_model

_PINHOLE_KEYS = (("fx", "flx"), ("fy", "fly"), ("cx", "ppx", "xoffset"), ("cy", "ppy", "yoffset"))
_WIDTH_KEYS = ("width", "imagewidth", "imgwidth", "w", "resolutionx", "cols")
_HEIGHT_KEYS = ("height", "imageheight", "imgheight", "h", "resolutiony", "rows")
_SIZE_KEYS = ("resolution", "imagesize", "imgsize", "size")
_MATRIX_KEYS = ("k", "camk", "cameramatrix", "intrinsicmatrix", "intrinsics", "intrinsic", "cam0")
"""Keys of the camera matrix. Middlebury's `cam0` is the left camera, the view of its `disp0`."""
_PROJECTION_KEYS = ("p", "projectionmatrix", "projection")
_DISTORTION_KEY = re.compile(r"d|coeffs|dist(ortion)?(s|coef\w*|param\w*|matrix|vector)?")
_RADIAL_KEYS = ("radial", "radialdistortion")
_TANGENTIAL_KEYS = ("tangential", "tangentialdistortion")
_OPENCV_TERMS = "k1 k2 p1 p2 k3 k4 k5 k6 s1 s2 s3 s4 taux tauy"
_LENS_KEYS = ("distortionmodel", "distortiontype", "distortion", "distorsion", "lensmodel")
_MODEL_KEYS = ("cameramodel", "modeltype", "model", "type")
"""Keys whose value may be a product name, and so counts only if it is a known lens model."""
_OTHER_MODELS = re.compile(r"omni|mei$|ds$|doublesphere|e?ucm|fov|ftheta|equirect|scaram|fisheye")
_LENS_LABEL = re.compile(r"dist(?!ance)|radial|tangential|coef|^(kc|xi|[kpd][0-6])$")
"""Matches the key of a value that describes the lens, and so must not be ignored."""
_STATISTIC_LABEL = re.compile(r"err|std|deviation|uncertaint|^num|^fix|^estimate")


class CameraFields:
    """Converts `fields` to one camera, and rejects lens parameters that remain unused."""

    def __init__(self, fields: list[Field]) -> None:
        self._roi_fields = [field for field in fields if "roi" in field.parents]
        self._fields = [field for field in fields if field.text and "roi" not in field.parents]
        self._headings = [field.label for field in fields if not field.text]
        self._used: set[Field] = set()

    def to_calibration(self) -> Calibration:
        model, size = self._read_lens_model(), self._read_size()
        distortion = self._read_distortion(model)
        binning_x, binning_y = (self._read_scalar([f"binning{axis}"]) for axis in "xy")
        projection = self._read_vector(_PROJECTION_KEYS, skip_strings=True)
        camera = create_intrinsics(self._read_pinhole(), distortion, model)
        validate_skew(camera, self._read_scalar(["skew"]))
        self._reject_unused_lens_fields()
        roi = {field.keys[0]: field for field in self._roi_fields}
        left, top, width, height = (
            roi[key].require_numbers(1)[0] if key in roi else 0
            for key in ("xoffset", "yoffset", "width", "height")
        )
        return Calibration(
            camera,
            size,
            create_intrinsics(projection) if len(projection) == 12 and any(projection) else None,
            (left, top, width, height),
            (binning_x, binning_y),
            "dorectify" in roi and _is_true(roi["dorectify"]),
        )

    def _read_vector(
        self, keys: Collection[str], *counts: int, skip_strings: bool = False
    ) -> tuple[float, ...]:
        """Return the numbers that all fields with `keys` agree on, or () if there is no field."""
        fields = select_fields(self._fields, keys)
        fields = [field for field in fields if not (skip_strings and field.text[0].isalpha())]
        self._used.update(fields)
        vectors = {tuple(field.require_numbers(*counts)) for field in fields}
        if len(vectors) > 1:
            raise DepthsalError(
                f"it describes several cameras, with different values of {fields[0].label}; "
                f"pass the one that took the image, as {INTRINSICS_FORM}"
            )
        return next(iter(vectors), ())

    def _read_scalar(self, keys: Collection[str]) -> float:
        return next(iter(self._read_vector(keys, 1)), 0)

    def _read_size(self) -> tuple[float, float] | None:
        widths, heights = (select_fields(self._fields, k) for k in (_WIDTH_KEYS, _HEIGHT_KEYS))
        sizes = select_fields(self._fields, _SIZE_KEYS)
        self._used.update(widths, heights, sizes)
        # Prefer the image's keys to those of a calibration board, such as "board width".
        vectors = [
            [
                number
                for fields, keys in ((widths, _WIDTH_KEYS), (heights, _HEIGHT_KEYS))
                for field in sorted(fields, key=lambda field: field.keys[0] not in keys)[:1]
                for number in field.numbers
            ]
        ]
        for field in sizes:
            numbers = replace(field, text=re.sub(r"(?<=\d) ?[xX×]", " ", field.text)).numbers
            is_matlab = field.label == "ImageSize" and select_fields(self._fields, _RADIAL_KEYS)
            vectors.append(numbers[::-1] if is_matlab else numbers)  # MATLAB's is [rows, columns]
        return next(((v[0], v[1]) for v in vectors if len(v) == 2 and min(v) > 0), None)

    def _read_pinhole(self) -> tuple[float, ...]:
        parameters = {keys[0]: self._read_vector(keys, 1) for keys in _PINHOLE_KEYS}
        values = sum(parameters.values(), ())
        if len(values) != 4 and not (values := self._read_vector(_MATRIX_KEYS, skip_strings=True)):
            if any(parameters.values()):
                missing = " or ".join(name for name, vector in parameters.items() if not vector)
                raise DepthsalError(f"it has no value for {missing}; or pass FX,FY,CX,CY")
            values = self._read_unlabelled_camera()
        for field in select_fields(self._used, [key for keys in _PINHOLE_KEYS for key in keys]):
            if units := {unit for unit in field.units if not unit.startswith("p")}:
                raise DepthsalError(f"{field.label} is in {min(units)}; convert it to pixels")
        return values

    def _read_unlabelled_camera(self) -> tuple[float, ...]:
        """Return the only matrix without a known label, such as KITTI's `P2`, or four numbers."""
        fields = [field for field in self._fields if field not in self._used]
        fields = fields or select_fields(self._fields, _PROJECTION_KEYS)
        vectors = [field for field in fields if len(field.numbers) > 3]
        if len(vectors) != 1:
            if len(fields) == 1:
                fields[0].require_numbers()
            raise DepthsalError(f"no single camera was found in it; expected {INTRINSICS_FORM}")
        self._used.update(vectors)
        return tuple(vectors[0].numbers)

    def _read_distortion(self, model: str) -> tuple[float, ...]:
        keys = [k for field in self._fields for k in field.keys if _DISTORTION_KEY.fullmatch(k)]
        radial = self._read_vector(_RADIAL_KEYS, 1, 2, 3, 4, 6)
        tangential = self._read_vector(_TANGENTIAL_KEYS, 2)
        if radial or tangential:
            if model == "fisheye" and not any(tangential):
                return radial
            return *(*radial, 0, 0)[:2], *(tangential or (0, 0)), *radial[2:]
        coefficients = self._read_vector(keys, skip_strings=True)
        if len(coefficients) == 4 and any(coefficients) and not model:
            raise DepthsalError(
                "its four distortion coefficients fit both the fisheye and the Brown-Conrady "
                "model; add `distortion_model: fisheye` or `distortion_model: brown-conrady`"
            )
        # A stereo pair's matrices are also called K1 and P1.
        scalars = CameraFields([field for field in self._fields if len(field.numbers) < 9])
        names = "k1 k2 k3 k4" if model == "fisheye" else _OPENCV_TERMS
        terms = tuple(scalars._read_scalar([name]) for name in names.split())
        if not coefficients or not any(terms) or terms[: len(coefficients)] == coefficients:
            self._used |= scalars._used
        return coefficients or terms

    def _read_lens_model(self) -> str:
        """Return the lens model that the fields name, or "". An unsupported one raises."""

        def list_names(keys: Collection[str]) -> list[str]:
            texts = (field.text for field in select_fields(self._fields, keys))
            return [text.rpartition(".")[2] for text in texts if text[0].isalpha()]

        names = list_names(_LENS_KEYS) + [
            name
            for name in list_names(_MODEL_KEYS)
            if normalize_lens_name(name) in LENS_MODELS
            or _OTHER_MODELS.search(normalize_lens_name(name))
        ]
        names += ["fisheye" for f in self._fields if "fisheye" in f.keys[0] and _is_true(f)]
        models = {*map(resolve_lens_model, names)} - {"pinhole"}
        if "fisheye" in models and len(models) > 1:
            raise DepthsalError(f"it names different lens models: {', '.join(sorted(models))}")
        return min(models, default="")

    def _reject_unused_lens_fields(self) -> None:
        for heading in self._headings:
            if re.match(r"(k[1-6]|p[12]) ", heading):
                raise DepthsalError(f"its lens parameter {heading!r} has no numeric value")
        for field in self._fields:
            key, parent = field.keys[0], "".join(field.parents[-1:]).lower()
            is_lens = _LENS_LABEL.search(key) or parent.startswith("distortion")
            if field in self._used or not is_lens or _STATISTIC_LABEL.search(key):
                continue
            numbers = field.numbers or (None if re.search(r"\d", field.text) else [])
            is_matrix = re.fullmatch(r"[kp]\d", key) and len(field.numbers) >= 9
            if not is_matrix and (numbers is None or any(numbers)):
                raise DepthsalError(
                    f"its lens parameter {field.label} is not supported; write the coefficients "
                    "as `distortion_coefficients: [k1, k2, p1, p2, k3]`"
                )


def _is_true(field: Field) -> bool:
    return field.text.lower() in ("true", "yes", "1")
