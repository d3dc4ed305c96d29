"""The assignment of the user's datasets to a study's training and test sets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from depthsal.errors import DepthsalError, UsageError, format_list
from depthsal.evaluation.protocols import PROTOCOLS, SPLITS, normalize_dataset_name
from depthsal.io.pairing.layouts import SplitName, find_splits
from depthsal.io.pairing.samples import find_samples, read_names
from depthsal.scene import Polarity
from depthsal.training.data import MaskDataset

PAPER_SPLITS = {
    "NJU2K": ("nju2k-train-1400", "nju2k-test-485"),
    "NLPR": ("nlpr-train-650", "nlpr-test-300"),
}
"""The training and test splits of the datasets on which both papers train."""
PAPER_TEST_SETS = ("STEREO", "LFSD", "DES")
"""The datasets that both papers use in full for testing."""
TEST_SET_SIZES = {p.dataset: p.image_count for p in PROTOCOLS if not p.split}
HOLD_OUT_STRIDE = 5  # every fifth image is held out if there is no test set

type DatasetSource = tuple[Path, str, Polarity | None]
"""A dataset's directory, its name, and its depth polarity if the user specified one."""


@dataclass
class Split:
    """A study's training sets and test sets."""

    training: list[MaskDataset] = field(default_factory=list)
    tests: list[MaskDataset] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # warnings about missing or extra images
    explicit_polarity: set[str] = field(default_factory=set)  # datasets named in --near


def find_dataset_directories(directory: Path) -> list[Path]:
    """Return `directory` if it is a dataset, and otherwise its subdirectories that are datasets."""
    if find_splits(directory):
        return [directory]
    children = sorted(child for child in directory.glob("[!.]*") if child.is_dir())
    return [child for child in children if find_splits(child)] or [directory]


def split_datasets(
    data: Sequence[DatasetSource], tests: Sequence[DatasetSource], *, lite: bool
) -> Split:
    """Split the benchmarks in `data` as the papers do. Other training data requires `lite`."""
    names = Counter(normalize_dataset_name(name) for _, name, _ in [*data, *tests])
    if duplicates := [name for name, count in names.items() if count > 1]:
        raise UsageError(f"two directories are {duplicates[0]}; pass each dataset once")
    split = Split(tests=[_open_dataset(source, "test") for source in tests])
    split.explicit_polarity = {name for _, name, polarity in [*data, *tests] if polarity}
    # Sorted, so that the order of the arguments does not change the training samples.
    for source in sorted(data, key=lambda source: normalize_dataset_name(source[1])):
        directory, name, _ = source
        if (benchmark := normalize_dataset_name(name)) in PAPER_SPLITS:
            _apply_paper_splits(source, *PAPER_SPLITS[benchmark], split)
        elif benchmark in TEST_SET_SIZES:
            split.tests.append(_open_dataset(source, "test"))
            if (count := len(split.tests[-1].samples)) != TEST_SET_SIZES[benchmark]:
                split.warnings.append(
                    f"{name} has {count} images, not {TEST_SET_SIZES[benchmark]}."
                )
        elif lite:
            split.training.append(_open_dataset(source, "train"))
            if "test" in find_splits(directory):
                split.tests.append(_open_dataset(source, "test"))
        else:
            raise UsageError(
                f"{directory} is not named after one of the papers' datasets "
                f"({', '.join([*PAPER_SPLITS, *PAPER_TEST_SETS])}). Pass it to --test to score "
                "on it, or add --lite to train on it"
            )
    if not lite:
        with_depth = {normalize_dataset_name(d.name) for d in split.training if d.polarity}
        if missing := [name for name in PAPER_SPLITS if name not in with_depth]:
            raise UsageError(
                f"the paper trains on NJU2K and NLPR, but --data has no {missing[0]} with depth"
            )
    if not split.training:
        raise UsageError("--data contains only test sets, so there is nothing to train on")
    if not split.tests:
        _hold_out_test_data(split)
    if rgb_only := [dataset.name for dataset in split.tests if dataset.polarity is None]:
        raise UsageError(f"{rgb_only[0]} has no depth files, which every test set requires")
    return split


def _open_dataset(source: DatasetSource, split: SplitName) -> MaskDataset:
    directory, name, polarity = source
    return MaskDataset.from_samples(name, find_samples(directory, split=split), polarity)


def _apply_paper_splits(
    source: DatasetSource, train_split: str, test_split: str, split: Split
) -> None:
    """Merge any existing splits of `source`, often a later convention's, and apply the papers'."""
    directory, name, polarity = source
    splits = list(find_splits(directory)) or [None]
    samples = {s.name: s for split in splits for s in find_samples(directory, split=split)}
    dataset = MaskDataset.from_samples(name, list(samples.values()), polarity)
    for split_name, datasets in [(train_split, split.training), (test_split, split.tests)]:
        listed = read_names(SPLITS[split_name])
        if missing := [sample_name for sample_name in listed if sample_name not in samples]:
            if len(missing) == len(listed):
                raise DepthsalError(
                    f"{name} has no image of {split_name} ({format_list(missing, 2)}). Restore the "
                    "original file names, or rename the directory and pass --lite"
                )
            summary = f"{name} lacks {len(missing)} images of {split_name}"
            split.warnings.append(f"{summary}: {format_list(missing)}.")
        present = [samples[n] for n in listed if n in samples]
        datasets.append(MaskDataset(name, present, dataset.polarity))


def _hold_out_test_data(split: Split) -> None:
    """Test on measured depth: whole datasets if RGB-only ones can train, or else a subset."""
    with_depth = [dataset for dataset in split.training if dataset.polarity]
    if not with_depth:
        raise UsageError("a study is scored on measured depth; pass an RGB-D dataset to --test")
    if len(with_depth) < len(split.training):
        split.tests = with_depth
        split.training = [dataset for dataset in split.training if not dataset.polarity]
        return
    split.training = []
    for dataset in with_depth:
        if len(dataset.samples) < 2:
            raise UsageError(f"{dataset.name} has one image, too few for both training and testing")
        held_out = dataset.samples[::HOLD_OUT_STRIDE]
        remaining = [sample for n, sample in enumerate(dataset.samples) if n % HOLD_OUT_STRIDE]
        split.training.append(MaskDataset(dataset.name, remaining, dataset.polarity))
        split.tests.append(MaskDataset(dataset.name, held_out, dataset.polarity))
