"""The two types of benchmark method: a depthsal model, and a directory of saliency maps."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from depthsal.arrays import UInt8Array
from depthsal.batch.cache_keys import compute_output_keys, compute_program_key
from depthsal.errors import DepthsalError, UsageError, format_list, format_option
from depthsal.evaluation.histogram import to_uint8_map
from depthsal.evaluation.maps import find_maps
from depthsal.evaluation.protocols import normalize_dataset_name
from depthsal.evaluation.results import BenchmarkDataset, ModelStats
from depthsal.experiments.cache import BenchmarkCache
from depthsal.io.discovery.pairs import InputPair
from depthsal.io.options import ReadOptions
from depthsal.io.pairing.matching import list_files
from depthsal.io.pairing.samples import Sample
from depthsal.options import Settings
from depthsal.outputs import OutputType
from depthsal.predictor import Predictor
from depthsal.runtime.metadata import TrainingSet
from depthsal.scene import Polarity

type MapSource = Callable[[Sample], Path]
"""Returns the file of a sample's saliency map, predicting it first if necessary."""

TIMED_IMAGE_COUNT = 8


@dataclass(frozen=True)
class MapDirectory:
    """Precomputed saliency maps in one subdirectory per dataset, or flat for a single dataset."""

    name: str
    directory: Path

    def prepare(
        self, datasets: Sequence[BenchmarkDataset], cache: BenchmarkCache
    ) -> dict[str, list[MapSource]]:
        """Return a map source for each of `datasets` that has maps; raise if any are incomplete."""
        has_maps = bool(list_files(self.directory))
        children = sorted(child for child in self.directory.iterdir() if child.is_dir())
        sources = {}
        for dataset in datasets:
            canonical = normalize_dataset_name(dataset.name)
            aliases = [c for c in children if normalize_dataset_name(c.name) == canonical]
            matches = [child for child in aliases if child.name == dataset.name] or aliases
            if len(matches) > 1:
                paths = f"{matches[0]} and {matches[1].name}"
                raise DepthsalError(f"both {paths} match the dataset {dataset.name}")
            if matches or (has_maps and len(datasets) == 1):
                directory = matches[0] if matches else self.directory
                sources[dataset.name] = [_make_map_source(directory, dataset)]
        if not sources:
            expected = format_list(dataset.name for dataset in datasets)
            raise DepthsalError(
                f"{self.directory} needs a subdirectory of maps for each dataset: {expected}"
            )
        return sources


def _make_map_source(directory: Path, dataset: BenchmarkDataset) -> MapSource:
    maps, _ = find_maps(directory, dataset.names)
    return lambda sample: maps[sample.name]


@dataclass(frozen=True)
class ModelMethod:
    """A depthsal model, run through its `Predictor`, and those of its other training seeds."""

    name: str
    predictor: Predictor
    use_depth: bool = True
    read_options: ReadOptions = field(default_factory=ReadOptions)  # each dataset overrides `near`
    other_seeds: Sequence[Predictor] = ()

    def __post_init__(self) -> None:
        for key in ("parameters", "inputs", "training_data"):
            if any(
                getattr(p.info, key) != getattr(self.predictor.info, key) for p in self.other_seeds
            ):
                raise UsageError(
                    f"the models of {self.name} differ in their {key.replace('_', ' ')}, so they "
                    f"are not seeds of one method; pass each with its own {format_option('model')}"
                )

    def prepare(
        self, datasets: Sequence[BenchmarkDataset], cache: BenchmarkCache
    ) -> dict[str, list[MapSource]]:
        """Return each seed's map source for each of `datasets`. Maps are stored in `cache`."""
        return {
            dataset.name: [
                self._make_map_source(predictor, dataset.polarity, cache)
                for predictor in (self.predictor, *self.other_seeds)
            ]
            for dataset in datasets
        }

    def to_rgb_only(self) -> ModelMethod:
        """Return a separate method that runs the same model on RGB only."""
        return replace(self, name=f"{self.name}, no depth", use_depth=False)

    def measure_stats(self, dataset: BenchmarkDataset) -> ModelStats:
        """Measure the model's size, and its latency on a few images of `dataset`.

        The latency is process CPU time, so nothing else may run in this process meanwhile.
        """
        samples = dataset.samples[:: max(len(dataset.samples) // TIMED_IMAGE_COUNT, 1)]
        samples, predictor = samples[:TIMED_IMAGE_COUNT], self.predictor
        self._predict(predictor, samples[0], dataset.polarity)  # warm-up
        start = time.process_time()
        for sample in samples:
            self._predict(predictor, sample, dataset.polarity)
        seconds = (time.process_time() - start) / len(samples)
        trained_on = ", ".join(map(_describe_training_set, predictor.info.training_data))
        size = predictor.path.stat().st_size
        return ModelStats(self.name, predictor.info.parameters, size, seconds, trained_on)

    def _predict(
        self, predictor: Predictor, sample: Sample, polarity: Polarity | None
    ) -> UInt8Array:
        depth = sample.depth if self.use_depth else None
        options = vars(self._get_read_options(polarity))
        return to_uint8_map(predictor(sample.image, depth, **options).saliency)

    def _get_read_options(self, polarity: Polarity | None) -> ReadOptions:
        if self.use_depth:
            return replace(self.read_options, near=polarity)
        return ReadOptions(side_by_side=self.read_options.side_by_side, no_depth=True)

    def _make_map_source(
        self, predictor: Predictor, polarity: Polarity | None, cache: BenchmarkCache
    ) -> MapSource:
        program = compute_program_key(predictor.path)
        settings = Settings(reading=self._get_read_options(polarity))

        def get_map_file(sample: Sample) -> Path:
            pair = InputPair(sample.image, sample.depth if self.use_depth else None)
            (key,) = compute_output_keys(program, pair, settings, [OutputType.MAP]).values()
            return cache.get_map_file(key, lambda: self._predict(predictor, sample, polarity))

        return get_map_file


def _describe_training_set(dataset: TrainingSet) -> str:
    # `seen` is the overlap metadata, `scenery` marks backgrounds, `pictures` is the image count.
    usage = ", as scenery" * bool(dataset.seen and dataset.seen.scenery)
    depth = ", simulated depth" * (dataset.depth == "simulated")
    return f"{dataset.name} ({dataset.pictures:,}{usage}{depth})"


type Method = MapDirectory | ModelMethod
