"""The confidence of an object, and the merging of an occluded object's fragments."""

from dataclasses import replace

import numpy as np
import pytest
from ray_casting import COLUMNS, ROWS, SHAPE, render_box
from result_builders import GREEN, RED, compute_iou, make_head_outputs, make_scene

from depthsal.ops.resize import resize_nearest
from depthsal.segmentation.instances import (
    detect_instances,
    estimate_object_confidence,
    merge_fragments,
)

FRONTAL = np.eye(3)
OCCLUDER = render_box((0, 0, 0.85), (0.06, 0.3, 0.05), FRONTAL)
BOX = render_box((0, 0, 1), (0.3, 0.15, 0.1), FRONTAL)
LEFT, RIGHT = (np.hypot(ROWS - 120, COLUMNS - x) < 50 for x in (100, 220))


def detect_labels(labels, quality_logit=9):
    outputs = make_head_outputs(resize_nearest(labels, (120, 160)))
    outputs[1] = quality_logit
    return detect_instances(outputs, np.zeros(SHAPE, np.float32))


def detect_fragments(left, right, right_colour=RED):
    """Return the instances and the scene of two solids, on either side of `OCCLUDER`."""
    solids = np.where(COLUMNS < 162, left, right)
    labels = np.where(np.isfinite(OCCLUDER), 3, np.isfinite(solids) * np.where(COLUMNS < 162, 1, 2))
    noise = np.random.default_rng(0).normal(0, 0.001, SHAPE)
    distances = np.minimum(np.minimum(solids, OCCLUDER), 1.3) + noise
    rgb = np.array([(0, 0, 0), RED, right_colour, (0, 0, 255)])[labels]
    return detect_labels(labels), make_scene(rgb, distances)


def test_fragments_of_occluded_box_are_merged():
    merged = merge_fragments(*detect_fragments(BOX, BOX))
    visible = BOX < OCCLUDER
    assert len(merged.detections) == merged.labels.max() == 2
    assert max(compute_iou(merged.labels == label, visible) for label in (1, 2)) > 0.9
    assert estimate_object_confidence(visible, merged) > 0.85


@pytest.mark.parametrize(
    ("right", "colour"),
    [
        pytest.param(BOX, GREEN, id="other colour"),
        pytest.param(render_box((0, 0, 1.1), (0.3, 0.15, 0.1), FRONTAL), RED, id="other distance"),
        pytest.param(render_box((0, 0.16, 1), (0.3, 0.15, 0.1), FRONTAL), RED, id="other height"),
    ],
)
def test_different_objects_behind_occluder_stay_separate(right, colour):
    assert len(merge_fragments(*detect_fragments(BOX, right, colour)).detections) == 3


def test_identical_adjacent_boxes_without_occluder_stay_separate():
    labels = np.isfinite(BOX) * np.where(COLUMNS < 162, 1, 2)
    scene = make_scene(np.zeros((*SHAPE, 3)), np.minimum(BOX, 1.3))
    assert len(merge_fragments(detect_labels(labels), scene).detections) == 2


def test_fragments_are_not_merged_without_distances():
    instances, scene = detect_fragments(BOX, BOX)
    for depth in (None, replace(scene.depth, near="bright"), replace(scene.depth, eight_bit=True)):
        assert merge_fragments(instances, replace(scene, depth=depth)) is instances


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        pytest.param(LEFT, 1, id="object"),
        pytest.param(LEFT | RIGHT, 2 / 3, id="two objects"),
        pytest.param(LEFT & (ROWS < 120), 2 / 3, id="half of an object"),
        pytest.param(ROWS < 40, 0, id="background"),
        pytest.param(ROWS < 0, 0, id="empty"),
    ],
)
@pytest.mark.parametrize(("quality_logit", "quality"), [(9, 1), (0.405, 0.6)])
def test_confidence_is_predicted_iou_times_dice(mask, expected, quality_logit, quality):
    instances = detect_labels(LEFT + 2 * RIGHT, quality_logit)
    actual = estimate_object_confidence(mask, instances)
    assert actual == pytest.approx(expected * quality, abs=0.04)
