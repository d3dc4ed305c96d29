import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scoring_fixtures import (
    compute_shift_mae,
    make_square_mask,
    save_image,
    write_dataset,
    write_maps,
)

from depthsal.errors import DepthsalError, UsageError
from depthsal.evaluation import s_measure
from depthsal.evaluation.protocols import SPLITS
from depthsal.evaluation.report.tables import build_depth_gain_table
from depthsal.evaluation.results import BenchmarkDataset
from depthsal.experiments import cache
from depthsal.experiments.benchmark import Benchmark, describe_training_overlap
from depthsal.experiments.methods import MapDirectory, ModelMethod
from depthsal.io.pairing.samples import Sample, find_samples, read_names
from depthsal.runtime.metadata import TrainingSet, build_overlap_info, compute_fingerprint


class FakePredictor:
    """Shifts the mask by 0, 1 or 2 pixels for `near` bright, dark or None; by 4 without depth."""

    def __init__(self, path, trained_on=(), size=(32, 24)):
        path.write_text("weights")
        keys = " ".join(compute_fingerprint(name, *size) for name in trained_on)
        training_set = TrainingSet(
            name="TR", pictures=len(trained_on), depth="files", fingerprints=keys
        )
        self.path, self.call_count = path, 0
        self.info = SimpleNamespace(parameters=1234, training_data=[training_set])

    def __call__(self, photo, depth, near, **_):
        self.call_count += 1
        shift = {"bright": 0, "dark": 1, None: 2}[near] if depth else 4
        return SimpleNamespace(saliency=make_square_mask(shift).astype(np.float32))


@pytest.fixture
def dataset(tmp_path):
    return BenchmarkDataset("NJU2K", find_samples(write_dataset(tmp_path / "NJU2K", "ab")))


@pytest.fixture
def run_benchmark(tmp_path):
    """A function that runs a benchmark and returns its MAE by (dataset, method)."""

    def run(datasets, *methods):
        results = Benchmark(datasets, methods, tmp_path / "cache").run(jobs=1)
        return {key: run.get_per_seed("mae").item() for key, run in results.runs.items()}

    return run


@pytest.fixture
def scored_files(monkeypatch):
    """The map files that were scored rather than read from the cache."""
    files, original = [], cache.score_files

    def record_call(map_file, *others):
        files.append(map_file)
        return original(map_file, *others)

    monkeypatch.setattr(cache, "score_files", record_call)
    return files


def test_cache_scores_only_added_method(tmp_path, dataset, run_benchmark, scored_files):
    old = MapDirectory("old", write_maps(tmp_path / "old", {"a": 1, "b": 3}))
    new = MapDirectory("new", write_maps(tmp_path / "new", {"a": 4, "b": 6}))
    run_benchmark([dataset], old)
    scored_files.clear()
    moved = MapDirectory("renamed", old.directory.rename(tmp_path / "moved"))
    assert run_benchmark([dataset], moved, new) == pytest.approx(
        {("NJU2K", "renamed"): compute_shift_mae(2), ("NJU2K", "new"): compute_shift_mae(5)}
    )
    assert [path.parent for path in scored_files] == [new.directory] * 2


def test_cache_rescores_changed_map_or_mask(tmp_path, dataset, run_benchmark):
    method = MapDirectory("m", write_maps(tmp_path / "maps", {"a": 2, "b": 2}))
    run_benchmark([dataset], method)
    write_maps(method.directory, {"a": 0})
    save_image(dataset.samples[1].mask, make_square_mask(2))
    assert run_benchmark([dataset], method) == {("NJU2K", "m"): 0}


def test_cache_rescores_truncated_entry(tmp_path, dataset, run_benchmark):
    method = MapDirectory("m", write_maps(tmp_path / "maps", {"a": 2, "b": 2}))
    first = run_benchmark([dataset], method)
    entry = min((tmp_path / "cache").rglob("*.npz"))
    entry.write_bytes(entry.read_bytes()[:100])
    assert run_benchmark([dataset], method) == first


def test_cache_key_includes_polarity_and_use_of_depth(tmp_path, dataset, run_benchmark):
    predictor = FakePredictor(tmp_path / "model.onnx")
    for near, shift in [("bright", 0), ("dark", 1), (None, 2)]:
        actual = run_benchmark(
            [BenchmarkDataset("x", dataset.samples, near)],
            ModelMethod("with", predictor),
            ModelMethod("without", predictor, use_depth=False),
        )
        assert actual == pytest.approx(
            {("x", "with"): compute_shift_mae(shift), ("x", "without"): compute_shift_mae(4)}
        )


def test_depth_gain_table_pairs_model_with_its_rgb_only_run(tmp_path, dataset):
    one, two = (ModelMethod(name, FakePredictor(tmp_path / name)) for name in ("one", "two"))
    methods = [one, two, two.to_rgb_only()]
    results = Benchmark([dataset], methods, tmp_path / "cache").run()
    ((_, name, with_depth, without, gain, *_),) = build_depth_gain_table(results).rows
    expected = (
        s_measure(make_square_mask(2), make_square_mask()),
        s_measure(make_square_mask(4), make_square_mask()),
    )
    assert (name, with_depth.value, without.value) == ("two", *expected)
    assert gain.value == pytest.approx(expected[0] - expected[1])
    assert [(m.name, m.parameters, m.file_bytes) for m in results.models] == [
        ("one", 1234, len("weights")),
        ("two", 1234, len("weights")),
    ]


def test_model_method_reruns_only_for_changed_weights_or_inputs(tmp_path, dataset):
    predictor, sample = FakePredictor(tmp_path / "model.onnx"), dataset.samples[0]

    def count_calls():
        sources = ModelMethod("m", predictor).prepare([dataset], cache.BenchmarkCache(tmp_path))
        sources["NJU2K"][0](sample)
        return predictor.call_count

    assert (count_calls(), count_calls()) == (1, 1)
    for expected, changed in enumerate([predictor.path, sample.image, sample.depth], 2):
        changed.write_text("other")
        assert count_calls() == expected


def test_training_overlap_detects_mixed_nju2k_protocols(tmp_path, dataset):
    training_data = FakePredictor(
        tmp_path / "m.onnx", read_names(SPLITS["nju2k-train-1485"])
    ).info.training_data

    def describe_overlap(split):
        files = dataset.samples[0]
        samples = [Sample(n, files.image, None, files.mask) for n in read_names(SPLITS[split])]
        return describe_training_overlap(training_data, BenchmarkDataset("NJU2K", samples))

    assert describe_overlap("nju2k-test-500") == ""
    assert describe_overlap("nju2k-test-485").startswith("374 of these 485 images, as part of TR")


@pytest.mark.parametrize(
    ("trained_on", "source", "directory", "names", "expected"),
    [
        (["0001", "img_2"], "DUTS", "Mine", ["0001", "img_2"], ""),
        (["1_02-08-35"], None, "NLPR", ["1_02-08-35"], ""),
        (["1_02-08-35"], "NLPR", "Mine", ["1_02-08-35", "x"], "1 of these 2 images"),
        (["1_02-08-35"], "NLPR", "NLPR", ["1_02-09-11"], ""),
        (["00003"], "NYU Depth v2", "nyu_v2", ["4"], "1 images of NYU Depth v2"),
    ],
)
def test_training_overlap_detects_resized_copies_by_name(
    tmp_path, trained_on, source, directory, names, expected
):
    (training_set,) = FakePredictor(
        tmp_path / "m.onnx", trained_on, size=(640, 480)
    ).info.training_data
    training_set.seen = source and build_overlap_info(trained_on, source)
    resized_copy = BenchmarkDataset(
        directory, find_samples(write_dataset(tmp_path / directory, names))
    )
    actual = describe_training_overlap([training_set], resized_copy)
    assert actual.startswith(expected) if expected else actual == ""


@pytest.mark.parametrize(
    ("training_widths", "expected"),
    [([32, 40, 32, 40], "4 of these 4"), ([32, 40], "2 of these 4"), ([32, 32, 40, 32], "")],
)
def test_training_overlap_ignores_chance_matches_of_numbered_images(
    tmp_path, training_widths, expected
):
    samples = []
    for index, width in enumerate([32, 40, 32, 40]):
        path = tmp_path / f"{index:04}.png"
        Image.new("L", (width, 24)).save(path)
        samples.append(Sample(path.stem, path, None, path))
    hashes = [compute_fingerprint(f"{i:04}", width, 24) for i, width in enumerate(training_widths)]
    training_set = TrainingSet(name="T", pictures=4, depth="none", fingerprints=" ".join(hashes))
    actual = describe_training_overlap([training_set], BenchmarkDataset("ECSSD", samples))
    assert actual.partition(" images")[0] == expected


def test_map_directory_finds_subdirectory_by_dataset_alias(tmp_path, dataset, run_benchmark):
    both, one = MapDirectory("both", tmp_path / "both"), MapDirectory("one", tmp_path / "one")
    write_maps(both.directory / "njud", {"a": 1, "b": 1})
    write_maps(both.directory / "Mine", {"a": 2, "b": 2})
    shutil.copytree(both.directory / "Mine", one.directory / "mine")
    assert run_benchmark(
        [dataset, BenchmarkDataset("mine", dataset.samples)], both, one
    ) == pytest.approx(
        {
            ("NJU2K", "both"): compute_shift_mae(1),
            ("mine", "both"): compute_shift_mae(2),
            ("mine", "one"): compute_shift_mae(2),
        }
    )


def test_map_directory_rejects_flat_layout_for_two_datasets(tmp_path, dataset, run_benchmark):
    flat = MapDirectory("m", write_maps(tmp_path / "maps", {"a": 1, "b": 1}))
    with pytest.raises(DepthsalError, match="needs a subdirectory"):
        run_benchmark([dataset, BenchmarkDataset("other", dataset.samples)], flat)


def test_benchmark_rejects_duplicate_method_names(tmp_path, dataset, run_benchmark):
    with pytest.raises(UsageError, match="more than one method is named m"):
        run_benchmark([dataset], MapDirectory("m", tmp_path), MapDirectory("m", tmp_path))
