"""The bundled instance heads and prompt decoder on real images, and how often each network runs."""

import pickle
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from result_builders import compute_iou, write_model
from scipy import ndimage

from depthsal import Predictor, Result, Tracker, read_recording
from depthsal.evaluation import ObjectScores, score_objects
from depthsal.io.demo import DEMO_DEPTH, DEMO_IMAGE
from depthsal.io.labels import read_labels
from depthsal.io.pairing.samples import find_samples
from depthsal.runtime.session import Session
from depthsal.runtime.weights import find_model
from depthsal.speed import load_demo_frame

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def accurate():
    return Predictor(threads=1)


@pytest.fixture(scope="module")
def fast():
    return Predictor("fast", threads=1)


@pytest.fixture(scope="module")
def tabletop_samples(reference_data):
    samples = find_samples(reference_data / "tabletop-dev", labels=True)
    return [(sample.image, sample.depth, read_labels(sample.mask)) for sample in samples]


@pytest.fixture(scope="module")
def misaligned_inputs():
    """The demo image, with its depth shifted by 40 pixels."""
    return DEMO_IMAGE, np.roll(np.asarray(Image.open(DEMO_DEPTH)), 40, axis=1)


def test_point_selects_each_object_on_cluttered_table(accurate, tabletop_samples):
    ious = []
    for image, depth, labels in tabletop_samples:
        result = accurate(image, depth)
        for label in range(1, labels.max() + 1):
            expected = labels == label
            y, x = np.unravel_index(
                ndimage.distance_transform_edt(expected).argmax(), expected.shape
            )
            selected = result.select(point=(x, y))
            assert len(selected.objects) == 1
            ious.append(compute_iou(selected.mask, expected))
    assert len(ious) == 36
    assert np.mean(ious) >= 0.9


@pytest.mark.parametrize(("model", "min_f1"), [("accurate", 0.9), ("fast", 0.75)])
def test_all_objects_finds_tabletop_objects(request, tabletop_samples, model, min_f1):
    predictor, total = request.getfixturevalue(model), ObjectScores()
    for image, depth, labels in tabletop_samples:
        total += score_objects(predictor(image, depth, all_objects=True).labels, labels)
    assert total.as_dict()["f1"] >= min_f1


@pytest.mark.parametrize("model", ["accurate", "fast"])
@pytest.mark.parametrize("depth", [DEMO_DEPTH, None], ids=["depth", "no depth"])
def test_motorcycle_is_not_split_into_parts(request, model, depth):
    predictor = request.getfixturevalue(model)
    tracker = Tracker(predictor)
    results = [segment(DEMO_IMAGE, depth) for segment in (predictor, *[tracker] * 8)]
    assert [len(result.objects) for result in results] == [1] * 9


def test_tracker_first_frame_matches_predictor(fast, tabletop_samples):
    image, depth, _ = tabletop_samples[0]
    for all_objects in (False, True):
        options = {"all_objects": all_objects, "no_refine": True}
        objects = [segment(image, depth, **options).objects for segment in (fast, Tracker(fast))]
        assert len(objects[0]) == len(objects[1])
        for single, tracked in zip(*objects, strict=True):
            assert compute_iou(single.mask, tracked.mask) > 0.9


def test_touching_targets_keep_their_boxes(fast, tabletop_samples):
    image, depth, _ = tabletop_samples[0]
    tracker = Tracker(fast)
    tracker(image, depth, no_refine=True)
    first = tracker.select(box=[(415, 152, 590, 330), (500, 315, 583, 412)])
    for _ in range(5):
        result = tracker(image, depth, no_refine=True)
    boxes = [[obj.box for obj in each.objects] for each in (first, result)]
    assert np.abs(np.subtract(*boxes)).max() <= 15


def test_exclude_keeps_scores_and_order(fast, tabletop_samples):
    result = fast(*tabletop_samples[0][:2], all_objects=True, no_refine=True)
    y, x = np.median(np.argwhere(result.objects[0].mask), axis=0)
    remaining = result.select(exclude=(x, y))
    assert [obj.score for obj in remaining.objects] == [obj.score for obj in result.objects[1:]]


def test_model_without_head_falls_back_on_bundled_head(fast, tabletop_samples, tmp_path):
    image, depth, labels = tabletop_samples[0]
    coarse = ndimage.binary_dilation(labels > 0, iterations=25)
    toy = Predictor(write_model(tmp_path / "toy.onnx", head=False), threads=1)
    result = toy(image, depth, no_refine=True)
    assert len(result.select(mask=coarse).objects) > ndimage.label(coarse)[1]
    actual, expected = (
        each.model.run_instance_head(each.model.predict(result.scene)) for each in (toy, fast)
    )
    np.testing.assert_array_equal(actual, expected)


def test_target_leaves_frame_and_returns_with_same_id(fast, reference_data):
    """The motorcycle drives out to the right of a kitchen, and comes back there."""
    clip = reference_data.parent / "cases" / "leaves-and-returns" / "clip.mkv"
    if not clip.exists():
        pytest.skip("the clip is absent")
    tracker, results = Tracker(fast), []
    for _, scene in read_recording(clip):
        result = tracker(scene, no_refine=True)
        results.append(result if results else tracker.select(point=(195, 225)))
    assert {obj.id for result in results for obj in result.objects} == {1}
    assert not any(result.found for result in results[28:42])
    assert all(result.found for result in [*results[:18], *results[-3:]])


def test_copy_of_bundled_model_behaves_identically(fast, misaligned_inputs, tmp_path):
    copy = Predictor(shutil.copy(find_model("fast"), tmp_path / "mine.onnx"), threads=1)
    actual, expected = (each(*misaligned_inputs, no_refine=True) for each in (copy, fast))
    assert "The object was segmented from RGB only." in actual.notes
    np.testing.assert_array_equal(actual.labels, expected.labels)


def test_tracker_rejects_misaligned_depth_like_predictor(fast, misaligned_inputs):
    tracker, single = Tracker(fast), fast(*misaligned_inputs)
    for _ in range(3):
        result = tracker(*misaligned_inputs, no_refine=True)
        assert "not to be aligned" in result.notes[0]
        assert (result.notes, result.depth_used) == (single.notes, False)
        assert compute_iou(result.mask, fast(DEMO_IMAGE, no_depth=True, no_refine=True).mask) > 0.9


@pytest.fixture
def network_runs(monkeypatch):
    """A counter of ONNX calls by network. The tile batches of a refiner count once."""
    runs, run, run_head = Counter(), Session.run, Session.run_instance_head

    def count_run(session, **batches):
        runs[session.info.name] = 1 if "coarse" in batches else runs[session.info.name] + 1
        return run(session, **batches)

    def count_head_run(session, **batches):
        runs[f"{session.info.name} head"] += 1
        return run_head(session, **batches)

    monkeypatch.setattr(Session, "run", count_run)
    monkeypatch.setattr(Session, "run_instance_head", count_head_run)
    return runs


DECODER_RUNS = Counter({"accurate": 1, "accurate head": 1, "prompt-decoder": 1})
"""The calls for one mask from the prompt decoder, which reads `accurate`'s features and head."""
CAMERA_FRAME = load_demo_frame()


@pytest.mark.parametrize(
    ("model", "inputs", "options", "matting_runs"),
    [
        ("accurate", (DEMO_IMAGE, DEMO_DEPTH), {}, {**DECODER_RUNS, "refiner": 1}),
        ("accurate", (DEMO_IMAGE, DEMO_DEPTH), {"no_refine": True}, {}),
        ("accurate", CAMERA_FRAME, {}, {"refiner": 1}),
        ("fast", (DEMO_IMAGE, DEMO_DEPTH), {}, {**DECODER_RUNS, "refiner": 1}),
        ("fast", CAMERA_FRAME, {}, {"refiner-lite": 1}),
        ("fast", CAMERA_FRAME[:1], {}, {"fast": 1, "refiner-lite": 1}),
    ],
    ids=["accurate", "unrefined", "accurate VGA", "fast", "fast VGA", "fast VGA without depth"],
)
def test_cutout_runs_exactly_these_networks(
    request, network_runs, model, inputs, options, matting_runs
):
    result = request.getfixturevalue(model)(*inputs, **options)
    assert result.found and result.saliency.any() and result.confidence
    assert network_runs == {model: 1}
    network_runs.clear()
    assert result.cutout() and result.blur() and result.mask.any()
    assert network_runs == matting_runs


def test_instance_head_runs_once_for_all_derived_results(fast, network_runs):
    result = fast(DEMO_IMAGE, DEMO_DEPTH)
    assert result.select(mask=result.saliency).found
    assert network_runs == {"fast": 1}
    assert result.objects and fast.with_options(result, all_objects=True).objects
    assert result.select(index=0).objects and result.select(exclude=(5, 5)).objects
    assert network_runs == {"fast": 1, "fast head": 1}
    assert result.select(box=(100, 50, 700, 480)).objects
    assert network_runs == {"fast": 1, "fast head": 1, **DECODER_RUNS}
    assert all(result.select(point=(x, 300)).objects for x in (360, 380))
    assert (network_runs["fast"], network_runs["fast head"]) == (1, 1)


def test_each_call_builds_one_result(fast, monkeypatch):
    built, build = [], Result.__init__
    monkeypatch.setattr(Result, "__init__", lambda *args: built.append(1) or build(*args))
    tracker = Tracker(fast)
    results = [segment(DEMO_IMAGE) for segment in (fast, tracker, tracker)]
    results.append(results[0].select(point=(370, 300), box=(100, 50, 700, 480), exclude=(5, 5)))
    assert all(result.cutout() and result.objects for result in results)
    assert len(built) == len(results)


def test_pickled_result_finds_same_objects(fast):
    result = fast(DEMO_IMAGE, DEMO_DEPTH)
    assert pickle.loads(pickle.dumps(result)).objects == result.objects


def test_default_data_flag_is_set_only_for_bundled_models(accurate, fast, tmp_path):
    toy = Predictor(write_model(tmp_path / "toy.onnx"), threads=1)
    assert [each.model.is_trained_on_default_data for each in (accurate, fast, toy)] == [
        True,
        True,
        False,
    ]


def test_box_selects_same_mask_with_every_model(accurate, fast, tabletop_samples):
    image, depth, labels = tabletop_samples[0]
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels)[:3], start=1):
        box = columns.start, rows.start, columns.stop, rows.stop
        actual, expected = (each(image, depth).select(box=box) for each in (accurate, fast))
        np.testing.assert_array_equal(actual.saliency, expected.saliency)
        assert compute_iou(actual.mask, labels == label) > 0.9
        # The matte avoids the neighbouring objects, which each model's own head detects.
        assert compute_iou(actual.mask, expected.mask) > 0.999
        mattes = [
            result._selection.base.matting.estimate_alpha(
                replace(result.segmentation, excluded=None)
            )
            for result in (actual, expected)
        ]
        np.testing.assert_array_equal(*mattes)
