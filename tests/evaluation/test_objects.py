import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from depthsal import DepthsalError
from depthsal.evaluation import ObjectScores, score_objects
from depthsal.io.labels import has_instance_labels, read_labels

TRUTH = np.array([[1] * 10 + [2] * 10 + [3] * 4 + [255] * 6 + [0] * 4], np.uint8)
PREDICTED = np.array([[7] * 8 + [0] * 2 + [4] * 14 + [9] * 6 + [9, 0, 5, 5]], np.uint8)
"""7 has an IoU of 0.8 with 1; 4 has 10/14 with 2, and 4/14 with 3; 9 is unknown; 5 is spurious."""


def test_score_objects_matches_hand_computed_values():
    assert score_objects(PREDICTED, TRUTH).as_dict() == pytest.approx(
        {
            "f1": 2 / 3,
            "precision": 2 / 3,
            "recall": 2 / 3,
            "mean_iou": 0.6,
            "true": 3,
            "found": 3,
            "matched": 2,
        }
    )


def test_score_objects_requires_iou_above_threshold():
    assert score_objects(np.array([[1] * 7 + [0] * 3]), np.ones((1, 10), int)).matched == 0


def test_score_objects_ignores_unknown_pixels():
    assert score_objects(np.ones((1, 9), int), np.array([[1] * 5 + [255] * 4])).total_iou == 1


def test_object_scores_add_counts():
    total = score_objects(PREDICTED, TRUTH) + score_objects(0 * PREDICTED, TRUTH) + ObjectScores()
    assert total.as_dict()["f1"] == pytest.approx(4 / 9)


@given(st.integers(0, 1000))
def test_score_objects_is_invariant_to_relabelling(seed):
    rng = np.random.default_rng(seed)
    truth, relabelling = rng.integers(0, 6, (9, 9)), np.r_[0, 300 + rng.permutation(5)]
    assert score_objects(relabelling[truth], truth).as_dict()["f1"] == 1


def make_palette_image(labels):
    image = Image.fromarray(labels)
    image.putpalette(bytes(3 * 256))
    return image


@pytest.mark.parametrize(
    "make_image",
    [
        Image.fromarray,
        make_palette_image,
        lambda labels: Image.fromarray(np.where(labels == 255, 65535, labels * 300.0).astype("u2")),
        lambda labels: Image.fromarray(labels).convert("RGB"),
        lambda labels: Image.fromarray(
            np.dstack([labels // 255 * 255] * 2 + [labels]).astype(np.uint8)
        ),
    ],
    ids=["grey", "palette", "16 bits", "grey as RGB", "colours"],
)
def test_read_labels_is_independent_of_encoding(tmp_path, make_image):
    make_image(TRUTH).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_labels(tmp_path / "a.png"), TRUTH)


def test_read_labels_rejects_jpeg(tmp_path):
    Image.fromarray(TRUTH).save(tmp_path / "a.jpg")
    with pytest.raises(DepthsalError, match="save them as PNG"):
        read_labels(tmp_path / "a.jpg")


@pytest.mark.parametrize(("directory", "options"), [("labels", []), ("truth", ["--objects"])])
def test_evaluate_scores_objects(cli, tmp_path, directory, options):
    for name, labels in [("predicted", PREDICTED.repeat(2, 1)), (directory, TRUTH)]:
        (tmp_path / name).mkdir()
        Image.fromarray(labels).save(tmp_path / name / "a.png")
    command = "evaluate", tmp_path / "predicted", tmp_path / directory, *options
    scores = json.loads(cli(*command, "--json", "--per-image")[1])
    assert scores["f1"] == scores["per_image"]["a"]["f1"] == pytest.approx(2 / 3)
    assert "0.6667" in cli(*command)[1]


def test_evaluate_scores_binary_masks_in_labels_directory_as_saliency(cli, tmp_path):
    for name in ("maps", "labels"):
        (tmp_path / name).mkdir()
        Image.fromarray(np.eye(8, dtype=np.uint8) * 255).save(tmp_path / name / "a.png")
    assert (
        json.loads(cli("evaluate", tmp_path / "maps", tmp_path / "labels", "--json")[1])["mae"] == 0
    )


@pytest.mark.parametrize(
    ("predicted", "truth", "message"),
    [
        (np.arange(200).reshape(10, 20), TRUTH, "looks like a saliency map"),
        (PREDICTED, 255 * (TRUTH > 0), "labels no object"),
    ],
)
def test_evaluate_objects_rejects_saliency_maps_and_binary_masks(
    cli, tmp_path, predicted, truth, message
):
    for name, values in [("predicted", predicted), ("true", truth)]:
        (tmp_path / name).mkdir()
        Image.fromarray(values.astype(np.uint8)).save(tmp_path / name / "a.png")
    status, _, err = cli("evaluate", tmp_path / "predicted", tmp_path / "true", "--objects")
    assert (status, message in err) == (1, True)
    with pytest.raises(DepthsalError, match="integer arrays"):
        score_objects(PREDICTED / 9, TRUTH)


DISCS = np.zeros((120, 160), np.uint8)
for label, centre in enumerate(((35, 40), (75, 45), (120, 80)), 1):
    cv2.circle(DISCS, centre, 22, label, -1)
ENCODED_DISCS = {
    "small ids": DISCS,
    "16-bit ids": np.array([0, 26000, 26001, 24000], np.uint16)[DISCS],
    "colours": np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0), (0, 0, 128)], np.uint8)[DISCS],
    "intensities": DISCS * 60,
}


@pytest.fixture
def evaluate_discs(cli, tmp_path):
    """Run `evaluate` on `DISCS`, with the argument as the ground truth in `labels/`."""

    def run_evaluate(truth, predicted=DISCS):
        for name, values in (("predicted", predicted), ("labels", truth)):
            (tmp_path / name).mkdir()
            Image.fromarray(values).save(tmp_path / name / "a.png")
        return cli("evaluate", tmp_path / "predicted", tmp_path / "labels", "--json")

    return run_evaluate


@pytest.mark.parametrize("encoding", ENCODED_DISCS)
def test_evaluate_detects_labels_in_any_encoding(evaluate_discs, encoding):
    scores = json.loads(evaluate_discs(ENCODED_DISCS[encoding])[1])
    assert (scores["true"], scores["f1"]) == (3, 1)


@pytest.mark.parametrize("size", [(120, 90), (80, 60), (320, 240)])
@pytest.mark.parametrize("encoding", ENCODED_DISCS)
def test_evaluate_rejects_interpolated_labels(evaluate_discs, encoding, size):
    status, _, stderr = evaluate_discs(cv2.resize(ENCODED_DISCS[encoding], size))
    assert status == 1 and "resized with interpolation" in stderr


def test_evaluate_rejects_labels_without_background(evaluate_discs):
    status, _, stderr = evaluate_discs(DISCS + 1)
    assert status == 1 and "the background must be 0" in stderr


@pytest.mark.parametrize("sigma", [0.5, 8])
def test_evaluate_scores_soft_masks_in_labels_directory_as_saliency(evaluate_discs, sigma):
    mask = cv2.GaussianBlur(np.uint8(255) * (DISCS > 0), (0, 0), sigma)
    assert "s_measure" in json.loads(evaluate_discs(mask, mask)[1])


def test_has_instance_labels_stops_at_first_file_with_several_instances(tmp_path):
    Image.fromarray(np.arange(3, dtype=np.uint8).repeat(8)[None].repeat(8, 0)).save(
        tmp_path / "a.png"
    )
    assert has_instance_labels([tmp_path / "a.png", tmp_path / "absent.png"])
