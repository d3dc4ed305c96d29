"""Measure how many failed predictions are among those with the lowest confidence."""

from pathlib import Path

import numpy as np

from depthsal import Predictor
from depthsal.evaluation import s_measure
from depthsal.evaluation.report.formats import Column, Table
from depthsal.evaluation.report.tables import make_number_cell
from depthsal.io.masks import read_mask
from depthsal.io.pairing.samples import find_samples
from depthsal.ops.pixels import quantise

DATASETS = ["real-dev", "ecssd-dev", "nlpr-dev"]
FAILURE_S_MEASURE = 0.8
"""A prediction with an S-measure below this counts as a failure."""


def build_confidence_table(data_directory: Path, predictors: dict[str, Predictor]) -> Table:
    samples = [sample for dataset in DATASETS for sample in find_samples(data_directory / dataset)]
    rows = []
    for model_name, predictor in predictors.items():
        records = []
        for sample in samples:
            result = predictor(sample.image, sample.depth)
            score = s_measure(quantise(result.saliency), read_mask(sample.mask))
            is_flagged = result.doubtful or not result.found
            records.append((result.confidence, score < FAILURE_S_MEASURE, is_flagged))
        _, failed, flagged = np.transpose(sorted(records, key=lambda record: record[0]))
        counts = failed.sum(), failed[: len(failed) // 5].sum(), flagged.sum(), failed @ flagged
        rows.append([model_name, *(make_number_cell(count, ".0f") for count in counts)])
    headings = ["Model", "Failures", "Failures in the least confident 20%", "Flagged", "Both"]
    note = (
        f"On the {len(samples)} images of {', '.join(DATASETS)}. A failure has an S-measure below "
        f"{FAILURE_S_MEASURE}. A result is flagged if it is doubtful or empty."
    )
    return Table("confidence", "", note, [*map(Column, headings)], rows)
