"""Explicit scenes, reading options and notes.

The toy model segments the nearest region, or without depth the red one.
"""

import inspect
from dataclasses import fields

import file_builders as builders
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from result_builders import write_model

from depthsal import Depth, DepthsalError, Intrinsics, Predictor, Scene, UsageError
from depthsal.cli.predict import predict as predict_command
from depthsal.io.options import ReadOptions
from depthsal.web.form import PredictForm

RGB, MILLIMETRES = builders.make_rgb(), builders.make_depth_mm()
CAMERA = Intrinsics(50, 50, 31.5, 23.5)


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    return Predictor(write_model(tmp_path_factory.mktemp("models") / "toy.onnx"))


def test_explicit_scene_matches_arrays_and_has_no_notes(predictor):
    with_holes = MILLIMETRES.copy()
    with_holes[40:, :9] = 0
    read = predictor(RGB, with_holes, depth_scale=1000, intrinsics=CAMERA)
    explicit = predictor(Scene(RGB, Depth(with_holes, units_per_metre=1000), CAMERA))
    assert_array_equal(explicit.saliency, read.saliency)
    assert explicit.objects == read.objects
    assert explicit.objects[0].centre is not None
    assert read.notes == explicit.notes == ()
    assert predictor(Scene(RGB)).notes == ()


@pytest.mark.parametrize(
    ("values", "unit", "holes"),
    [
        (np.uint16([0, 65535, 8]), None, [True, False, False]),
        (np.int32([-1, 0, 8]), None, [True, True, False]),
        (np.uint8([0, 255, 8]), None, [False, False, False]),
        (np.float64([0, -1, np.inf]), None, [False, False, True]),
        (np.float32([0, np.nan, 2]), 1, [True, True, False]),
        (np.ma.masked_equal([7.0, 1, 2], 7), None, [True, False, False]),
    ],
)
def test_scene_depth_holes_follow_fixed_rules(predictor, values, unit, holes):
    depth = predictor(Scene(RGB[:8, :24], Depth(values[None], "dark", unit))).scene.depth
    assert depth.values.dtype == np.float32
    assert_array_equal(depth.values[0], np.where(holes, np.nan, values))


def test_scene_arrays_are_copied(predictor):
    rgb, metres = RGB.copy(), (MILLIMETRES / 1000).astype(np.float32)
    scene = Scene(rgb, Depth(metres, "dark", 1))
    expected, result = predictor(scene), predictor(scene)
    cutout, objects = np.asarray(expected.cutout()), expected.objects
    rgb[:], metres[:] = 0, 9
    assert_array_equal(result.cutout(), cutout)
    assert result.objects == objects


def test_unspecified_polarity_is_inferred_with_note(predictor):
    result = predictor(Scene(RGB, Depth(MILLIMETRES)))
    assert result.scene.depth.near in ("bright", "dark")
    assert result.notes[0].startswith("Assumed that")


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        (Scene(RGB / 255), "rgb must be uint8"),
        (Scene(RGB[..., 0]), r"got uint8 \(48, 64\)"),
        (Scene(RGB[:0]), "rgb must be"),
        (Scene(RGB, alpha=RGB[1:, :, 0]), "alpha must be"),
        (Scene(RGB, MILLIMETRES), "must be a depthsal.Depth, not ndarray"),
        (Scene(RGB, Depth(MILLIMETRES[None], "dark")), r"shape \(height, width\)"),
        (Scene(RGB, Depth(MILLIMETRES, "white")), "must be one of 'auto'"),
        (Scene(RGB, Depth(MILLIMETRES, "bright", 1000)), "near cannot be 'bright'"),
        (Scene(RGB, Depth(MILLIMETRES, "dark", 0)), "above 0"),
        (Scene(RGB, Depth(MILLIMETRES.T, "dark")), "aspect ratios"),
        (Scene(RGB, None, Intrinsics(1, 50, 32, 24)), "focal length"),
    ],
)
def test_predictor_rejects_malformed_scene(predictor, scene, message):
    with pytest.raises(DepthsalError, match=message):
        predictor(scene)


@pytest.mark.parametrize(
    "options",
    [
        {"depth": MILLIMETRES},
        {"near": "dark"},
        {"depth_scale": 1000},
        {"intrinsics": np.eye(3)},
        {"side_by_side": False},
        {"no_depth": True},
    ],
    ids=lambda options: next(iter(options)),
)
def test_predictor_rejects_reading_option_with_scene(predictor, options):
    with pytest.raises(UsageError, match="contains its depth and camera"):
        predictor(Scene(RGB), **options)


def test_all_interfaces_accept_all_reading_options():
    options = {field.name for field in fields(ReadOptions)}
    assert options <= inspect.signature(Predictor.__call__).parameters.keys()
    assert options <= inspect.signature(predict_command).parameters.keys()
    assert options <= PredictForm.model_fields.keys()


def test_no_depth_and_side_by_side_options(predictor):
    portrait, pair = (
        builders.encode_gdepth_jpeg(builders.make_depth_uint8()),
        np.hstack([RGB, np.dstack([builders.make_depth_uint8()] * 3)]),
    )
    assert predictor(portrait).depth_used
    rgb_only = predictor(portrait, no_depth=True)
    assert (rgb_only.depth_used, rgb_only.notes) == (False, ())
    assert predictor(pair, side_by_side=True, near="bright").mask.shape == (48, 64)
    assert predictor(pair, side_by_side=False).mask.shape == (48, 128)
    with pytest.raises(UsageError, match="not both"):
        predictor(RGB, MILLIMETRES, no_depth=True)


@pytest.mark.parametrize(
    ("depth", "options", "note"),
    [
        (None, {}, "No depth was found"),
        (MILLIMETRES, {}, "Assumed that darker is nearer: the values look like a sensor's"),
        (MILLIMETRES * 0, {}, "constant or all holes"),
        (MILLIMETRES, {"near": "dark", "threshold": 1}, "Nothing salient"),
        (MILLIMETRES, {"near": "bright", "depth_scale": 1000}, "depth_scale= was not used"),
        (
            MILLIMETRES,
            {"near": "dark", "intrinsics": "50,50,32,24"},
            "require metric depth",
        ),
        (MILLIMETRES[:40], {"near": "dark"}, "another aspect ratio"),
    ],
)
def test_notes_match_command_line_output(predictor, cli, tmp_path, depth, options, note):
    image, depth_file = tmp_path / "a.png", None if depth is None else tmp_path / "b.png"
    image.write_bytes(builders.encode_image(RGB))
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    if depth_file:
        depth_file.write_bytes(builders.encode_image(depth))
        arguments += ["--depth", depth_file]
    arguments += ["--output", "objects", "--model", predictor.path]
    outcome = cli("predict", image, "-o", tmp_path / "a.json", *arguments)
    (actual_note,) = predictor(image, depth_file, **options).notes
    assert note in actual_note
    assert outcome[2] == f"note: {actual_note.replace('depth_scale=', '--depth-scale')}\n"


@pytest.mark.parametrize("model", ["accurate", "fast", "icnet-lite", "cpfp-lite"])
def test_only_large_model_adds_own_mask_for_polarity(model, monkeypatch):
    has_own_mask, predictor = [], Predictor(model)
    predictor.model.session.info = predictor.info.model_copy(update={"name": "mine"})
    monkeypatch.setattr(
        "depthsal.runtime.model.resolve_polarity",
        lambda depth, mask, better_mask, earlier: has_own_mask.append(better_mask is not None),
    )
    predictor.resolve_polarity(Scene(RGB, Depth(MILLIMETRES.astype(np.float32))))
    assert has_own_mask == [model == "accurate"]
