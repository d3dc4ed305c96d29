"""Responses to the web page, computed from the prediction that is cached for its session.

The page identifies its files in a header, and uploads them only after a cache miss (status 410).
"""

import base64
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from fastapi import HTTPException, Response
from fastapi.responses import JSONResponse
from PIL import Image

from depthsal.errors import DepthsalError, convert_input_errors
from depthsal.io.writing.encoders import encode_image
from depthsal.ops.resize import fit_size, resize_bicubic
from depthsal.ops.transparency import flatten_alpha
from depthsal.predictor import Predictor, Result
from depthsal.render.preview import draw_preview
from depthsal.segmentation.edit_list import Clear
from depthsal.segmentation.layers import PREVIEW_SIZE
from depthsal.web.cache import CacheEntry, EditHistory, PredictionCache
from depthsal.web.form import PredictForm
from depthsal.web.responses import build_headers, build_response

View = Literal["with_depth", "without_depth"]

_BACKGROUND_TINT = "#14104a"
_CONTOUR_COLOUR = "#00ff8c"


class UploadError(DepthsalError):
    """The uploaded file of `modality` ("photo", "depth" or "mask") is invalid."""

    def __init__(self, modality: str, cause: DepthsalError) -> None:
        super().__init__(str(cause))
        self.modality = modality


@dataclass(frozen=True)
class Session:
    """One open page. The page generates `files_id` for its image, depth map and mask together."""

    cache: PredictionCache
    session_id: str
    files_id: str

    def describe_scene(self, predictor: Predictor, form: PredictForm) -> Response:
        """Return the decoded image's size, and thumbnails of it and its depth as data URLs."""
        prediction = self._get_entry(predictor, form).prediction
        scene = prediction.scene
        shape = fit_size(scene.rgb.shape, PREVIEW_SIZE)
        thumbnail = Image.fromarray(resize_bicubic(flatten_alpha(scene.rgb, scene.alpha), shape))
        thumbnail.info["icc_profile"] = scene.icc_profile
        height, width = scene.rgb.shape[:2]
        body = {
            "photo": _to_data_url(thumbnail),
            "depth": scene.depth and _to_data_url(draw_preview(None, scene.depth)),
            "depth_used": prediction.depth_used,
        }
        return JSONResponse(body | {"width": width, "height": height})

    def render_result(self, view: View, predictor: Predictor, form: PredictForm) -> Response:
        """Respond to `form` as the API does, except that `crop` is ignored for an empty mask."""
        settings, background = form.to_settings(), form.read_background()
        result = self._get_result(view, predictor, form)
        if not result.found:
            settings = replace(settings, crop=False)
        return build_response(result, form.output, settings, background, predictor)

    def render_preview(self, predictor: Predictor, form: PredictForm) -> Response:
        """Return a small RGBA overlay that outlines the matte and darkens the background.

        It shows the effect of a prompt or a scribble sooner than a full-resolution result.
        """
        result = self._get_result("with_depth", predictor, form)
        if not form.edits:  # The editor has just opened, so spare its first edit the instance head.
            result.apply_edits([Clear()])
        matte = result.preview_matte()
        overlay = Image.new("RGBA", matte.shape[::-1], _BACKGROUND_TINT)
        overlay.putalpha(Image.fromarray(matte).point(lambda alpha: (255 - alpha) * 3 // 5))
        mask = matte > 127
        contour = np.zeros_like(mask)
        contour[1:-1] = mask[2:] != mask[:-2]
        contour[:, 1:-1] |= mask[:, 2:] != mask[:, :-2]
        overlay.paste(_CONTOUR_COLOUR, mask=Image.fromarray(contour))
        content = encode_image(overlay, "png")
        return Response(content, headers=build_headers(result), media_type="image/png")

    def _get_result(self, view: View, predictor: Predictor, form: PredictForm) -> Result:
        settings, edits = form.to_settings(), form.parse_edits()
        entry = self._get_entry(predictor, form)
        prediction = entry.prediction
        if view == "without_depth":
            rgb_scene = replace(prediction.scene, depth=None)
            prediction = entry.get_value("rgb", None, lambda: predictor.predict_scene(rgb_scene))

        def apply_shorthand() -> Result:
            result = predictor.with_options(prediction, **settings.call_options)
            return form.apply_shorthand(result, entry.user_mask)

        key = form.shorthand_key
        return entry.get_value(view, key, lambda: EditHistory(apply_shorthand())).get_result(edits)

    def _get_entry(self, predictor: Predictor, form: PredictForm) -> CacheEntry:
        key = (predictor, self.files_id, form.scene_key)

        def create_entry() -> CacheEntry:
            if form.photo is None:
                raise HTTPException(410, "the files are not cached; upload them again")
            with convert_input_errors(lambda e: UploadError(_find_invalid_modality(form), e)):
                scene = form.read_scene()
            try:
                user_mask = form.read_mask(scene)
            except DepthsalError as error:
                raise UploadError("mask", error) from error
            return CacheEntry(key, predictor.predict_scene(scene), user_mask)

        return self.cache.get_or_create(self.session_id, key, create_entry)


def _find_invalid_modality(form: PredictForm) -> str:
    """Return "depth" if the unreadable `form` is readable without its depth file, else "photo"."""
    if form.depth:
        with suppress(DepthsalError):
            form.model_copy(update={"depth": None, "no_depth": True}).read_scene()
            return "depth"
    return "photo"


def _to_data_url(image: Image.Image) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(encode_image(image, 'jpg')).decode()}"
