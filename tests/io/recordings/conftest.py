import json

import pytest
from result_builders import write_model


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


@pytest.fixture
def run_track(cli, tmp_path):
    """Run `track` with a model that segments the nearest pixels, or red ones without depth."""
    model = write_model(tmp_path / "toy.onnx")
    return lambda arguments: cli("track", *arguments.split(), "--model", model, "--no-refine")


@pytest.fixture
def track_objects(run_track):
    """Run `track`, assert that it succeeds, and return the first object of each frame."""

    def run_and_parse(arguments):
        exit_code, stdout, stderr = run_track(f"{arguments} -o -")
        assert exit_code == 0, stderr
        return [json.loads(line)["objects"][0] for line in stdout.splitlines()]

    return run_and_parse
