import numpy as np
import pytest
from file_builders import make_rgb
from result_builders import write_model
from toy_inputs import save_array


@pytest.fixture
def predict(cli, tmp_path, monkeypatch):
    """Run `predict` with the toy model in an empty directory; return (status, stdout + stderr)."""
    model = write_model(tmp_path / "toy.onnx")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")

    def run_predict(command_line, *extra_arguments):
        arguments = [*command_line.split(), *extra_arguments]
        status, stdout, stderr = cli(
            "predict", *arguments, *["--model", model] * ("--model" not in arguments)
        )
        return status, stdout + stderr

    return run_predict


@pytest.fixture
def two_block_scene(predict):
    """Write `a.png` and `d.png`, whose depth has blocks at 800 and 1200 mm."""
    values = np.full((48, 64), 3000, np.uint16)
    values[28:44, 40:60], values[2:16, 40:60] = 800, 1200
    save_array("a.png", make_rgb())
    save_array("d.png", values)
