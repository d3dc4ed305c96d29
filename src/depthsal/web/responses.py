"""The API's response: one output of a result in the body, and its metadata in the headers."""

import json
from collections.abc import Sequence

from fastapi import Response
from fastapi.responses import JSONResponse

from depthsal.options import Settings
from depthsal.outputs import OutputType, describe_objects, encode_output, list_ignored_options
from depthsal.predictor import Predictor, Result
from depthsal.scene import Scene
from depthsal.web.form import PredictForm

UNMATCHED_EDITS_HEADER = "Depthsal-Unmatched-Edits"


def handle_predict(predictor: Predictor, form: PredictForm) -> Response:
    """Run `predictor` on the uploads of `form`, and return the requested output."""
    settings, background, edits = form.to_settings(), form.read_background(), form.parse_edits()
    scene = form.read_scene()
    user_mask = form.read_mask(scene)
    result = predictor.predict_scene(scene, **settings.call_options)
    result = form.apply_shorthand(result, user_mask).apply_edits(edits)
    file_name = form.photo.filename or "image"
    return build_response(result, form.output, settings, background, predictor, file_name)


def build_response(
    result: Result,
    output: OutputType,
    settings: Settings,
    background: Scene | None,
    predictor: Predictor,
    file_name: str = "image",
) -> Response:
    """Encode `output` of `result` as `depthsal predict` does, without provenance metadata."""
    notes = list_ignored_options(settings, [output], predictor.info.inputs, result)
    headers = build_headers(result, notes)
    if output is OutputType.OBJECTS:
        return JSONResponse(describe_objects(result), headers=headers)
    content = encode_output(result, output, settings, background=background, file_name=file_name)
    media_type = output.get_media_type(settings.image_format)
    return Response(content, headers=headers, media_type=media_type)


def build_headers(result: Result, extra_notes: Sequence[str] = ()) -> dict[str, str]:
    """Return the response headers of `result`, with `extra_notes` appended to its notes."""
    unmatched = ",".join(map(str, result.unmatched_edits))
    return ({UNMATCHED_EDITS_HEADER: unmatched} if unmatched else {}) | {
        "Depthsal-Found": json.dumps(result.found),
        "Depthsal-Confidence": json.dumps(round(result.confidence, 4)),
        "Depthsal-Doubtful": json.dumps(result.doubtful),
        "Depthsal-Depth-Used": json.dumps(result.depth_used),
        "Depthsal-Notes": json.dumps([*result.notes, *extra_notes]),
    }
