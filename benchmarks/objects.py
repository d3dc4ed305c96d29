"""Measure instance segmentation, and segmentation from a point prompt or a box prompt.

`python benchmarks/objects.py DATASET_DIRECTORY` prints the F1 and AP of the bundled models.
"""

import sys
from pathlib import Path

import numpy as np

from depthsal import Predictor
from depthsal.evaluation import ObjectScores, score_objects
from depthsal.evaluation.report.formats import Column, Table
from depthsal.evaluation.report.tables import make_number_cell
from depthsal.io.labels import IGNORE_LABEL, read_labels
from depthsal.io.masks import read_mask
from depthsal.io.pairing.samples import find_samples
from depthsal.ops.components import label_components
from depthsal.ops.distance_transform import compute_squared_distances
from depthsal.ops.labels import find_label_rois
from depthsal.segmentation.saliency import MIN_AREA_FRACTION

TABLETOP_DATASETS = ["osd-dev", "tabletop-dev"]
COCO_DATASET = "coco-dev"
SINGLE_OBJECT_DATASETS = ["nlpr-dev", "mattes-dev"]


def iterate_frames(dataset_directory: Path):
    """Yield each frame's image path, depth path and ground-truth labels."""
    for sample in find_samples(dataset_directory, labels=True):
        yield sample.image, sample.depth, read_labels(sample.mask)


def score_detections(
    predictor: Predictor, dataset_directory: Path, use_depth: bool
) -> tuple[float, float]:
    """Return the F1 of all objects, and their average precision when ranked by confidence."""
    total, detections = ObjectScores(), []
    for image, depth, labels in iterate_frames(dataset_directory):
        result = predictor(image, depth if use_depth else None, all_objects=True)
        total += score_objects(result.labels, labels)
        for obj in result.objects:
            if (scores := score_objects(obj.mask, labels)).found:
                detections.append((obj.confidence, scores.matched))
    hits = np.array([hit for _, hit in sorted(detections, key=lambda pair: -pair[0])])
    precisions = hits.cumsum() / np.arange(1, len(hits) + 1)
    return total.as_dict()["f1"], float(precisions @ hits / total.true)


def iterate_prompts(labels: np.ndarray, large_only: bool):
    """Yield the mask, the innermost pixel and the bounding box of each object in `labels`.

    With `large_only`, yield only the first three objects that cover at least 1% of the image.
    """
    rois = find_label_rois(labels * (labels != IGNORE_LABEL))
    if large_only:
        large_labels = [label for label in rois if (labels == label).mean() >= 0.01]
        rois = {label: rois[label] for label in large_labels[:3]}
    for label, (ys, xs) in rois.items():
        mask = labels == label
        padded = np.pad(mask[ys, xs], 1)
        y, x = np.unravel_index(compute_squared_distances(~padded, padded).argmax(), padded.shape)
        yield mask, (xs.start + x - 1, ys.start + y - 1), (xs.start, ys.start, xs.stop, ys.stop)


def compute_iou(mask: np.ndarray, ground_truth: np.ndarray, labels: np.ndarray) -> float:
    """Return the IoU of `mask` and `ground_truth`, ignoring pixels whose `labels` are unknown."""
    return (mask & ground_truth).sum() / ((mask & (labels != IGNORE_LABEL)) | ground_truth).sum()


def compute_prompt_ious(predictor: Predictor, dataset_directory: Path) -> np.ndarray:
    """Return the mean IoU from point prompts, and that from box prompts."""
    ious, large_only = [], dataset_directory.name == COCO_DATASET
    for image, depth, labels in iterate_frames(dataset_directory):
        result = predictor(image, depth)
        for ground_truth, point, box in iterate_prompts(labels, large_only):
            masks = result.select(point=point).mask, result.select(box=box).mask
            ious.append([compute_iou(mask, ground_truth, labels) for mask in masks])
    return np.mean(ious, axis=0)


def build_object_table(data_directory: Path, predictors: dict[str, Predictor]) -> Table:
    rows = []
    for model_name, predictor in predictors.items():
        for dataset in (*TABLETOP_DATASETS, COCO_DATASET):
            directory, cells = data_directory / dataset, ["–"] * 3
            if dataset in TABLETOP_DATASETS:
                f1, average_precision = score_detections(predictor, directory, use_depth=True)
                rgb_f1, _ = score_detections(predictor, directory, use_depth=False)
                cells = [*map(make_number_cell, (average_precision, f1, rgb_f1))]
            ious = compute_prompt_ious(predictor, directory)
            rows.append([model_name, dataset, *cells, *map(make_number_cell, ious)])
    headings = [
        "Model",
        "Dataset",
        "AP",
        "F1",
        "F1 without depth",
        "IoU from a point",
        "IoU from a box",
    ]
    note = "With default options; AP and F1 with `all_objects`."
    return Table("objects", "", note, [*map(Column, headings)], rows)


def build_oversegmentation_table(data_directory: Path, predictors: dict[str, Predictor]) -> Table:
    rows = []
    for model_name, predictor in predictors.items():
        for dataset in SINGLE_OBJECT_DATASETS:
            counts = []
            for sample in find_samples(data_directory / dataset):
                ground_truth = read_mask(sample.mask)
                if len(label_components(ground_truth, MIN_AREA_FRACTION).rois) == 1:
                    objects = predictor(sample.image, sample.depth).objects
                    is_split = sum(ground_truth[obj.mask].mean() > 0.5 for obj in objects) > 1
                    counts.append([1, is_split, len(objects) > 1 and not is_split])
            totals = np.sum(counts, axis=0)
            rows.append(
                [model_name, dataset, *(make_number_cell(total, ".0f") for total in totals)]
            )
    headings = ["Model", "Dataset", "Single-object images", "Over-segmented", "With extra objects"]
    return Table("splits", "", "With default options.", [*map(Column, headings)], rows)


if __name__ == "__main__":
    for name in ("accurate", "fast"):
        scores = score_detections(Predictor(name), Path(sys.argv[1]), use_depth=True)
        print("{}: F1 {:.3f}, AP {:.3f}".format(name, *scores))
