"""Consistency of the options across all commands, the HTTP service and the Python API."""

import ast
import json
import re
import shutil
from collections import defaultdict
from dataclasses import fields
from inspect import signature
from pathlib import Path

import numpy as np
import pytest
import typer
from file_builders import make_depth_mm, make_depth_uint8, make_rgb
from result_builders import read_pixels
from toy_inputs import make_depth, read_files, save_array, save_pair

import depthsal
from depthsal.cli.main import app
from depthsal.errors import format_option
from depthsal.io.options import ReadOptions
from depthsal.options import OPTIONS, OUTPUT_OPTIONS, READING_OPTIONS
from depthsal.outputs import OutputType
from depthsal.runtime.model import Model
from depthsal.web.form import PredictForm

PACKAGE_DIRECTORY = Path(depthsal.__file__).parent
COMMANDS = {
    name: {p.opts[0]: p for p in command.params if p.opts[0].startswith("--")}
    for name, command in typer.main.get_command(app).commands.items()
}
ALL_OPTIONS = [(command, flag) for command, options in COMMANDS.items() for flag in options]
VALUE_OPTIONS = [(c, flag) for c, flag in ALL_OPTIONS if not COMMANDS[c][flag].is_flag]
REPEATABLE_FLAGS = {"--model", "--near", "--names"}
"""A command that takes several models or datasets takes these once for each."""
OWN_DEFAULT_FLAGS = {"--out", "--threads"}
"""Their defaults differ by command: `models` times one thread, and `train` uses all cores."""


def to_flag(name):
    return f"--{name.replace('_', '-')}"


def test_options_are_consistent_across_commands():
    signatures, long_flags = defaultdict(set), defaultdict(set)
    for command, flag in ALL_OPTIONS:
        option = COMMANDS[command][flag]
        short = tuple(name for name in option.opts if not name.startswith("--"))
        long_flags[short].add(flag)
        option_signature = (short, option.is_flag, tuple(option.secondary_opts))
        signatures[flag].add(
            option_signature
            if flag in REPEATABLE_FLAGS
            else (
                *option_signature,
                option.multiple,
                None if flag in OWN_DEFAULT_FLAGS else option.default,
            )
        )
    assert {flag: variants for flag, variants in signatures.items() if len(variants) > 1} == {}
    assert all(len(flags) == 1 for short, flags in long_flags.items() if short)


def test_depth_commands_accept_reading_options():
    assert [*READING_OPTIONS] == [field.name for field in fields(ReadOptions)]
    missing_flags = {
        command: {*map(to_flag, READING_OPTIONS)} - {*options}
        for command, options in COMMANDS.items()
        if "--near" in options
    }
    # Training uses normalized inverse depth, from a dataset's directory.
    training_flags = {*map(to_flag, READING_OPTIONS)} - {"--near"}
    image_flags = {"--no-depth", "--use-original", "--depth-intrinsics", "--extrinsics"}
    exceptions = {"hha": image_flags, "train": training_flags, "reproduce": training_flags}
    assert missing_flags == {command: exceptions.get(command, set()) for command in missing_flags}
    assert {"predict", "inspect", "benchmark", "hha"} <= missing_flags.keys()


def test_service_and_python_accept_predict_options():
    batch_flags = {"--out", "--recursive", "--jobs", "--scheduler", "--overwrite", "--device"}
    batch_flags.add("--contact-sheet")
    batch_flags.add("--input-size")  # like --device, it is fixed when the model is loaded
    form_fields = {to_flag(name): field for name, field in PredictForm.model_fields.items()}
    # A client selects one of the server's models, and cannot name a file on the server.
    assert COMMANDS["predict"].keys() - batch_flags - form_fields.keys() == {"--refiner"}
    for name in {*READING_OPTIONS, *OUTPUT_OPTIONS} - {"refiner"}:
        assert form_fields[to_flag(name)].default == COMMANDS["predict"][to_flag(name)].default
    assert {*READING_OPTIONS, "threshold"} <= signature(
        depthsal.Predictor.__call__
    ).parameters.keys()
    assert {*signature(depthsal.Predictor).parameters} <= {*signature(depthsal.predict).parameters}


@pytest.mark.parametrize(("command", "flag"), VALUE_OPTIONS)
def test_empty_or_repeated_value_is_rejected(cli, command, flag):
    status, _, stderr = cli(command, flag, "")
    assert (status, stderr) == (2, f"error: {flag} is empty\n")
    if not COMMANDS[command][flag].multiple:
        status, _, stderr = cli(command, flag, "1", flag, "2")
        assert (status, f"{flag} is specified 2 times" in stderr) == (2, True)


def test_messages_name_existing_options_and_flags_only_in_cli():
    flags = {
        name
        for c, f in ALL_OPTIONS
        for name in (*COMMANDS[c][f].opts, *COMMANDS[c][f].secondary_opts)
    }
    names = {*OPTIONS, "threads", "strength", *(flag[2:].replace("-", "_") for flag in flags)}
    cli_only_packages = [
        PACKAGE_DIRECTORY / name for name in ("cli", "batch", "training", "experiments/study")
    ]
    violations = []
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        allowed = (
            {*flags, "--version", "--nthreads"} if {*path.parents} & {*cli_only_packages} else ()
        )
        for node in nodes:
            if isinstance(node, ast.Constant) and node not in docstrings:
                mentioned_flags = re.findall(r"(?<![\w-])--[a-z][a-z-]+", str(node.value))
                violations += [(path.name, flag) for flag in mentioned_flags if flag not in allowed]
            elif (
                isinstance(node, ast.Call)
                and getattr(node.func, "id", "") == format_option.__name__
            ):
                name = getattr(node.args[0], "value", None)
                violations += [(path.name, name)] if name and name not in names else []
    assert violations == []


OPTION_VALUES = {
    "threshold": ["0.3"],
    "blur_strength": ["2"],
    "background": ["white"],
    "intrinsics": ["80,80,32,24"],
    "no_refine": [],
    "all_objects": [],
    "max_distance": ["0.1"],
    "crop": [],
    "margin": ["0.2"],
    "size": ["30x30"],
}
PROMPT_OPTIONS = ["point", "box", "object", "exclude", "keep", "remove", "edits"]
"""These need a scene with several objects, as in test_prompts.py and test_scribbles.py."""


@pytest.mark.parametrize(
    "name", sorted({*OUTPUT_OPTIONS, "intrinsics"} - {"refiner", "format", *PROMPT_OPTIONS})
)
def test_option_changes_output_or_reports_no_effect(predict, name):
    noise = np.random.default_rng(0).integers(0, 20, (48, 64, 3), np.uint8)
    image = make_rgb()
    image[4:12, 40:48] = (230, 230, 0)
    save_array("a.png", image + noise)
    save_array("d.png", make_depth() + np.arange(64, dtype=np.uint16) * 30)
    for output_type in {*OutputType} - {OutputType.ENHANCED_DEPTH, OutputType.POINTS}:
        arguments = f"a.png --depth d.png --depth-scale 1000 --output {output_type} -o"
        predict(arguments, "default")
        _, console_output = predict(
            arguments, "modified", to_flag(name), *OPTION_VALUES[name], "--overwrite"
        )
        if "has no effect" not in console_output and "error" not in console_output:
            assert read_output(f"modified/a{output_type.get_suffix()}") != read_output(
                f"default/a{output_type.get_suffix()}"
            ), output_type
        else:
            assert to_flag(name) in console_output
        shutil.rmtree("default")


def read_output(path):
    if ".json" not in path:
        return read_pixels(path).tobytes()
    document = json.loads(Path(path).read_text())
    return document.get("objects", document.get("annotations"))


@pytest.mark.parametrize(
    ("arguments", "status", "expected_message"),
    [
        (
            "predict set/RGB/a.jpg -o o.png --no-depth --depth-scale 1000 --model fast",
            0,
            "no effect",
        ),
        ("predict set/RGB/a.jpg -o o.png --recursive --model fast", 0, "no effect"),
        ("predict set -o out --depth-scale 0.001", 2, "1000"),
        ("hha set/depth -o out --depth-scale 0.001", 2, "1000"),
        ("hha set/depth -o out --depth-scale 0.1", 2, "10000"),
        ("predict set -o out --depth-scale 0.1 --model fast", 2, "10000"),
        ("hha set/depth -o out --depth-scale -1", 2, "--depth-scale"),
        ("hha set/depth -o out --intrinsics garbage", 2, "garbage"),
        ("hha set/depth -o out --near auto", 0, ""),
        ("inspect set/depth/a.png --intrinsics garbage", 2, "garbage"),
        ("inspect set/RGB/a.jpg --intrinsics garbage", 2, "garbage"),
        ("inspect set/RGB/a.jpg --side-by-side --no-side-by-side", 2, "one value"),
        ("evaluate set/RGB set/GT", 1, "colour"),
        ("benchmark set --maps m=set/GT --depth-gain --out out", 2, "--model"),
    ],
)
def test_ignored_option_reports_single_error(predict, cli, arguments, status, expected_message):
    for name in "ab":
        save_pair(f"set/RGB/{name}.jpg", f"set/depth/{name}.png")
        save_array(f"set/GT/{name}.png", (make_depth() < 900).astype(np.uint8) * 255)
    before = read_files()
    actual_status, _, stderr = cli(*arguments.split())
    assert (actual_status, expected_message in stderr) == (status, True)
    assert status == 0 or (stderr.count("\n"), read_files()) == (1, before)


def test_inspect_reports_same_polarity_as_predict(predict, cli, monkeypatch):
    save_array("a.jpg", make_rgb())
    save_array("a_depth.png", 255 - make_depth_uint8())
    model_names, resolve = [], Model.resolve_polarity

    def record_call(model, scene):
        model_names.extend([model.path.name] if scene.depth else [])
        return resolve(model, scene)

    monkeypatch.setattr(Model, "resolve_polarity", record_call)
    depth_info = json.loads(cli("inspect", "a.jpg", "--model", "fast", "--json")[1])["depth"]
    console_output = predict("a.jpg --model fast -o out.png")[1]
    assert model_names == ["fast.onnx"] * 2
    assert f"{depth_info['near']}er is nearer: {depth_info['near_reason']}" in console_output


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": "0.5"},
        {"threshold": None},
        {"threads": 1.5},
        {"device": None},
        {"model": None},
        {"depth_scale": "1000"},
        {"intrinsics": (1e-320, 1e-320, 32, 24)},
    ],
    ids=str,
)
def test_invalid_python_argument_raises_usage_error_without_flags(options):
    with pytest.raises(depthsal.UsageError, match=r"^(?!.*--)"):
        depthsal.predict(make_rgb(), make_depth(), **{"model": "fast"} | options)


def test_python_accepts_device_and_names_keywords_in_notes():
    options = {"model": "fast", "device": "cpu", "intrinsics": (80, 80, 32, 24)}
    assert "depth_scale=" in " ".join(
        depthsal.predict(make_rgb(), make_depth_mm(), **options).notes
    )


@pytest.mark.parametrize("name", COMMANDS)
def test_command_help_describes_every_parameter(cli, name):
    command = typer.main.get_command(app).commands[name]
    assert command.help
    assert [p.name for p in command.params if not (p.help or p.hidden)] == []
    assert cli(name, "--help")[0] == 0
