"""Validation of every sample before a study starts, so that no bad file fails it days later."""

from functools import partial
from typing import NamedTuple

from depthsal.errors import DepthsalError, format_list
from depthsal.evaluation.report.formats import Cell, Table
from depthsal.evaluation.report.tables import make_columns, make_number_cell
from depthsal.experiments.study.split import Split
from depthsal.io.depth.polarity import infer_dataset_polarity
from depthsal.parallel import ProgressReporter, map_in_threads
from depthsal.training.data import MaskDataset

MIN_CLOSER_FRACTION = 0.65
"""The minimum fraction of objects closer than their background; about 0.9 with one polarity."""


class _SampleSummary(NamedTuple):
    keys: set[int]  # hashes of the pixels (for renamed copies), and name and mask (re-encoded ones)
    is_object_closer: bool


def validate_datasets(split: Split, progress: ProgressReporter) -> Table:
    """Summarize `split`. Raise for a bad file, a leaked test image or mixed depth polarities."""
    rows: list[list[Cell]] = []
    training_keys: set[int] = set()
    for usage, datasets in [("training", split.training), ("test", split.tests)]:
        for dataset in datasets:
            count = len(dataset.samples)
            pending = map_in_threads(partial(_summarize_sample, dataset), range(count))
            summaries = list(progress(pending, f"Checking {dataset.name}", count))
            if datasets is split.training:
                training_keys.update(*(summary.keys for summary in summaries))
            elif leaked := [
                sample.name
                for sample, summary in zip(dataset.samples, summaries, strict=True)
                if summary.keys & training_keys
            ]:
                raise DepthsalError(
                    f"{len(leaked)} test images of {dataset.name} are also in the training data: "
                    + format_list(leaked)
                )
            fraction = sum(summary.is_object_closer for summary in summaries) / count
            is_inferred = dataset.polarity and dataset.name not in split.explicit_polarity
            if is_inferred and count >= 10 and fraction < MIN_CLOSER_FRACTION:
                raise DepthsalError(
                    f"in {dataset.name}, {dataset.polarity} is near for only "
                    f"{fraction:.0%} of the objects, which suggests mixed polarities. Invert "
                    f"the inconsistent maps, or pass --near {dataset.name}={dataset.polarity}"
                )
            depth = f"near is {dataset.polarity}" if dataset.polarity else "simulated"
            cell = make_number_cell(fraction, ".0%") if dataset.polarity else None
            rows.append([dataset.name, usage, make_number_cell(count, ",.0f"), depth, cell])
    columns = make_columns("Dataset", "Split", "Images", "Depth", "Object is closer")
    return Table("data", "Data", "", columns, rows)


def _summarize_sample(dataset: MaskDataset, index: int) -> _SampleSummary:
    scene, mask = dataset.read(index)
    keys = {hash(scene.rgb.tobytes()), hash((dataset.samples[index].name, mask.tobytes()))}
    is_closer = scene.depth and infer_dataset_polarity([(scene.depth, mask)]) == dataset.polarity
    return _SampleSummary(keys, bool(is_closer))
