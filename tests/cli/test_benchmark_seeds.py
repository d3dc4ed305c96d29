"""A directory of models, one per seed, as one row of `depthsal benchmark`."""

import csv
import statistics
from pathlib import Path

import numpy as np
import onnx
import pytest
from result_builders import write_model
from toy_datasets import write_toy_dataset

from depthsal.evaluation import paired_t_test
from depthsal.runtime.metadata import ModelInfo


def write_seed(path, exponent, parameter_count=0):
    """Write a toy model whose saliency is the inverse depth to the power of `exponent`."""
    path.parent.mkdir(exist_ok=True)
    model = onnx.load(write_model(path))
    next(n for n in model.graph.node if n.output == ["saliency"]).output[0] = "base"
    model.graph.node.append(onnx.helper.make_node("Constant", [], ["power"], value_float=exponent))
    model.graph.node.append(onnx.helper.make_node("Pow", ["base", "power"], ["saliency"]))
    info = ModelInfo.model_validate_json(model.metadata_props[0].value)
    info.parameters = parameter_count
    model.metadata_props[0].value = info.model_dump_json()
    onnx.save(model, path)
    return path


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


@pytest.fixture(autouse=True)
def seeds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_toy_dataset(tmp_path / "toys")
    return [write_seed(tmp_path / "ours" / f"{n}.onnx", float(n)) for n in (1, 2, 4)]


def test_seed_row_has_mean_and_sd_of_separate_rows(cli, seeds):
    models = [f"--model={model}" for model in ("ours", *seeds)]
    assert cli("benchmark", "toys", *models, "--near", "bright", "-o", "out")[0] == 0
    pooled, *separate = read_rows("out/main.csv")
    assert [row["Seeds"] for row in (pooled, *separate)] == ["3", "1", "1", "1"]
    for heading in ("toys (4) S", "toys (4) max F", "toys (4) max E", "toys (4) MAE"):
        values = [float(row[heading]) for row in separate]
        mean, sd = statistics.mean(values), statistics.stdev(values)
        actual = float(pooled[heading]), float(pooled[f"{heading} SD"])
        assert actual == pytest.approx((mean, sd), abs=1e-7)
        assert [row[f"{heading} SD"] for row in separate] == [""] * 3
        assert rf"{mean:.3f} $\pm$ {sd:.3f}" in Path("out/main.tex").read_text("utf-8")
    assert sd > 0.01

    errors = np.reshape([float(row["mae"]) for row in read_rows("out/per-image.csv")], (6, 4))
    np.testing.assert_array_equal(errors[:3], errors[3:])
    test = next(row for row in read_rows("out/tests.csv") if row["Metric"] == "MAE")
    assert float(test["p"]) == pytest.approx(paired_t_test(errors[:3], errors[3]).p, abs=1e-6)
    assert float(test["p"]) > 2 * paired_t_test(errors[:3].mean(0), errors[3]).p


def test_different_networks_are_not_averaged(cli):
    write_seed(Path("ours/other.onnx"), 1.0, parameter_count=5)
    exit_code, _, stderr = cli("benchmark", "toys", "--model", "ours", "-o", "out")
    assert (exit_code, "differ in their parameters" in stderr) == (2, True)
