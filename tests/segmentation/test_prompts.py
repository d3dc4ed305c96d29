"""Selection by points, boxes and indices.

The stub model finds two red objects salient, detects a blue one, and detects a dot only in a crop.
"""

import numpy as np
import pytest
from ray_casting import COLUMNS, SHAPE
from result_builders import (
    GREEN,
    RED,
    StubModel,
    compute_iou,
    draw_disc,
    make_scene,
    wrap_prediction,
)

from depthsal import DepthsalError, Predictor, UsageError
from depthsal.ops.resize import resize, resize_nearest

LEFT, MIDDLE = draw_disc(SHAPE, 0.2, -0.27) > 0.5, draw_disc(SHAPE, 0.15) > 0.5
MIDDLE &= ~LEFT
BLUE = draw_disc(SHAPE, 0.08, 0.35) > 0.5
DOT = np.roll(draw_disc(SHAPE, 0.06, 0.35) > 0.5, 80, axis=0)
COLOURS = [RED, (200, 90, 30), (30, 30, 220), (250, 250, 250)]
IMAGE = np.select([mask[..., None] for mask in (LEFT, MIDDLE, BLUE, DOT)], COLOURS, GREEN)
DEPTH = np.select([LEFT, MIDDLE, BLUE, DOT], [800, 1200, 1500, 1700], 3000)


def segment_by_colour(scene):
    labels = np.select([(scene.rgb == colour).all(2) for colour in COLOURS], [1, 2, 3, 4])
    labels[labels == 4] *= (labels == 4).mean() > 0.02
    salient = np.isin(labels, [1, 2]).astype(np.float32)
    return resize(salient, (128, 128)), resize_nearest(labels, (128, 128))


def predict_result(image=IMAGE, refine=False):
    model, refiner = StubModel(segment_by_colour), Predictor("fast").refiner if refine else None
    return wrap_prediction(model.predict(make_scene(image, DEPTH)), model=model, refiner=refiner)


def get_box(mask, margin=0):
    rows, columns = np.nonzero(mask)
    return (
        columns.min() - margin,
        rows.min() - margin,
        columns.max() + 1 + margin,
        rows.max() + 1 + margin,
    )


@pytest.fixture(scope="module")
def automatic():
    return predict_result()


def test_automatic_segmentation_finds_salient_objects(automatic):
    assert sorted(o.distance for o in automatic.objects) == [800, 1200]


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ({"point": (160, 120)}, MIDDLE),
        ({"box": get_box(MIDDLE, 4)}, MIDDLE),
        ({"point": "272, 125"}, BLUE),
        ({"box": get_box(BLUE)}, BLUE),
        ({"point": (272, 200)}, DOT),
        ({"box": get_box(DOT)}, DOT),
        ({"exclude": (70, 120)}, MIDDLE),
    ],
    ids=[
        "point",
        "box",
        "point on non-salient object",
        "box around non-salient object",
        "point on object found in crop",
        "box around object found in crop",
        "exclude",
    ],
)
def test_select_restricts_every_output_to_prompted_object(prompt, expected, refine):
    result = predict_result(refine=refine).select(**prompt)
    (obj,) = result.objects
    assert obj.distance == DEPTH[expected][0]
    assert obj.box == pytest.approx(get_box(expected), abs=3)
    opaque = np.asarray(result.cutout())[..., 3] > 127
    for mask in (result.mask, result.saliency > 0.5, result.labels == 1, obj.mask, opaque):
        assert compute_iou(mask, expected) > 0.9
    other_object = LEFT & (COLUMNS < 118)
    assert not result.matte[other_object].any()
    assert not result.saliency[other_object].any()


def test_select_index_follows_object_order(automatic):
    for index, obj in enumerate(automatic.objects):
        (selected,) = automatic.select(index=index).objects
        assert compute_iou(selected.mask, obj.mask) > 0.98


def test_select_merges_prompts_without_duplicates(automatic):
    result = automatic.select(point=[(160, 120), (272, 120), (270, 122)], box=get_box(MIDDLE))
    assert sorted(o.distance for o in result.objects) == [1200, 1500]
    assert compute_iou(result.mask, MIDDLE | BLUE) > 0.9


def test_select_point_on_background_adds_note(automatic):
    assert not automatic.select(point=(300, 10)).found
    result = automatic.select(point=[(300, 10), (70, 120)])
    assert (len(result.objects), result.notes) == (
        1,
        ("No object was found for the point 300,10.",),
    )


def test_select_applies_exclude_after_boxes(automatic):
    boxes = [get_box(mask) for mask in (LEFT, BLUE, DOT)]
    assert sorted(o.distance for o in automatic.select(box=boxes).objects) == [800, 1500, 1700]
    result = automatic.select(box=boxes, exclude=[(272, 120), (300, 10)])
    assert compute_iou(result.mask, LEFT | DOT) > 0.9
    assert result.notes == ("There is no object to exclude at the point 300,10.",)


def test_select_loose_box_omits_overlapping_neighbour():
    small = (draw_disc(SHAPE, 0.1, 0.18) > 0.5) & ~MIDDLE
    rgb = np.select([MIDDLE[..., None], small[..., None]], COLOURS[:2], GREEN)
    result = predict_result(rgb).select(box=get_box(MIDDLE, 14))
    assert result.mask[MIDDLE].mean() > 0.95
    assert not result.mask[small & (COLUMNS > 202)].any()


def test_select_clips_box_to_image(automatic):
    assert compute_iou(automatic.select(box=(-50, 60, 124.5, 180)).mask, LEFT) > 0.9


@pytest.mark.parametrize(
    ("prompt", "error", "message"),
    [
        ({"point": (320, 5)}, DepthsalError, "the point 320,5 is outside the 320×240 image"),
        ({"point": (5, -0.5)}, DepthsalError, "outside"),
        ({"point": (0.4, 0.6)}, UsageError, "normalized values"),
        ({"point": (1, 2, 3)}, UsageError, "x and y"),
        ({"point": (float("nan"), 2)}, UsageError, "x and y"),
        ({"exclude": (320, 5)}, DepthsalError, "outside"),
        ({"exclude": (1, 2, 3)}, UsageError, "exclude= must be x and y"),
        ({"point": 5}, UsageError, "x and y"),
        ({"box": (50, 50, 50, 80)}, UsageError, "is empty"),
        ({"box": (100, 100, 40, 40)}, UsageError, "not a width and a height"),
        ({"box": (400, 0, 500, 50)}, DepthsalError, "outside"),
        ({"index": 2}, DepthsalError, "the last is index=1"),
        ({"index": -1}, UsageError, ">= 0"),
        ({"index": 0.5}, UsageError, ">= 0"),
        ({}, UsageError, "requires point"),
    ],
)
def test_select_rejects_invalid_prompt(automatic, prompt, error, message):
    with pytest.raises(DepthsalError, match=message) as raised:
        automatic.select(**prompt)
    assert raised.type is error
