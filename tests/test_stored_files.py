"""Files written by release 0.5.0 must open in every later release. Never regenerate them.

The networks have their full architectures. Their weights repeat a short pattern, so that the files
compress to a few kilobytes. `network-outputs.npz` has the outputs that 0.5.0 computed from them.
"""

import json
import lzma
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from depthsal import Predictor
from depthsal.io.writing.provenance import read_provenance
from depthsal.runtime.session import Session

STORED_DIRECTORY = Path(__file__).parent / "stored" / "release-0.5.0"
INPUT_SHAPES = {
    "instance-head": {
        "rgb": (3, 64),
        "depth": (2, 64),
        "saliency": (1, 64),
        "features": (240, 4),
    },
    "prompt-decoder": {
        "rgb": (3, 224),
        "depth": (2, 224),
        "saliency": (1, 224),
        "features": (1216, 16),
        "instances": (17, 56),
        "prompts": (3, 224),
    },
    "refiner-lite": {"rgb": (3, 64), "depth": (2, 64), "coarse": (1, 64)},
}
"""For each network, the channel count and the size of its square inputs, in order."""

PREDICT = "predict frames/1.png --depth depth/1.png --model fast --depth-scale 1000"
COMMANDS = {
    "objects.json": f"{PREDICT} --intrinsics 60,60,31.5,23.5 --output objects",
    "mask.png": f"{PREDICT} --output mask",
    "prompted.png": f"{PREDICT} --output mask --point 30,20",
    "map.jpg": f"{PREDICT} --output map",
    "cutout.webp": f"{PREDICT} --output cutout",
    "labels.tiff": f"{PREDICT} --output labels",
    "labels.mkv": "track frames --depth depth --depth-scale 1000 --output labels",
}
"""The command that wrote each stored result, from the frames of `create_square_scene`."""
PROVENANCE = {
    "objects.json": (
        "49c13492ff26b6eee0077b84",
        "depthsal-origin objects 1c704340c9b1 7a5b3e7011e2",
    ),
    "mask.png": ("0137cdbd504893892c118eda", "depthsal-origin mask 1c704340c9b1 7a5b3e7011e2"),
    "prompted.png": (
        "ff14b0308651791cc4627cad",
        "depthsal-origin mask 1c704340c9b1 7a5b3e7011e2 chosen 0137cdbd504893892c118eda",
    ),
    "map.jpg": ("84ccad1de441462ffe428193", "depthsal-origin map 1c704340c9b1 7a5b3e7011e2"),
    "cutout.webp": ("c028a1ba070c7001027c04cc", "depthsal-origin cutout 1c704340c9b1 7a5b3e7011e2"),
    "labels.tiff": ("980920f19333f09e71205788", "depthsal-origin labels 1c704340c9b1 7a5b3e7011e2"),
    "labels.mkv": ("8ee32cf979efd64c5455c04d", "depthsal-origin labels 1c704340c9b1 7a5b3e7011e2"),
}
"""The cache key and the origin in each stored result."""


def create_square_scene():
    """Return the RGB image and the depth in millimetres of a bright square in front of a wall."""
    y, x = np.mgrid[:48, :64]
    square = (abs(y - 20) < 9) & (abs(x - 30) < 11)
    rgb = np.dstack([40 + 150 * square + x] * 3).astype(np.uint8)
    return rgb, (3000 - 2000 * square - 9 * y).astype(np.uint16)


def create_network_inputs(network_name):
    """Return a batch of one for each input, by name: a sinusoid in [0, 1]."""
    inputs = {}
    for index, (name, (channels, size)) in enumerate(INPUT_SHAPES[network_name].items()):
        values = np.sin(np.arange(channels * size * size) / (7 + index)) / 2 + 0.5
        inputs[name] = values.astype(np.float32).reshape(1, channels, size, size)
    return inputs


def decompress_stored_file(name, directory):
    path = directory / name
    path.write_bytes(lzma.decompress((STORED_DIRECTORY / f"{name}.xz").read_bytes()))
    return path


def assert_matches_stored_output(network_name, output):
    """Compare an 8×8 grid of samples from `output` (1, C, H, W) with those of 0.5.0."""
    stride = output.shape[-1] // 8
    with np.load(STORED_DIRECTORY / "network-outputs.npz") as expected:
        np.testing.assert_allclose(
            output[0, :, ::stride, ::stride], expected[network_name], atol=1e-3
        )


@pytest.fixture
def input_directory(tmp_path, monkeypatch):
    """Change to a directory with the inputs of `COMMANDS`."""
    monkeypatch.chdir(tmp_path)
    for directory, values in zip(("frames", "depth"), create_square_scene(), strict=True):
        Path(directory).mkdir()
        for name in ("1.png", "2.png"):
            Image.fromarray(values).save(Path(directory, name))


def test_embedded_instance_head_reproduces_output(tmp_path):
    path = decompress_stored_file("instance-head.onnx", tmp_path)
    output = Session(path).run_instance_head(**create_network_inputs("instance-head"))
    assert_matches_stored_output("instance-head", output)


def test_predictor_runs_model_with_embedded_instance_head(tmp_path):
    predictor = Predictor(decompress_stored_file("instance-head.onnx", tmp_path))
    assert (predictor.info.name, predictor.info.inputs.size) == ("fast", 64)
    assert [dataset.name for dataset in predictor.info.training_data] == ["labelled"]
    result = predictor(*create_square_scene(), near="dark", threshold=0.1, no_refine=True)
    assert result.saliency.mean() == pytest.approx(0.5790, abs=1e-3)
    assert result.objects
    np.testing.assert_array_equal(result.labels > 0, result.mask)


@pytest.mark.parametrize(
    ("network_name", "output_name"), [("prompt-decoder", "mask"), ("refiner-lite", "alpha")]
)
def test_exported_network_reproduces_output(tmp_path, network_name, output_name):
    session = Session(decompress_stored_file(f"{network_name}.onnx", tmp_path))
    assert session.info.name == network_name
    outputs = session.run(**create_network_inputs(network_name))
    assert_matches_stored_output(network_name, outputs[output_name])


@pytest.mark.integration
@pytest.mark.parametrize("network_name", INPUT_SHAPES)
def test_loaded_checkpoint_reproduces_output(tmp_path, network_name):
    import torch

    from depthsal.networks import load

    network = load(decompress_stored_file(f"{network_name}.safetensors", tmp_path))
    with torch.no_grad():
        output = network(*map(torch.from_numpy, create_network_inputs(network_name).values()))
    output = output if network_name == "instance-head" else output.logits.sigmoid()
    assert_matches_stored_output(network_name, output.numpy())


@pytest.mark.parametrize("name", COMMANDS)
def test_provenance_of_stored_result_is_parsed(name):
    provenance = read_provenance(STORED_DIRECTORY / name)
    assert provenance.intact
    assert (provenance.key, provenance.origin and str(provenance.origin)) == PROVENANCE[name]


@pytest.mark.parametrize("name", COMMANDS)
def test_stored_result_is_replaced_without_overwrite(cli, input_directory, name):
    os.utime(shutil.copy(STORED_DIRECTORY / name, name), (0, 0))
    command = COMMANDS[name].replace("--depth-scale 1000", "--depth-scale 2000")
    exit_code, _, stderr = cli(*command.split(), "-o", name)
    assert exit_code == 0, stderr
    assert Path(name).stat().st_mtime > 0


@pytest.mark.parametrize("name", COMMANDS)
def test_edited_stored_result_is_not_overwritten(cli, input_directory, name):
    content = (STORED_DIRECTORY / name).read_bytes() + b"edited"
    Path(name).write_bytes(content)
    exit_code, _, stderr = cli(*COMMANDS[name].split(), "-o", name)
    assert exit_code != 0 and "--overwrite" in stderr
    assert Path(name).read_bytes() == content


def test_stored_prompted_result_is_not_overwritten_without_prompt(cli, input_directory):
    path = Path(shutil.copy(STORED_DIRECTORY / "prompted.png", "prompted.png"))
    exit_code, _, stderr = cli(*COMMANDS["mask.png"].split(), "--threshold", 0.4, "-o", path)
    assert exit_code == 1 and "--overwrite" in stderr
    assert path.read_bytes() == (STORED_DIRECTORY / "prompted.png").read_bytes()


def test_objects_file_keeps_stored_keys_and_geometry(cli, input_directory):
    assert cli(*COMMANDS["objects.json"].split(), "-o", "objects.json")[0] == 0
    stored = json.loads((STORED_DIRECTORY / "objects.json").read_text("utf-8"))
    current = json.loads(Path("objects.json").read_text("utf-8"))
    assert stored.keys() <= current.keys()
    (stored_object,), (current_object,) = stored["objects"], current["objects"]
    assert stored_object.keys() <= current_object.keys()
    assert stored_object["turned_box"].keys() <= current_object["turned_box"].keys()
    assert current_object["box"] == pytest.approx(stored_object["box"], abs=2)
    assert current_object["centre"] == pytest.approx(stored_object["centre"], abs=0.02)
