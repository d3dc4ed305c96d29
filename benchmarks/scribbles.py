"""Measure how much of a matte's error region one simulated scribble corrects, and what it harms."""

from itertools import pairwise
from pathlib import Path

import numpy as np
from edges import MAX_ARTIFACT_AREA_FRACTION, MIN_ARTIFACT_DISTANCE_FRACTION
from PIL import Image, ImageDraw
from scipy import ndimage

from depthsal import Predictor
from depthsal.evaluation.maps import read_map
from depthsal.evaluation.report.formats import Column, Table
from depthsal.evaluation.report.tables import make_number_cell
from depthsal.io.pairing.samples import find_samples


def simulate_scribbles(matte, ground_truth):
    """Return (is_foreground, region, scribble) for each error region of `matte`, largest first.

    Both inputs are uint8. An error region is a hole or a false positive, with the thresholds of
    `edges.py`. The brush width equals the distance threshold.
    """
    min_distance = MIN_ARTIFACT_DISTANCE_FRACTION * max(ground_truth.shape)
    foreground, background = ground_truth > 127, ground_truth <= 5
    min_area, scribbles = MAX_ARTIFACT_AREA_FRACTION * foreground.sum(), []
    for is_foreground, class_mask in ((True, foreground), (False, background)):
        interior = ndimage.distance_transform_edt(class_mask) > min_distance
        labels, label_count = ndimage.label(class_mask & ((matte > 127) != is_foreground))
        areas = np.bincount(labels[interior], minlength=label_count + 1)
        for label in np.flatnonzero(areas[1:] > min_area) + 1:
            region = labels == label
            scribble = draw_scribble(region & interior, min_distance) & class_mask
            scribbles.append((is_foreground, region, scribble))
    return sorted(scribbles, key=lambda entry: -entry[1].sum())


def draw_scribble(region, width):
    """Draw a polyline through the innermost pixel of five slices along `region`'s major axis."""
    (roi,) = ndimage.find_objects(region.astype(np.uint8))
    distances = ndimage.distance_transform_edt(np.pad(region[roi], 1))[1:-1, 1:-1][region[roi]]
    coordinates = np.argwhere(region)[:, ::-1]
    projections = coordinates @ np.linalg.eigh(np.cov(coordinates.T, bias=True))[1][:, -1]
    bounds = np.quantile(projections, np.linspace(0.05, 0.95, 6), method="nearest")
    slices = [(projections >= start) & (projections <= stop) for start, stop in pairwise(bounds)]
    points = [tuple(coordinates[(distances * in_slice).argmax()].tolist()) for in_slice in slices]
    canvas = Image.new("1", region.shape[::-1])
    draw = ImageDraw.Draw(canvas)
    draw.line(points, 1, round(width))
    for point in points:
        draw.circle(point, width / 2, 1)
    return np.asarray(canvas)


def build_scribble_table(data_directory: Path, predictor: Predictor) -> Table:
    scores = {"The scribbled pixels only": [], "The graph-cut regions": []}
    for sample in find_samples(data_directory / "mattes-dev"):
        result, ground_truth = predictor(sample.image), read_map(sample.mask)
        for is_foreground, region, scribble in simulate_scribbles(result.matte, ground_truth):
            edited = result.select(**{"keep" if is_foreground else "remove": scribble})
            masks = np.where(scribble, is_foreground, result.mask), edited.mask
            for fractions, mask in zip(scores.values(), masks, strict=True):
                new_errors = (mask != result.mask) & (mask != (ground_truth > 127))
                corrected_fraction = (mask == is_foreground)[region].mean()
                fractions.append([corrected_fraction, new_errors.sum() / region.sum()])
    rows = [
        [
            title,
            make_number_cell(len(fractions), ".0f"),
            *map(make_number_cell, np.mean(fractions, axis=0)),
        ]
        for title, fractions in scores.items()
    ]
    headings = ["Edited", "Error regions", "Corrected", "New errors"]
    note = "One simulated scribble per error region of mattes-dev. Means, as fractions of its area."
    return Table("strokes", "", note, [*map(Column, headings)], rows)
