import pytest

from depthsal.errors import UsageError
from depthsal.evaluation.protocols import (
    SPLITS,
    count_training_overlaps,
    recognise_protocol,
    resolve_name_list,
)
from depthsal.io.pairing.samples import read_names


def read_split(split):
    return read_names(resolve_name_list(split))


def test_split_sizes_match_their_names():
    sizes = {split: len(set(read_split(split))) for split in SPLITS}
    assert len(sizes) == 9
    assert sizes == {split: int(split.rsplit("-")[-1]) for split in SPLITS}


@pytest.mark.parametrize(
    ("splits", "total"),
    [
        ("nju2k-train-1400 nju2k-val-100 nju2k-test-485", 1985),
        ("nju2k-train-1485 nju2k-test-500", 1985),
        ("nlpr-train-650 nlpr-val-50 nlpr-test-300", 1000),
        ("nlpr-train-700 nlpr-test-300", 1000),
    ],
)
def test_splits_of_protocol_are_disjoint(splits, total):
    assert len({name for split in splits.split() for name in read_split(split)}) == total


def test_count_training_overlaps_finds_nju2k_but_not_nlpr():
    assert count_training_overlaps(read_split("nju2k-test-485")) == {"nju2k-train-1485": 374}
    assert count_training_overlaps(read_split("nju2k-test-500")) == {"nju2k-train-1400": 359}
    assert count_training_overlaps(read_split("nlpr-test-300")) == {}


def test_recognise_protocol_by_image_names():
    papers = ("icnet-table1", "cpfp-table1", "icnet-table3", "cpfp-table2")
    assert recognise_protocol("mine", read_split("nju2k-test-485")).tables == papers
    assert recognise_protocol("mine", read_split("nju2k-test-500")).tables == ("recent",)
    assert recognise_protocol("NJU2K", [*read_split("nju2k-test-485")[1:], "other"]) is None


def test_recognise_protocol_by_dataset_name_and_size():
    numeric_names = [str(number) for number in range(135)]
    assert recognise_protocol("RGBD-135", numeric_names).dataset == "DES"
    assert recognise_protocol("DES", numeric_names[1:]) is None
    assert recognise_protocol("mine", numeric_names) is None


def test_resolve_name_list_error_lists_bundled_splits():
    with pytest.raises(UsageError, match="nlpr-test-300"):
        resolve_name_list("nlpr-test")
