"""An edit changes only its own object, and holds in every output."""

from dataclasses import replace

import numpy as np
import pytest
from result_builders import (
    GREEN,
    RED,
    StubModel,
    compute_iou,
    make_head_outputs,
    make_prediction,
    make_result,
    make_scene,
    wrap_prediction,
)

from depthsal.ops.filters import dilate_square

SHAPE = (120, 160)


def make_box(left, top, right, bottom):
    mask = np.zeros(SHAPE, bool)
    mask[top:bottom, left:right] = True
    return mask


LEFT, RIGHT, SHOE = make_box(20, 20, 70, 90), make_box(70, 30, 120, 90), make_box(30, 90, 50, 105)
TEXTURE = np.random.default_rng(0).integers(-25, 25, (*SHAPE, 1))


def make_scored_result(salient, *instances):
    """Return a result whose head detects `instances`, which are pairs of a mask and a score."""
    labels = np.select([mask for mask, _ in instances], range(1, len(instances) + 1))
    outputs = make_head_outputs(labels)
    for mask, score in instances:
        outputs[1, mask] = np.log(score / (1 - score))
    prediction = make_prediction(make_scene(np.where(labels[..., None], RED, GREEN)), salient)
    return wrap_prediction(replace(prediction, head_inputs={"outputs": outputs}))


def measure_detail(image, mask):
    differences = np.abs(np.diff(np.asarray(image, float), axis=0, prepend=0))
    return differences[~dilate_square(~mask, 6)].mean()


@pytest.mark.parametrize(("score", "expected"), [(0.6, LEFT | SHOE), (0.75, LEFT)])
def test_click_keeps_uncertain_part_of_automatic_object(score, expected):
    result = make_scored_result(LEFT | SHOE, (LEFT, 0.9), (SHOE, score))
    assert compute_iou(result.select(point=(45, 50)).mask, expected) > 0.97


def test_edit_on_group_affects_one_member():
    group = make_scored_result(LEFT | RIGHT, (LEFT, 0.6), (RIGHT, 0.6))
    assert len(group.objects) == 1
    assert compute_iou(group.select(point=(45, 50)).mask, LEFT) > 0.95
    assert compute_iou(group.select(exclude=(45, 50)).mask, RIGHT) > 0.95
    assert not group.select(exclude=[(45, 50), (100, 60)]).matte.any()


def test_exclude_removes_object_with_its_parts():
    result = make_scored_result(LEFT | SHOE, (LEFT, 0.9), (SHOE, 0.6))
    assert not result.select(exclude=(45, 50)).matte.any()


@pytest.mark.parametrize("action", ["keep", "remove"])
def test_stroke_spares_touching_object_of_same_colour(action):
    salient = LEFT | RIGHT if action == "remove" else make_box(130, 5, 155, 25)
    result = make_scored_result(salient, (LEFT, 0.9), (RIGHT, 0.9))
    edited = result.edit([{"action": action, "stroke": [[25, 55], [68, 55]], "radius": 2}])
    interior = ~dilate_square(~RIGHT, 3)
    assert np.array_equal(edited.matte[interior], result.matte[interior])
    assert (edited.mask[53:58, 25:68] == (action == "keep")).all()


def test_added_objects_have_no_seam_and_separate_labels():
    result = make_scored_result(LEFT, (LEFT, 0.9), (RIGHT, 0.9))
    edited = result.edit([{"action": "add", "point": [100, 60]}])
    assert (edited.matte[35:85, 25:115] == 255).all()
    assert {edited.labels[50, 45], edited.labels[60, 100]} == {1, 2}


@pytest.mark.parametrize("has_edges", [True, False])
def test_click_on_undetected_region_requires_visible_boundary(has_edges):
    spot = make_box(85, 50, 105, 70)
    centre = np.pad(np.ones((10, 10), int), 11)
    model = StubModel(lambda crop: (centre, centre))  # It finds an object in every crop.
    model.prompt_decoder = lambda crop, prompt: prompt.mask
    shading = 100 + np.arange(SHAPE[1])[:, None] / 4 + np.zeros((*SHAPE, 3))
    result = make_result(shading + 80 * has_edges * spot[..., None], 0 * spot, model=model)
    edited = result.edit([{"action": "add", "point": [95, 60]}])
    assert compute_iou(edited.mask, spot) == pytest.approx(int(has_edges), abs=0.2)
    assert edited.unmatched_edits == (() if has_edges else (0,))


def test_click_on_large_undetected_object_runs_only_prompt_decoder():
    outputs = make_head_outputs(1 * RIGHT)
    outputs[0, RIGHT] = -1.5
    prediction = make_prediction(make_scene(np.where(RIGHT[..., None], RED, GREEN)), 0 * RIGHT)
    model = StubModel(lambda crop: pytest.fail("the saliency model ran on a crop"))
    model.prompt_decoder = lambda crop, prompt: prompt.mask
    result = wrap_prediction(replace(prediction, head_inputs={"outputs": outputs}), model=model)
    assert compute_iou(result.select(point=(95, 60)).mask, RIGHT) > 0.9


def test_remove_leaves_no_remnant_of_nearly_removed_object():
    tag = make_box(20, 50, 26, 60)
    rgb = np.select([tag[..., None], LEFT[..., None]], [np.array((30, 40, 200)), RED], GREEN)
    result = make_result(rgb, LEFT, labels=1 * LEFT)
    stroke = {"action": "remove", "stroke": [[50, 25], [50, 85]], "radius": 2}
    assert not result.edit([stroke]).matte.any()
    assert result.select(keep=tag, remove=make_box(48, 25, 52, 85)).mask[tag].all()


def test_chained_calls_equal_one_list():
    result = make_scored_result(LEFT | RIGHT, (LEFT, 0.9), (RIGHT, 0.9))
    edits = [
        {"action": "remove", "stroke": [[30, 55], [60, 55]], "radius": 2},
        {"action": "exclude", "point": np.array([100, 60])},
        {"action": "add", "point": (45, 55)},
    ]
    chained = result.edit(edits[:1]).select(exclude=(100, 60)).edit(edits[2:])
    assert np.array_equal(chained.matte, result.edit(edits).matte)
    assert compute_iou(chained.mask, LEFT) > 0.95


def test_blur_defocuses_removed_object_at_same_distance():
    rgb = np.where((LEFT | RIGHT)[..., None], RED, GREEN) + TEXTURE
    depth = np.where(LEFT | RIGHT, 1000, 3000)
    result = make_result(rgb, LEFT | RIGHT, depth, labels=LEFT + 2 * RIGHT)
    blurred = result.select(remove=~dilate_square(~RIGHT, 5)).blur()
    assert measure_detail(blurred, RIGHT) < measure_detail(rgb, RIGHT) / 2
    assert measure_detail(blurred, LEFT) == pytest.approx(measure_detail(rgb, LEFT))


def test_blur_ignores_rejected_depth():
    rgb = np.where(LEFT[..., None], RED, GREEN) + TEXTURE
    prediction = make_prediction(make_scene(rgb, np.where(LEFT | RIGHT, 1000, 3000)), LEFT)
    rejected = wrap_prediction(replace(prediction, is_depth_rejected=True))
    assert np.array_equal(rejected.blur(), make_result(rgb, LEFT).blur())


@pytest.mark.parametrize(("probability", "is_doubtful"), [(0.8, False), (0.55, True)])
def test_non_salient_object_is_doubtful_only_if_ambiguous(probability, is_doubtful):
    result = make_scored_result(0 * LEFT, (LEFT, 0.9)).select(point=(45, 50))
    soft = replace(result.segmentation, probability=np.float32(probability) * LEFT)
    assert result.with_segmentation(soft).doubtful == is_doubtful
