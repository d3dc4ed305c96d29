"""Assignment of instance labels, from head outputs with a known ground expected."""

import gc
import weakref
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray_casting import COLUMNS, SHAPE, make_metric_result, render_sphere
from result_builders import (
    compute_iou,
    draw_disc,
    make_head_outputs,
    make_prediction,
    make_result,
    make_scene,
    wrap_prediction,
)

from depthsal.ops.resize import resize, resize_nearest
from depthsal.segmentation.embedding import Embedding

IMAGE = np.zeros((*SHAPE, 3))
LEFT, RIGHT = draw_disc(SHAPE, 0.2, -0.125) > 0.5, draw_disc(SHAPE, 0.2, 0.125) > 0.5
RIGHT &= ~LEFT
FAR = draw_disc(SHAPE, 0.1, 0.4) > 0.5
LABELS = resize_nearest(np.select([LEFT, RIGHT, FAR], [1, 2, 3]), (96, 96))


def downsample_mask(mask):
    """Resample `mask` to the resolution of a saliency map."""
    return resize(mask.astype(np.float32), (192, 192))


def assert_objects(result, *expected_masks):
    assert len(result.objects) == len(expected_masks)
    for expected in expected_masks:
        assert max(compute_iou(obj.mask, expected) for obj in result.objects) > 0.9


def test_instance_logits_follow_formula():
    # 6 − 9·|e − e[q]| / scale is positive within 4/3 of the seed, at a scale of 2.
    vectors = np.array([[[0, 0, 0, 0, 1.3, -1.3, 1.4, -1.4]]])
    outputs = np.concatenate([np.full((2, 1, 8), 9), np.full((1, 1, 8), np.log(2)), vectors])
    instance = Embedding.from_outputs(
        outputs.astype(np.float32), np.zeros((1, 8))
    ).compute_instance(0)
    assert instance.logits[0] == pytest.approx([6] * 4 + [0.15] * 2 + [-0.3] * 2, abs=1e-4)


def test_find_instances_returns_each_object_once():
    embedding = Embedding.from_outputs(make_head_outputs(LABELS), np.zeros((4, 4)))
    masks = [instance.logits > 0 for instance in embedding.find_instances()]
    assert sorted(np.unique(LABELS[mask]).tolist() for mask in masks) == [[1], [2], [3]]
    assert sum(map(np.sum, masks)) == np.count_nonzero(LABELS)


def test_assign_labels_splits_mask_and_keeps_matte():
    values = downsample_mask((LEFT | RIGHT) & (COLUMNS > 100))
    split, unsplit = make_result(IMAGE, values, labels=LABELS), make_result(IMAGE, values)
    assert_objects(split, LEFT & (COLUMNS > 100), RIGHT)
    assert_objects(unsplit, (LEFT | RIGHT) & (COLUMNS > 100))
    np.testing.assert_array_equal(split.matte, unsplit.matte)


def test_assign_labels_ignores_slightly_overlapping_instance():
    overlapping = draw_disc(SHAPE, 0.215, -0.125) > 0.5
    assert_objects(make_result(IMAGE, downsample_mask(overlapping), labels=LABELS), overlapping)


def test_assign_labels_joins_fragments_and_labels_undetected_component():
    fragments, undetected = LEFT & (np.abs(COLUMNS - 120) > 6), draw_disc(SHAPE, 0.08, -0.42) > 0.5
    assert_objects(
        make_result(IMAGE, downsample_mask(fragments | undetected), labels=LABELS),
        fragments,
        undetected,
    )


@pytest.mark.parametrize(("quality", "count"), [(0.75, 1), (0.9, 2)])
def test_assign_labels_splits_minor_instance_only_at_high_score(quality, count):
    hat = np.roll(draw_disc(SHAPE, 0.08, -0.125) > 0.5, -55, axis=0) & ~LEFT
    labels = resize_nearest(np.select([LEFT, hat], [1, 2]), (96, 96))
    outputs = make_head_outputs(labels)
    outputs[1, labels == 2] = np.log(quality / (1 - quality))
    prediction = make_prediction(make_scene(IMAGE), downsample_mask(LEFT | hat))
    result = wrap_prediction(replace(prediction, head_inputs={"outputs": outputs}))
    assert len(result.objects) == count
    assert compute_iou(result.select(point=(120, 60)).mask, hat) > 0.8


def test_assign_labels_merges_diagonal_fragment():
    values, labels = np.zeros((24, 32)), np.zeros((24, 32), int)
    values[4:16, 4:16] = labels[4:16, 4:16] = values[16:18, 16:18] = 1
    assert len(make_result(IMAGE, values, labels=labels).objects) == 1


def test_select_point_completes_partly_salient_object():
    result = make_result(IMAGE, downsample_mask((LEFT | RIGHT) & (COLUMNS > 110)), labels=LABELS)
    assert_objects(result.select(point=(130, 120)), LEFT)


@given(st.integers(0, 1000), st.integers(1, 90), st.integers(1, 90), st.sampled_from([7, 40, 130]))
def test_object_masks_match_labels_and_partition_mask(seed, height, width, size):
    rng = np.random.default_rng(seed)
    values = resize(rng.random((6, 7), np.float32), (size, size))
    depth = rng.choice([np.nan, -1, 0, 900, 1000, 3000], (5, 9))
    labels = rng.integers(0, 4, (3, 4)).repeat(4, 0).repeat(4, 1)
    result = make_result(rng.integers(0, 256, (height, width, 3)), values, depth, labels=labels)
    assert result.found == bool(result.objects)
    np.testing.assert_array_equal(result.labels > 0, result.mask)
    segmentation = result._labelled_segmentation
    np.testing.assert_array_equal(segmentation.labels > 0, segmentation.mask)
    assert result.labels.max() <= len(result.objects)
    for label, obj in enumerate(result.objects, start=1):
        np.testing.assert_array_equal(obj.mask, result.labels == label)


def test_objects_are_plain_data_without_reference_cycle():
    result = make_metric_result(render_sphere(np.array([0, 0, 1]), 0.1))
    assert [*asdict(result.objects[0])] == [
        "box",
        "area",
        "score",
        "distance",
        "unit",
        "centre",
        "extent",
        "id",
        "measured",
        "confidence",
    ]
    assert result.objects[0].mask.any()
    image = weakref.ref(result.scene.rgb)
    gc.disable()
    del result
    freed = image() is None
    gc.enable()
    assert freed
