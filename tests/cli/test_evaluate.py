import json

import numpy as np
import pytest
from scoring_fixtures import SHAPE, compute_shift_mae, save_image, write_maps

TOOLBOX_KEYS = "s_measure weighted_f mae adaptive_f mean_f max_f adaptive_e mean_e max_e"


@pytest.fixture
def directories(tmp_path):
    return (
        write_maps(tmp_path / "mine", {"a": 1, "[b]": 3}),
        write_maps(tmp_path / "masks", {"a": 0, "[b]": 0}),
    )


def test_evaluate_prints_only_json_with_resized_and_empty_counts(cli, directories):
    maps, masks = directories
    save_image(masks / "empty.png", np.zeros(SHAPE, bool))
    save_image(maps / "empty.png", np.zeros((5, 5), bool))
    status, out, err = cli("evaluate", maps, masks, "--json", "--per-image")
    summary = json.loads(out)
    assert status == 0
    assert set(TOOLBOX_KEYS.split()) < set(summary)
    assert (summary["method"], summary["images"]) == ("mine", 3)
    assert (summary["resized_maps"], summary["empty_masks"]) == (1, 1)
    assert summary["mae"] == pytest.approx(compute_shift_mae(4 / 3))
    assert summary["per_image"]["[b]"]["mae"] == pytest.approx(compute_shift_mae(3))
    assert err.count("1 (empty)") == 2


def test_evaluate_table_does_not_truncate_values_or_names(cli, directories):
    status, out, _ = cli("evaluate", *directories, "--per-image")
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines() if line}
    assert status == 0
    assert rows["MAE"] == ["0.0417"]
    assert rows["[b]"][2] == "0.0625"


def test_evaluate_rejects_missing_map_unless_names_exclude_it(cli, directories, tmp_path):
    (directories[0] / "[b].png").unlink()
    status, out, err = cli("evaluate", *directories, "--json")
    assert (status, out) == (1, "")
    assert "no map for 1 of 2 masks: [b]" in err
    (tmp_path / "names.txt").write_text("a\n")
    _, out, _ = cli("evaluate", *directories, "--json", "--names", tmp_path / "names.txt")
    assert json.loads(out)["mae"] == pytest.approx(compute_shift_mae(1))


def test_evaluate_names_corrupt_map(cli, directories):
    (directories[0] / "a.png").write_text("<html>")
    status, _, err = cli("evaluate", *directories)
    assert status == 1
    assert str(directories[0] / "a.png") in err


def test_evaluate_rejects_directory_without_masks(cli, directories, tmp_path):
    status, _, err = cli("evaluate", directories[0], tmp_path)
    assert status == 1
    assert "no images" in err
