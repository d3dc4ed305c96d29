"""The multipart form of a request, and its conversion to settings and a scene.

On the command line a model, a background or a camera may be a path. No form field is used as one.
"""

import re
from collections.abc import Hashable
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field, create_model

from depthsal.arrays import Mask
from depthsal.errors import DepthsalError, UsageError
from depthsal.io.backgrounds import parse_background_colour, read_background
from depthsal.io.calibration.numbers import parse_numbers
from depthsal.io.masks import read_mask, read_user_mask
from depthsal.io.scene_reader import read_scene
from depthsal.options import OPTIONS, OUTPUT_OPTIONS, READING_OPTIONS, SCRIBBLE_OPTIONS, Settings
from depthsal.outputs import OutputType, apply_edit_options, validate_format
from depthsal.predictor import Result
from depthsal.scene import Intrinsics, Scene
from depthsal.segmentation.edit_list import Edit, parse_edits

FILE_FIELDS = ["photo", "depth", "mask", *SCRIBBLE_OPTIONS, "background_picture"]
REPEATABLE_FIELDS = ("point", "box", "object", "exclude")

_INTRINSICS_FORMAT = "four numbers, FX,FY,CX,CY, optionally with a distortion MODEL,K1,K2,..."
_CALIBRATION_FORMATS = {
    "intrinsics": _INTRINSICS_FORMAT,
    "depth_intrinsics": _INTRINSICS_FORMAT,
    "extrinsics": "the 12 or 16 numbers of [R | t], in row-major order",
}
"""The expected format of each option that accepts a file on the command line but not here."""
_INTRINSICS_WITH_DISTORTION = re.compile(r"(.*?),\s*([A-Za-z][\w -]*),(.*)")

_COMMAND_LINE_FIELDS: dict[str, Any] = {
    name: (spec.type, Field(spec.default, description=spec.help))
    for name, spec in OPTIONS.items()
    if name in (*READING_OPTIONS, *OUTPUT_OPTIONS) and not spec.may_be_file
}


class _BaseForm(BaseModel):
    """The fields whose type or meaning differs from the command-line option of the same name."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    photo: UploadFile = Field(description="An RGB image, or a phone portrait with embedded depth.")
    depth: UploadFile | None = Field(None, description="The image's depth map.")
    mask: UploadFile | None = Field(None, description="A coarse mask to refine.")
    keep: UploadFile | None = Field(None, description="Scribbles on regions to add.")
    remove: UploadFile | None = Field(None, description="Scribbles on regions to remove.")
    edits: str | None = Field(None, description="A JSON array of edits, applied in order, last.")
    output: OutputType = Field(OutputType.MAP, description="`objects` is JSON, `points` PLY.")
    model: str | None = Field(None, description="One of the models that `/health` lists.")
    intrinsics: str | None = Field(None, description="RGB camera: `FX,FY,CX,CY[,MODEL,K1,...]`.")
    depth_intrinsics: str | None = Field(None, description="Depth camera, in the same format.")
    extrinsics: str | None = Field(None, description="Depth-to-RGB [R | t]: 12 values, row-major.")
    background: str | None = Field(None, description="A CSS colour to put behind the cut-out.")
    background_picture: UploadFile | None = Field(None, description="A background image instead.")

    def to_settings(self) -> Settings:
        """Return the validated reading and output options, except for the background."""
        values = {name: getattr(self, name) for name in _COMMAND_LINE_FIELDS}
        values |= {name: self._parse_calibration(name) for name in _CALIBRATION_FORMATS}
        settings = Settings.from_values(values)
        has_background = bool(self.background or self._get_upload("background_picture"))
        validate_format(self.output, settings.image_format, has_background)
        return settings

    def read_scene(self) -> Scene:
        """Decode the `photo` and `depth` uploads as the command line decodes files."""
        upload, options = self._get_upload("depth"), self.to_settings().reading
        return read_scene(
            _read_non_empty(self.photo, "image"),
            _read_non_empty(upload, "depth map") if upload else None,
            depth_name=PurePath(upload.filename or "").stem if upload else "",
            **vars(options),
        )

    def read_mask(self, scene: Scene) -> Mask | None:
        """Decode the `mask` upload, if any, and raise an error unless it fits `scene`."""
        if not (upload := self._get_upload("mask")):
            return None
        content = _read_non_empty(upload, "mask")
        mask = read_mask(content, _read_bytes(self.photo), reject_photos=True)
        read_user_mask(mask, scene.rgb.shape[:2])
        return mask

    def read_background(self) -> Scene | None:
        """Return the cut-out's background colour or image as a scene, or None without either."""
        upload = self._get_upload("background_picture")
        if not (upload or self.background):
            return None
        if self.output is not OutputType.CUTOUT or (upload and self.background):
            raise UsageError("pass either background or background_picture, with output=cutout")
        if upload:
            try:
                return read_background(_read_non_empty(upload, "image"))
            except DepthsalError as error:
                raise DepthsalError(f"background_picture: {error}") from error
        try:
            return parse_background_colour(self.background or "")
        except UsageError:
            raise UsageError("background must be an opaque colour: white, #00b140, ...") from None

    def parse_edits(self) -> list[Edit]:
        """Return the validated list in the `edits` field."""
        return parse_edits(self.edits) if self.edits else []

    def apply_shorthand(self, result: Result, user_mask: Mask | None) -> Result:
        """Apply `user_mask`, the prompt fields and the scribble uploads to `result`."""
        scribbles: dict[str, Any] = {
            name: _read_non_empty(upload, f"scribbles to {name}")
            for name in SCRIBBLE_OPTIONS
            if (upload := self._get_upload(name))
        }
        masked = result if user_mask is None else result.select(mask=user_mask)
        return apply_edit_options(masked, replace(self.to_settings(), **scribbles))

    @property
    def scene_key(self) -> Hashable:
        """The cache key of `read_scene`, for fixed files."""
        return tuple(getattr(self, name) for name in READING_OPTIONS)

    @property
    def shorthand_key(self) -> Hashable:
        """The cache key of `apply_shorthand`, for a fixed prediction and user mask."""
        settings = self.to_settings()
        prompts = repr((settings.point, settings.box, settings.object, settings.exclude))
        uploads = map(self._get_upload, SCRIBBLE_OPTIONS)
        scribbles = [upload and _read_bytes(upload) for upload in uploads]
        return *settings.call_options.values(), prompts, *scribbles

    def _get_upload(self, name: str) -> UploadFile | None:
        """Return the file field `name`. Browsers send an unset one without a name or content."""
        upload = getattr(self, name)
        return upload if upload and (upload.filename or upload.size) else None

    def _parse_calibration(self, name: str) -> list[float] | Intrinsics | None:
        if not (text := getattr(self, name)):
            return None
        match = name != "extrinsics" and _INTRINSICS_WITH_DISTORTION.fullmatch(text)
        values = parse_numbers(match[1] if match else text)
        if values and not match:
            return values
        if values and match and len(values) == 4 and (distortion := parse_numbers(match[3])):
            fx, fy, cx, cy = values
            return Intrinsics(fx, fy, cx, cy, tuple(distortion), match[2])
        raise UsageError(f"{name} must be {_CALIBRATION_FORMATS[name]}")


if TYPE_CHECKING:
    PredictForm = _BaseForm
    PageForm = _BaseForm
else:
    PredictForm = create_model(
        "PredictForm",
        __base__=_BaseForm,
        __doc__="An image, and the options of `depthsal predict`.",
        **_COMMAND_LINE_FIELDS,
    )
    PageForm = create_model("PageForm", __base__=PredictForm, photo=(UploadFile | None, None))


def _read_non_empty(upload: UploadFile, description: str) -> bytes:
    if content := _read_bytes(upload):
        return content
    raise DepthsalError(f"the {description}: the file is empty")


def _read_bytes(upload: UploadFile) -> bytes:
    upload.file.seek(0)
    return upload.file.read()
