"""A run directory as the model of `Predictor` and of the commands."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
from toy_datasets import write_toy_dataset

from depthsal import DepthsalError, Predictor, UsageError
from depthsal.networks import load
from depthsal.parallel import map_in_threads
from depthsal.runtime.run_exports import BEST_FILENAME, CHECKPOINT_FILENAME
from depthsal.runtime.weights import find_model
from depthsal.training import Preprocessing, exporting
from depthsal.training.checkpoint import Checkpoint
from depthsal.web.app import load_predictors

STORED_RUN = Path(__file__).parents[1] / "stored" / "format-1" / "run"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPTHSAL_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(STORED_RUN, tmp_path / "my.run")


@pytest.fixture
def exported_steps(monkeypatch):
    """Replace the exporter by one that writes the checkpoint's step, and return its calls."""
    steps = []

    def write_step(checkpoint, path):
        steps.append(checkpoint.info.update)
        path.parent.mkdir()
        path.write_text(str(steps[-1]))

    monkeypatch.setattr(exporting, "export_checkpoint", write_step)
    return steps


def write_checkpoint(path, **changes):
    checkpoint = Checkpoint.read(STORED_RUN)
    Checkpoint(checkpoint.info.model_copy(update=changes), checkpoint.tensors).write(path)


def test_commands_accept_read_only_run_directory(tmp_path, run, cli):
    directory = write_toy_dataset(tmp_path / "toys", count=2)
    files, contents = (directory / "RGB/0.png", directory / "depth/0.png"), sorted(run.iterdir())
    run.chmod(0o555)
    actual = Predictor(run)(*files, near="bright").maps["saliency"]
    with torch.no_grad():
        expected = load(run)(*Preprocessing.of(run)(*files, near="bright")).logits.sigmoid()
    assert actual == pytest.approx(expected[0, 0].numpy(), abs=1e-4)
    for arguments in (
        ("predict", files[0], "--depth", files[1], "-o", tmp_path / "map.png"),
        ("track", directory / "RGB", "--depth", directory / "depth", "-o", tmp_path / "a.jsonl"),
        ("benchmark", directory, "-o", tmp_path / "report"),
    ):
        exit_code, _, stderr = cli(*arguments, "--model", run)
        assert exit_code == 0, stderr
    assert list(load_predictors([str(run)], 1, "cpu")) == ["my.run"]
    assert sorted(run.iterdir()) == contents
    run.chmod(0o755)


def test_parallel_lookups_export_once(run, exported_steps):
    assert len(set(map_in_threads(find_model, [run] * 4, jobs=4))) == 1
    assert exported_steps == [1]


def test_export_follows_latest_and_best_checkpoints(run, exported_steps):
    assert find_model(run).read_text() == "1"
    write_checkpoint(run / CHECKPOINT_FILENAME, update=5, validated=True)
    assert find_model(run).read_text() == "5"
    write_checkpoint(run / BEST_FILENAME, update=3)
    assert find_model(run).read_text() == "3"


def test_checkpoint_replaced_during_lookup_is_not_cached_under_old_key(
    run, exported_steps, monkeypatch
):
    def replace_then_read(path, read_best=Checkpoint.read_best):
        write_checkpoint(run / CHECKPOINT_FILENAME, update=2)
        return read_best(path)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "read_best", replace_then_read)
        assert find_model(run).read_text() == "2"
    shutil.copy(STORED_RUN / CHECKPOINT_FILENAME, run)
    assert find_model(run).read_text() == "1"


def test_only_first_lookup_needs_pytorch(run, exported_steps, monkeypatch):
    path = find_model(run)
    monkeypatch.setitem(sys.modules, "depthsal.training.exporting", None)
    assert find_model(run) == path
    path.unlink()
    with pytest.raises(DepthsalError, match=r"exporting the run .*my\.run.*'train' extra"):
        find_model(run)


def test_lookup_errors_name_cause(tmp_path, run):
    with pytest.raises(UsageError, match="not a run directory"):
        find_model(tmp_path)
    (tmp_path / "cache").touch()
    with pytest.raises(DepthsalError, match="Set DEPTHSAL_CACHE"):
        find_model(run)
