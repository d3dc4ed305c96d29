"""The `edits` field: order, cache, validation, and properties of random sequences."""

import io
import json

import numpy as np
import pytest
from fastapi.testclient import TestClient
from file_builders import encode_image
from PIL import Image

from depthsal import Predictor, predictor
from depthsal.ops.filters import dilate_square
from depthsal.web.app import create_app
from depthsal.web.limits import Limits

HEADER = "Depthsal-Unmatched-Edits"
PAGE = "/page/result/with_depth"
BOXES = [(12, 12, 52, 56), (76, 12, 116, 56), (12, 72, 52, 116), (76, 72, 116, 116)]
"""The toy model finds the first three salient, and only its instance head detects the last."""
COLOURS = [(220, 30, 30), (200, 30, 130), (150, 20, 20), (240, 240, 0)]
CENTRES = [((left + right) // 2, (top + bottom) // 2) for left, top, right, bottom in BOXES]
OBJECTS = [np.s_[top:bottom, left:right] for left, top, right, bottom in BOXES]
IMAGE = np.full((128, 128, 3), (30, 120, 160), np.uint8)
for roi, colour in zip(OBJECTS, COLOURS, strict=True):
    IMAGE[roi] = colour
CLEAR = {"action": "clear"}


def make_edit(action, index):
    x, y = CENTRES[index]
    if action in ("keep", "remove"):
        return {"action": action, "stroke": [[x - 8, y], [x + 8, y + 3]], "radius": 2}
    return {"action": action, "point": [x, y]}


def decode_image(response):
    assert response.status_code == 200, response.text
    return np.asarray(Image.open(io.BytesIO(response.content)))


def list_selected(response):
    matte = decode_image(response)
    return [index for index, roi in enumerate(OBJECTS) if matte[roi].mean() > 127]


@pytest.fixture
def post(toy_model, identity_refiner):
    app = create_app({"toy": Predictor(toy_model, refiner=identity_refiner)}, Limits(1, 1, 3))

    def send_request(edits, path=PAGE, **fields):
        text = edits if isinstance(edits, str) else json.dumps(edits)
        return client.post(
            path,
            files={"photo": encode_image(IMAGE)},
            data={"output": "matte", "edits": text} | fields,
            headers={"Depthsal-Visit": "a", "Depthsal-Files": "a"},
        )

    with TestClient(app) as client:
        yield send_request


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([("add", 3)], [0, 1, 2, 3]),
        ([("add", 3), ("exclude", 3), ("add", 3)], [0, 1, 2, 3]),
        ([("keep", 3), ("exclude", 3)], [0, 1, 2]),
        ([("remove", 0), ("keep", 0)], [0, 1, 2]),
        ([("keep", 3), ("remove", 3)], [0, 1, 2]),
        ([("remove", 1), ("add", 1)], [0, 1, 2]),
        ([("exclude", 1), ("keep", 1)], [0, 1, 2]),
    ],
    ids=str,
)
def test_later_edit_wins(post, steps, expected):
    response = post([make_edit(*step) for step in steps])
    assert (list_selected(response), response.headers.get(HEADER)) == (expected, None)


def test_edits_follow_shorthand_fields_and_report_own_indices(post):
    edits = [make_edit("exclude", 1), make_edit("add", 2), make_edit("keep", 0)]
    for path in (PAGE, "/v1/predict"):
        response = post(edits, path, point="32,34")
        assert (list_selected(response), response.headers[HEADER]) == ([0, 2], "0,2")


def test_header_lists_edits_without_effect(post):
    outside = {"action": "remove", "stroke": [[-50, -50]], "radius": 3}
    background = {"action": "add", "point": [64, 64]}
    edits = [make_edit("add", 0), outside, background, CLEAR, CLEAR]
    assert post(edits, "/page/preview").headers[HEADER] == "0,1,2,4"
    assert post(edits[:2], "/page/preview").headers[HEADER] == "0,1"


def test_append_undo_and_redo_apply_at_most_one_edit(post, monkeypatch):
    calls, apply_edit = [], predictor.apply_edit
    monkeypatch.setattr(predictor, "apply_edit", lambda *a: calls.append(1) or apply_edit(*a))
    edits = [make_edit("exclude", 0), make_edit("keep", 3), make_edit("add", 0)]
    counts = []
    for length in (1, 2, 3, 2, 1, 0, 1, 2, 3):
        post(edits[:length], "/page/preview").raise_for_status()
        counts.append(len(calls))
    assert counts == [1, 2, 3, 3, 3, 3, 3, 3, 3]


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ("[", "edits is invalid: Invalid JSON"),
        (CLEAR, "expected a list"),
        ([CLEAR] * 501, "up to 500 edits"),
        ([CLEAR, {"action": "erase"}], 'edit 1 requires an "action" of clear, add,'),
        ([{"point": [1, 2]}], 'edit 0 requires an "action"'),
        ([3], 'edit 0 requires an "action"'),
        ([{"action": "add"}], "edit 0: add requires either point or box"),
        ([{"action": "add", "box": [9, 9, 5, 20]}], "not be empty"),
        ([{"action": "add", "point": [500, 1]}], "outside the 128×128 image"),
        ([{"action": "add", "point": [1]}], 'edit 0: add requires "point" to be [x, y]'),
        ([{"action": "add", "point": [0.5, 0.4]}], "[x, y] in pixels"),
        ([{"action": "add", "box": [0, 0, 0.5, 1]}], "bottom] in pixels"),
        ([{"action": "add", "points": [1, 2]}], 'edit 0: add has no key "points"'),
        ([{"action": "exclude", "point": [float("nan"), 1]}], 'exclude requires "point"'),
        ([{"action": "keep", "stroke": [], "radius": 1}], '"stroke" to be a list of 1 to'),
        ([{"action": "keep", "stroke": [1, 2], "radius": 1}], "points [x, y]"),
        ([{"action": "keep", "stroke": [[0.2, 0.3]], "radius": 1}], "[x, y] in pixels"),
        ([{"action": "keep", "stroke": [[1, 1]], "radius": 0}], '"radius" to be above 0'),
        ([{"action": "keep", "image": "a.png"}], "edit 0: "),
    ],
)
def test_invalid_edits_are_rejected(post, edits, message):
    response = post(edits, "/v1/predict")
    assert (response.status_code, message in response.json()["detail"]) == (422, True)


@pytest.mark.parametrize("seed", range(4))
def test_random_sequence_keeps_last_edit_and_other_objects_and_undoes_exactly(post, seed):
    rng, edits, responses = np.random.default_rng(seed), [], [post([])]
    for _ in range(10):
        action = rng.choice(["add", "exclude", "keep", "remove", "clear"], p=[*[0.24] * 4, 0.04])
        index = rng.integers(len(OBJECTS))
        left, top, right, bottom = BOXES[index]
        points = rng.integers((left + 5, top + 5), (right - 5, bottom - 5), (3, 2)).tolist()
        if action in ("keep", "remove"):
            edit = {"stroke": points, "radius": rng.uniform(0.5, 3)}
        else:
            points, edit = points[:1], {} if action == "clear" else {"point": points[0]}
        edits.append({"action": action, **edit})
        responses.append(post(edits))
        before, after = map(decode_image, responses[-2:])
        assert all((after[y, x] > 127) == (action in ("add", "keep")) for x, y in points), edits
        touched = np.full(after.shape, action == "clear")
        touched[OBJECTS[index]] = True
        untouched = ~dilate_square(touched, 10)
        assert np.array_equal(after[untouched], before[untouched]), edits
        mask = decode_image(post(edits, output="labels")) > 0
        assert np.array_equal(mask, after > 127), edits
    assert post(edits, "/v1/predict").content == responses[-1].content
    for length in reversed(range(len(edits))):
        assert post(edits[:length]).content == responses[length].content
