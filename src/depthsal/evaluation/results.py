"""The results of a benchmark, from which a report is generated."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from depthsal.arrays import Float64Array
from depthsal.evaluation.comparison import per_picture
from depthsal.evaluation.directories import ScoredMap
from depthsal.evaluation.scores import Scores, average_scores
from depthsal.evaluation.threshold_curves import Curves
from depthsal.io.pairing.samples import Sample
from depthsal.scene import Polarity


@dataclass(frozen=True)
class BenchmarkDataset:
    """The samples on which every method is scored, and the polarity of their depth maps."""

    name: str
    samples: list[Sample]
    polarity: Polarity | None = None

    @property
    def has_depth(self) -> bool:
        return all(sample.depth for sample in self.samples)

    @property
    def names(self) -> list[str]:
        return [sample.name for sample in self.samples]


@dataclass(frozen=True)
class ScoredMaps:
    """One run's map files and scores on one dataset, both in sample order."""

    maps: list[Path]
    scored: list[ScoredMap]

    @cached_property
    def mean(self) -> Scores:
        return average_scores(entry.scores for entry in self.scored)


@dataclass(frozen=True)
class MethodScores:
    """One method's results on one dataset, for each of its training `seeds`."""

    seeds: list[ScoredMaps]

    @property
    def curves(self) -> Curves:
        return Curves(*np.mean([seed.mean.curves for seed in self.seeds], 0))

    def get_per_seed(self, metric: str) -> Float64Array:
        """Return the dataset's `metric` for each seed, as an array (seeds,)."""
        return np.array([seed.mean.as_dict()[metric] for seed in self.seeds])

    def get_per_image(self, metric: str) -> Float64Array:
        """Return `metric` for each image, averaged over the seeds, as an array (images,)."""
        return self.stack_scores(metric).mean(0)

    def stack_scores(self, metric: str) -> Float64Array:
        """Return `metric` as an array (seeds, images)."""
        return np.array([per_picture([e.scores for e in s.scored], metric) for s in self.seeds])


@dataclass(frozen=True)
class ModelStats:
    """The size, latency and training data of a depthsal model."""

    name: str
    parameters: int
    file_bytes: int
    seconds: float  # single-thread CPU time from an image's files to its saliency map
    trained_on: str


@dataclass
class BenchmarkResults:
    """The scores of methods on datasets. The first method is tested against the others."""

    datasets: list[BenchmarkDataset]
    methods: list[str]
    runs: dict[tuple[str, str], MethodScores] = field(default_factory=dict)
    """Keyed by (dataset, method). A method may lack a dataset, but never some of its images."""
    models: list[ModelStats] = field(default_factory=list)
    without_depth: dict[str, str] = field(default_factory=dict)
    """Maps a model's method name to that of its RGB-only run, if there is one."""
    training_overlaps: dict[tuple[str, str], str] = field(default_factory=dict)
    """Descriptions of test images in a model's training data, keyed by (dataset, method)."""

    @property
    def has_seeds(self) -> bool:
        """Whether any method has several seeds."""
        return any(len(run.seeds) > 1 for run in self.runs.values())

    def get_runs(self, dataset: BenchmarkDataset) -> dict[str, MethodScores]:
        """Return the runs on `dataset`, keyed by method."""
        name = dataset.name
        return {m: self.runs[name, m] for m in self.methods if (name, m) in self.runs}

    def get_scores(self, method: str, metrics: tuple[str, ...]) -> dict[tuple[str, str], float]:
        """Return the `metrics` of `method`, averaged over seeds and keyed by (dataset, metric)."""
        return {
            (dataset, metric): float(run.get_per_seed(metric).mean())
            for (dataset, run_method), run in self.runs.items()
            if run_method == method
            for metric in metrics
        }
