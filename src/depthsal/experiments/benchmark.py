"""Scoring of several methods on several datasets, and detection of training overlap."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from depthsal.errors import UsageError, format_list
from depthsal.evaluation.directories import ScoredMap
from depthsal.evaluation.protocols import normalize_dataset_name
from depthsal.evaluation.results import BenchmarkDataset, BenchmarkResults, MethodScores, ScoredMaps
from depthsal.experiments.cache import BenchmarkCache
from depthsal.experiments.methods import MapSource, Method, ModelMethod
from depthsal.io.masks import read_mask
from depthsal.io.pairing.samples import Sample
from depthsal.parallel import ProgressReporter, map_in_threads
from depthsal.runtime.metadata import TrainingSet, compute_fingerprint, hash_name

type ScoredFile = tuple[Path, ScoredMap]

_PROBED_SIZE_COUNT = 32
"""The number of image sizes at which each test image's name is looked up in a training set."""


class Benchmark:
    """Scores `methods` on `datasets`. Construction validates the inputs, and writes nothing."""

    def __init__(
        self, datasets: Sequence[BenchmarkDataset], methods: Sequence[Method], cache: Path
    ) -> None:
        _validate_unique_names("dataset", [dataset.name for dataset in datasets])
        _validate_unique_names("method", [method.name for method in methods])
        self._datasets, self._methods, self._cache = datasets, methods, BenchmarkCache(cache)
        self._sources = {method.name: method.prepare(datasets, self._cache) for method in methods}
        for dataset in datasets:
            if not any(dataset.name in sources for sources in self._sources.values()):
                raise UsageError(f"no method has a subdirectory of maps named {dataset.name}")

    def run(
        self, *, jobs: int | None = None, progress: ProgressReporter | None = None
    ) -> BenchmarkResults:
        """Predict and score whatever is not cached, on `jobs` threads."""
        results = BenchmarkResults(list(self._datasets), list(self._sources))
        for dataset in self._datasets:
            for method, sources in self._sources.items():
                if dataset.name not in sources:
                    continue
                seeds = []
                for number, source in enumerate(sources[dataset.name], 1):
                    score_sample = partial(self._score, source)
                    files: Iterable[ScoredFile] = map_in_threads(
                        score_sample, dataset.samples, jobs
                    )
                    if progress:
                        title = f"{method}{f', run {number},' * (number > 1)} on {dataset.name}"
                        files = progress(files, title, len(dataset.samples))
                    maps, scored = zip(*files, strict=True)
                    seeds.append(ScoredMaps(list(maps), list(scored)))
                results.runs[dataset.name, method] = MethodScores(seeds)
        models = [method for method in self._methods if isinstance(method, ModelMethod)]
        # A model that runs with and without depth is timed once, in its first configuration.
        first_configs = {id(model.predictor): model for model in reversed(models)}
        timed = [model for model in models if model is first_configs[id(model.predictor)]]
        results.models = [model.measure_stats(self._datasets[0]) for model in timed]
        for dataset, model in product(self._datasets, models):
            if overlap := describe_training_overlap(model.predictor.info.training_data, dataset):
                results.training_overlaps[dataset.name, model.name] = overlap
        results.without_depth = {  # each model's RGB-only baseline
            model.name: other.name
            for model in models
            for other in models
            if other.predictor is model.predictor and model.use_depth and not other.use_depth
        }
        return results

    def _score(self, get_map_file: MapSource, sample: Sample) -> ScoredFile:
        map_file = get_map_file(sample)
        return map_file, self._cache.score_map(map_file, sample.mask, sample.image)


def _validate_unique_names(noun: str, names: list[str]) -> None:
    if not names:
        raise UsageError(f"a benchmark needs at least one {noun}")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise UsageError(f"more than one {noun} is named {name}; names must be unique")


def describe_training_overlap(
    training_data: Sequence[TrainingSet], dataset: BenchmarkDataset
) -> str:
    """Return a phrase that describes the images of `dataset` in `training_data`, or "" if none."""
    if not training_data:
        return ""
    sizes = {s.name: read_mask(s.mask, s.image).shape[::-1] for s in dataset.samples}
    canonical, phrases = normalize_dataset_name(dataset.name), []
    for training_set in training_data:
        # Its `names` are hashed, and `scenery` means that the images were only backgrounds.
        provenance = training_set.seen
        is_same_source = provenance and normalize_dataset_name(provenance.source) == canonical
        usage = " as backgrounds" * bool(provenance and provenance.scenery)
        if overlap := _find_overlap(training_set, sizes):
            source = f"as part of {training_set.name} ({format_list(overlap, 3)})"
            phrases.append(f"{len(overlap)} of these {len(sizes)} images{usage}, {source}")
        elif provenance and not provenance.names and is_same_source:
            # The source's images have only numeric names, which differ between copies.
            images = f"{training_set.pictures:,} images of {provenance.source}"
            phrases.append(f"{images}{usage}, which may include these")
    return ", and ".join(phrases)


def _find_overlap(training_set: TrainingSet, sizes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """Return the names in `sizes`, which maps each to (width, height), that are in `training_set`.

    Datasets that both number their images, such as HKU-IS and ECSSD, share some fingerprints by
    chance. More of their common names then have different sizes, and those matches are discarded.
    """
    fingerprints = set(training_set.fingerprints.split())
    name_hashes = set(training_set.seen.names.split() if training_set.seen else ())
    same_name = {name for name in sizes if hash_name(name) in name_hashes}
    remaining = {name: size for name, size in sizes.items() if name not in same_name}
    same_size = {
        n for n, size in remaining.items() if compute_fingerprint(n, *size) in fingerprints
    }
    common_sizes = [size for size, _ in Counter(sizes.values()).most_common(_PROBED_SIZE_COUNT)]
    conflict_count = sum(
        any(compute_fingerprint(name, *size) in fingerprints for size in common_sizes)
        for name in (remaining.keys() - same_size if same_size else ())
    )
    overlap = same_name if conflict_count > len(same_size) else same_name | same_size
    return [name for name in sizes if name in overlap]
