"""The confidence of a result, and the removal of small components."""

import numpy as np
import pytest
from result_builders import (
    StubModel,
    blend_colours,
    draw_disc,
    make_prediction,
    make_result,
    make_scene,
    wrap_prediction,
)

from depthsal import Predictor, Tracker
from depthsal.ops.filters import blur_binomial
from depthsal.ops.resize import resize
from depthsal.outputs import describe_objects

SHAPE = (160, 224)
OBJECT, DISTRACTOR = (draw_disc(SHAPE, 0.2, shift).astype(np.float32) for shift in (-0.25, 0.25))
IMAGE = blend_colours(OBJECT + DISTRACTOR)


def predict_maps(saliency, **maps):
    return make_prediction(make_scene(IMAGE), saliency, **maps)


def test_confidence_falls_with_residual_saliency_of_distractor():
    results = [
        make_result(IMAGE, OBJECT + residual * DISTRACTOR) for residual in (0, 0.03, 0.15, 0.45)
    ]
    values = [result.confidence for result in results]
    assert values[0] > 0.999 and (np.diff(values) < 0).all() and values[-1] < 0.5
    assert [result.doubtful for result in results] == [False, False, True, True]


def test_confidence_is_lowered_by_grey_region_but_not_soft_boundary():
    assert make_result(IMAGE, OBJECT + 0.6 * DISTRACTOR).doubtful
    assert make_result(IMAGE, blur_binomial(OBJECT, 2)).confidence > 0.99


def test_confidence_uses_side_outputs_but_not_enhanced_depth():
    same, other = resize(OBJECT, (20, 28)), resize(OBJECT + DISTRACTOR, (20, 28))
    assert not wrap_prediction(predict_maps(OBJECT, side_1=same, enhanced_depth_1=other)).doubtful
    assert wrap_prediction(predict_maps(OBJECT, side_1=other)).doubtful


def test_confidence_is_high_after_select():
    result = wrap_prediction(
        predict_maps(OBJECT + 0.4 * DISTRACTOR, side_1=resize(DISTRACTOR, (20, 28)))
    )
    assert result.doubtful
    assert result.select(index=0).confidence > 0.99
    assert result.select(mask=DISTRACTOR > 0.5).confidence > 0.99


def test_confidence_does_not_run_instance_head():
    model = StubModel()
    model.run_instance_head = lambda prediction: pytest.fail("the instance head ran")
    assert not wrap_prediction(predict_maps(OBJECT), model=model).doubtful


@pytest.mark.parametrize(("saliency", "expected"), [(0, 0), (1, 1)])
def test_confidence_of_empty_and_full_map(saliency, expected):
    result = make_result(IMAGE, np.full(SHAPE, saliency))
    assert (result.confidence, result.doubtful) == (expected, False)


def test_json_has_confidence_for_image_and_tracked_frame():
    image = blend_colours(OBJECT).astype(np.uint8)
    for result in (Predictor("fast")(image), Tracker()(image)):
        description = describe_objects(result)
        assert 0 < description["confidence"] == pytest.approx(result.confidence, abs=1e-4)
        assert description["doubtful"] is result.doubtful


@pytest.mark.parametrize(
    ("radius", "saliency", "expected"), [(0.02, 0.7, False), (0.02, 0.97, True), (0.1, 0.7, True)]
)
def test_segment_saliency_drops_only_small_weak_components(radius, saliency, expected):
    assert make_result(IMAGE, saliency * draw_disc(SHAPE, radius)).found is expected


def test_select_retains_small_weak_component():
    small_disc = draw_disc(SHAPE, 0.02)
    result = make_result(IMAGE, 0.7 * small_disc, labels=(small_disc > 0.5).astype(int))
    assert result.select(point=(112, 80)).mask[80, 112]
    assert result.select(mask=small_disc > 0.5).mask[80, 112]


def test_scene_without_subject_has_no_small_false_positive(reference_data):
    image = reference_data / "sensors/android_gdepth/lensblur.jpg"
    for use_original in (False, True):
        result = Predictor()(image, use_original=use_original)
        assert not result.found or (result.doubtful and result.objects[0].area > 1000)
