from pathlib import Path

import pytest
from file_builders import make_rgb
from result_builders import read_pixels
from toy_inputs import save_array


@pytest.fixture(params=["predict", "track"])
def run_command(request, predict, cli, tmp_path):
    save_array("in/a.png", make_rgb())
    model = tmp_path / "toy.onnx"
    return lambda arguments: cli(request.param, "in", *arguments.split(), "--model", model)


@pytest.mark.parametrize("options", ["--background white", "--crop", "--size 40x30"])
def test_cutout_option_implies_cutout(run_command, options):
    assert run_command(f"{options} -o implied")[0] == 0
    assert run_command(f"{options} --output cutout -o explicit")[0] == 0
    assert read_pixels("implied/a.png").ndim == 3
    assert Path("implied/a.png").read_bytes() == Path("explicit/a.png").read_bytes()


def test_explicit_output_is_not_replaced_by_cutout(run_command):
    assert "--crop has no effect" in run_command("--crop --output map -o out")[2]
    assert read_pixels("out/a.png").ndim == 2


@pytest.mark.parametrize("arguments", ["--output out.png", "--output=out.png -o out"])
def test_path_as_output_type_names_short_option(run_command, arguments):
    status, _, stderr = run_command(arguments)
    assert status == 2 and "-o out.png" in stderr and "cutout" in stderr


@pytest.mark.parametrize("name", ["out.jsonl", "out.mcap", "out.mp4"])
def test_file_name_is_not_taken_for_output_directory(predict, name):
    save_array("in/a.png", make_rgb())
    status, output = predict(f"in --output objects -o {name}")
    assert (status, "must be a directory" in output, Path(name).exists()) == (2, True, False)


def test_summary_names_no_location_if_every_image_failed(predict):
    save_array("in/a.png", make_rgb())
    assert predict("in --max-distance 1 -o out")[1].count("1 failed.\n") == 1
