"""COCO files of `predict` and `track`, loaded and scored by pycocotools."""

import io
import json
import shutil
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from bag_builders import START_SECONDS, make_camera_messages, render_views, write_bag
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from result_builders import read_pixels
from synthetic_frames import RED, SHAPE, make_frame
from toy_inputs import save_array

from depthsal.predictor import Predictor

# pycocotools 2.0.11 decodes masks through a NumPy 1 interface.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

CORNERS_BY_ID = {139: [(10, 20)], 285: [(8, 8), (80, 50)], 632: []}
"""The left and top of each image's red squares."""


def make_square_mask(left, top):
    mask = np.zeros(SHAPE, bool)
    mask[top : top + 32, left : left + 32] = True
    return mask


def save_image(name, corners):
    save_array(name, make_frame(*((left, top, RED, 32) for left, top in corners)))


@pytest.fixture
def true_masks(predict):
    """Write the images in `in`, and return the masks of each id."""
    for image_id, corners in CORNERS_BY_ID.items():
        save_image(f"in/{image_id:012d}.png", corners)
    return {key: [make_square_mask(*c) for c in corners] for key, corners in CORNERS_BY_ID.items()}


@pytest.fixture
def track(predict, cli, tmp_path):
    return lambda arguments: cli("track", *arguments.split(), "--model", tmp_path / "toy.onnx")


def load_coco(path):
    with redirect_stdout(io.StringIO()):
        return COCO(path)


def score_coco(path, true_masks):
    """Return the lowest AP at IoU 0.75 of masks and boxes, both as a dataset and as results."""
    truth = COCO()
    truth.dataset = {"info": {}, "categories": [{"id": 1}], "images": [], "annotations": []}
    for image_id, masks in true_masks.items():
        height, width = masks[0].shape if masks else SHAPE
        truth.dataset["images"].append({"id": image_id, "height": height, "width": width})
        for mask in masks:
            rle = coco_mask.encode(np.asfortranarray(mask, np.uint8))
            ids = {"id": len(truth.dataset["annotations"]) + 1, "image_id": image_id}
            geometry = {"segmentation": rle, "bbox": coco_mask.toBbox(rle), "area": mask.sum()}
            truth.dataset["annotations"].append(ids | geometry | {"category_id": 1, "iscrowd": 0})
    precisions = []
    with redirect_stdout(io.StringIO()):
        truth.createIndex()
        for detections in (COCO(path), truth.loadRes(COCO(path).dataset["annotations"])):
            for iou_type in ("segm", "bbox"):
                evaluation = COCOeval(truth, detections, iou_type)
                evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
                precisions.append(evaluation.stats[2])
    return round(min(precisions), 6)


@pytest.mark.parametrize(
    ("arguments", "path"),
    [
        ("-o all.json --jobs 1", "all.json"),
        ("-o out --jobs 3", "out/coco.json"),
        ("-o out --output mask --output objects", "out/coco.json"),
    ],
)
def test_predict_directory_matches_ground_truth(predict, true_masks, arguments, path):
    status, console_output = predict(f"in --output coco {arguments}")
    assert status == 0 and "3 done, 0 up to date, 0 failed" in console_output
    assert score_coco(path, true_masks) == 1
    images = load_coco(path).imgs
    assert {key: image["file_name"] for key, image in images.items()} == {
        key: f"{key:012d}.png" for key in true_masks
    }


def test_annotations_match_labels_and_objects(predict, true_masks):
    predict("in -o out --output coco --output labels --output objects")
    coco, labels = load_coco("out/coco.json"), read_pixels("out/labels/000000000285.png")
    objects = json.loads(Path("out/objects/000000000285.json").read_text())["objects"]
    for label, (annotation, obj) in enumerate(zip(coco.imgToAnns[285], objects, strict=True), 1):
        np.testing.assert_array_equal(coco.annToMask(annotation), labels == label)
        assert annotation["score"] == obj["confidence"]
        assert "track_id" not in annotation


def test_single_rotated_image_has_upright_masks(predict):
    exif = Image.Exif()
    exif[0x0112] = 6
    save_array("7.jpg", np.rot90(make_frame((10, 20, RED, 32))), exif=exif, quality=98)
    assert predict("7.jpg --output coco -o one.json")[0] == 0
    assert score_coco("one.json", {7: [make_square_mask(10, 20)]}) == 1
    assert load_coco("one.json").imgs[7] == {
        "id": 7,
        "file_name": "7.jpg",
        "width": 128,
        "height": 96,
    }


def test_failed_image_changes_no_other_id(predict):
    Path("in").mkdir()
    Path("in/a.png").write_text("corrupt")
    assert predict("in --output coco -o all.json")[0] == 1
    assert [*Path().iterdir()] == [Path("in")]
    save_image("in/sub/b.png", [(10, 20)])
    status, console_output = predict("in --recursive --output coco -o all.json")
    assert status == 1 and "1 done, 0 up to date, 1 failed" in console_output
    assert [(i["id"], i["file_name"]) for i in load_coco("all.json").imgs.values()] == [
        (2, "sub/b.png")
    ]


def test_rerun_predicts_only_changed_images(predict, true_masks, monkeypatch):
    arguments = "in -o out --output coco --output mask"
    predict(arguments)
    save_image("in/000000000001.png", [(40, 40)])
    Path("in/000000000139.png").unlink()
    scenes, predict_scene = [], Predictor.predict_scene

    def record_scene(predictor, scene, **options):
        scenes.append(scene)
        return predict_scene(predictor, scene, **options)

    monkeypatch.setattr(Predictor, "predict_scene", record_scene)
    _, console_output = predict(arguments)
    assert len(scenes) == 1 and "1 done, 2 up to date" in console_output
    assert "632.png: Nothing salient" in console_output
    incremental = Path("out/coco.json").read_bytes()
    assert "3 done" in predict(f"{arguments} --overwrite")[1]
    assert Path("out/coco.json").read_bytes() == incremental
    assert "3 done" in predict(f"{arguments} --threshold 0.4")[1]


def test_prompted_output_is_kept_beside_new_coco_file(predict, true_masks):
    predict("in/000000000285.png --point 20,20 --output mask -o out/mask/000000000285.png")
    prompted = Path("out/mask/000000000285.png").read_bytes()
    status, console_output = predict("in -o out --output coco --output mask")
    assert status == 0 and "prompted output was kept" in console_output
    assert Path("out/mask/000000000285.png").read_bytes() == prompted
    assert score_coco("out/coco.json", true_masks) == 1


@pytest.mark.parametrize(("out", "path"), [("truth.json", "truth.json"), ("out", "out/coco.json")])
def test_foreign_file_requires_overwrite(predict, track, true_masks, out, path):
    Path("out").mkdir()
    Path(path).write_text("{}")
    assert predict(f"in --output coco -o {out}")[0] == 2
    assert track(f"in --output coco -o {out}")[0] == 2
    assert track("in --output coco --output mask -o out")[0] == (2 if out == "out" else 0)
    assert Path(path).read_text() == "{}"
    assert predict(f"in --output coco -o {out} --overwrite")[0] == 0


def test_file_of_another_directory_is_not_overwritten(predict, true_masks):
    predict("in --output coco -o out")
    save_image("other/a.png", [(10, 20)])
    status, console_output = predict("other --output coco -o out")
    assert status == 2 and "another input's coco" in console_output
    shutil.move("in", "moved")
    assert "3 up to date" in predict("moved --output coco -o out")[1]


@pytest.mark.parametrize(
    ("arguments", "path"),
    [
        ("-o all.json", "all.json"),
        ("-o out", "out/coco.json"),
        ("-o out --output map", "out/coco.json"),
    ],
)
def test_track_bag_matches_ray_cast_plate(track, arguments, path):
    write_bag("run.mcap", make_camera_messages(aligned=True))
    for _ in range(2):  # the second run replaces the file
        status, _, stderr = track(f"run.mcap --output coco {arguments}")
        assert status == 0, stderr
    assert score_coco(path, {i: [render_views(i)[1] < 2000] for i in range(4)}) == 1
    coco = load_coco(path)
    assert [annotation["track_id"] for annotation in coco.anns.values()] == [1] * 4
    assert (coco.imgs[3]["file_name"], coco.imgs[3]["frame"]) == ("000003.png", 3)
    assert coco.imgs[0]["timestamp_ns"] == START_SECONDS * 10**9


def test_track_directory_has_ids_and_names_of_predict(track, true_masks):
    assert track("in --output coco -o all.json")[0] == 0
    names = {key: image["file_name"] for key, image in load_coco("all.json").imgs.items()}
    assert names == {key: f"{key:012d}.png" for key in true_masks}


@pytest.mark.parametrize("out", ["-", "all.jsonl", "all.mp4", "all.mcap", "all.json --output map"])
def test_track_rejects_destination_without_coco_file(track, true_masks, out):
    status, _, stderr = track(f"in --output coco -o {out}")
    assert status == 2 and ".json" in stderr


def test_one_image_does_not_replace_file_of_directory(predict, true_masks):
    assert predict("in --output coco -o all.json")[0] == 0
    content = Path("all.json").read_bytes()
    command = "in/000000000139.png --point 20,30 --output coco -o all.json"
    status, output = predict(command)
    assert (status, "--overwrite" in output, Path("all.json").read_bytes()) == (2, True, content)
    assert predict(f"{command} --overwrite")[0] == 0
    assert len(json.loads(Path("all.json").read_text())["images"]) == 1
