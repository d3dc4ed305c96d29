"""Measure alpha mattes: edge error, holes, false-positive regions, flicker and S-measure."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import distance_transform_edt

from depthsal import Predictor, Tracker
from depthsal.evaluation import s_measure
from depthsal.evaluation.maps import read_map
from depthsal.evaluation.report.formats import Column, Table
from depthsal.evaluation.report.tables import make_number_cell
from depthsal.io.masks import read_mask
from depthsal.io.pairing.samples import find_samples
from depthsal.ops.filters import dilate_square
from depthsal.ops.pixels import quantise

EDGE_BAND_RADIUS_PIXELS = 6
MIN_ARTIFACT_DISTANCE_FRACTION = 0.01
"""An artifact is farther than this fraction of the image's long edge from the true boundary."""
MAX_ARTIFACT_AREA_FRACTION = 0.0005
"""In a clean matte, holes and false positives each cover at most this fraction of the object."""
NOISE_SIGMA = 3
"""The standard deviation of a static scene's sensor noise, in uint8 intensity."""
STATIC_FRAME_COUNT = 12
DATASETS = ["nlpr-dev", "real-dev", "ecssd-dev", "mattes-dev"]


def compute_edge_band(ground_truth):
    """Return the mask of pixels near the edge of the matte `ground_truth`, which is in [0, 1]."""
    foreground = ground_truth > 0.5
    boundary = dilate_square(foreground, 1) & dilate_square(~foreground, 1)
    semitransparent = (ground_truth > 0.02) & (ground_truth < 0.98)
    return dilate_square(boundary | semitransparent, EDGE_BAND_RADIUS_PIXELS)


def compute_edge_error(alpha, ground_truth) -> float:
    """Return the mean absolute error of `alpha` in the edge band of `ground_truth`."""
    return np.abs(alpha - ground_truth)[compute_edge_band(ground_truth)].mean()


def detect_artifacts(alpha, ground_truth) -> tuple[bool, bool]:
    """Return whether `alpha` has holes, and whether it has false-positive regions."""
    min_distance = MIN_ARTIFACT_DISTANCE_FRACTION * max(ground_truth.shape)
    foreground, background = ground_truth > 0.5, ground_truth <= 0.02
    holes = (alpha < 0.5) & (distance_transform_edt(foreground) > min_distance)
    false_positives = (alpha > 0.5) & (distance_transform_edt(background) > min_distance)
    max_area = MAX_ARTIFACT_AREA_FRACTION * foreground.sum()
    return holes.sum() > max_area, false_positives.sum() > max_area


def build_edge_table(data_directory: Path, predictors: dict[str, Predictor]) -> Table:
    scores = defaultdict(list)
    for sample in find_samples(data_directory / "mattes-dev"):
        ground_truth, mattes = read_map(sample.mask) / 255, {}
        for model_name, predictor in predictors.items():
            result = predictor(sample.image)
            mattes[f"Saliency map ({model_name})"] = result.saliency
            mattes[f"Matte ({model_name})"] = result.alpha
        mattes["Matte from the ground-truth mask"] = result.select(mask=sample.mask).alpha
        for title, alpha in mattes.items():
            edge_error = compute_edge_error(alpha, ground_truth)
            scores[title].append([edge_error, *detect_artifacts(alpha, ground_truth)])
    rows = []
    for title, image_scores in scores.items():
        errors, holes, false_positives = np.transpose(image_scores)
        counts = holes.sum(), false_positives.sum(), (holes + false_positives == 0).sum()
        rows.append(
            [title, make_number_cell(errors.mean()), *(make_number_cell(n, ".0f") for n in counts)]
        )
    headings = ["", "Edge error", "With holes", "With false positives", "Clean"]
    return Table("edges", "", "On the 35 images of mattes-dev.", [*map(Column, headings)], rows)


def measure_static_scene(tracker: Tracker, image, ground_truth, no_refine: bool):
    """Return the edge error and the temporal flicker on a video of `image` with sensor noise.

    The flicker is the mean absolute change of alpha between frames, in the edge band.
    """
    noise = np.random.default_rng(0).normal(0, NOISE_SIGMA, (STATIC_FRAME_COUNT, *image.shape))
    frames = (image + noise).round().clip(0, 255).astype(np.uint8)
    band = compute_edge_band(ground_truth)
    alphas = np.stack([tracker(frame, no_refine=no_refine).alpha[band] for frame in frames])
    return np.abs(alphas - ground_truth[band]).mean(), np.abs(np.diff(alphas, axis=0)).mean()


def build_video_edge_table(data_directory: Path, predictor: Predictor) -> Table:
    paths = sorted((data_directory / "davis-dev").iterdir())
    clips = [find_samples(path) for path in paths if path.is_dir()]
    rows = []
    for title, no_refine in [("Refined, the default", False), ("Not refined", True)]:
        errors, static_scores = [], []
        for clip in clips:
            tracker, masks = Tracker(predictor), [read_map(frame.mask) / 255 for frame in clip]
            for frame, ground_truth in zip(clip, masks, strict=True):
                alpha = tracker(frame.image, no_refine=no_refine).alpha
                errors.append(compute_edge_error(alpha, ground_truth))
            image, tracker = np.asarray(Image.open(clip[0].image)), Tracker(predictor)
            static_scores.append(measure_static_scene(tracker, image, masks[0], no_refine))
        static_error, flicker = np.mean(static_scores, axis=0)
        cells = (
            *map(make_number_cell, (np.mean(errors), static_error)),
            make_number_cell(flicker, ".4f"),
        )
        rows.append([title, *cells])
    headings = ["Tracked matte", "Edge error", "On a static scene", "Temporal flicker"]
    note = f"`fast` on davis-dev. A static scene is a first frame with noise of σ = {NOISE_SIGMA}."
    return Table("video-edges", "", note, [*map(Column, headings)], rows)


def build_matte_table(data_directory: Path, predictors: dict[str, Predictor]) -> Table:
    rows = []
    for model_name, predictor in predictors.items():
        for dataset in DATASETS:
            scores = []
            for sample in find_samples(data_directory / dataset):
                result, mask = predictor(sample.image, sample.depth), read_mask(sample.mask)
                outputs = result.saliency, result.alpha
                scores.append([s_measure(quantise(output), mask) for output in outputs])
            rows.append([model_name, dataset, *map(make_number_cell, np.mean(scores, axis=0))])
    headings = ["Model", "Dataset", "S of the saliency map", "S of the matte"]
    return Table("mattes", "", "With default options.", [*map(Column, headings)], rows)
