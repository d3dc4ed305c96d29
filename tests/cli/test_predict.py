"""`predict`, with a toy model that segments near pixels, or red ones without depth."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from file_builders import SQUARE_ROI, encode_image, encode_iphone_jpeg, make_depth_uint8, make_rgb
from PIL import Image
from result_builders import read_pixels, write_model
from toy_inputs import (
    NEAR_ROI,
    make_depth,
    matches_roi,
    read_files,
    save_aligned_pair,
    save_array,
    save_pair,
)

from depthsal.batch import runner
from depthsal.batch.planning import Job
from depthsal.io.discovery import pairs
from depthsal.io.discovery.pairs import InputPair
from depthsal.options import Settings
from depthsal.outputs import OutputType


def test_single_pair_writes_greyscale_map_and_reports_assumptions(predict):
    save_pair()
    status, console_output = predict("a.jpg --depth d.png -o new/map.png")
    assert status == 0
    assert read_pixels("new/map.png").dtype == np.uint8
    assert matches_roi("new/map.png", NEAR_ROI)
    assert "Assumed that darker is nearer" in console_output
    assert set(read_files("new")) == {"map.png"}


def test_multiple_outputs_use_one_subdirectory_each(predict, tmp_path):
    save_pair()
    output_flags = [f"--output={output_type}" for output_type in OutputType]
    model = write_model(tmp_path / "other name", enhanced=True)
    camera = "--depth-scale 1000 --intrinsics 80,80,31.5,23.5"
    assert predict(f"a.jpg --depth d.png -o out {camera}", *output_flags, "--model", model)[0] == 0
    assert set(read_files("out")) == {
        f"{output_type}/a{output_type.get_suffix()}" for output_type in OutputType
    }
    assert matches_roi("out/enhanced-depth/a.png", NEAR_ROI)
    report = json.loads(Path("out/objects/a.json").read_text())
    assert (report["format"], report["found"], report["depth_used"]) == (1, True, True)
    (obj,) = report["objects"]
    assert (obj["box"], obj["distance"], obj["unit"]) == ([40, 28, 60, 44], 0.8, "metres")
    assert (obj["centre"], obj["extent"]) == ([0.18, 0.12, 0.8], [0.2, 0.16, 0])


def test_output_size_matches_each_input(predict):
    sizes = {"large": (1601, 2561), "small": (17, 33), "dot": (1, 1)}
    for name, shape in sizes.items():
        save_array(f"in/{name}.bmp", np.asarray(Image.fromarray(make_rgb()).resize(shape[::-1])))
    assert predict("in -o out --output map --output mask --output cutout")[0] == 0
    for name, shape in sizes.items():
        assert (
            read_pixels(f"out/map/{name}.png").shape
            == read_pixels(f"out/mask/{name}.png").shape
            == shape
        )
        assert read_pixels(f"out/cutout/{name}.png").shape == (*shape, 4)
    assert set(np.unique(read_pixels("out/mask/large.png"))) == {0, 255}


@pytest.mark.parametrize("output_type", ["map", "cutout", "blur", "overlay"])
def test_outputs_are_upright_without_exif(predict, output_type):
    exif = Image.Exif()
    exif[0x0112] = 6
    exif.get_ifd(0x8825)[0x12] = "HOME-DATUM"
    save_array("a.jpg", np.rot90(make_rgb()), exif=exif)
    save_array("d.png", make_depth())
    assert b"HOME-DATUM" in read_files()["a.jpg"]
    assert predict(f"a.jpg --depth d.png -o out.png --output {output_type}")[0] == 0
    with Image.open("out.png") as saved:
        assert (saved.size, dict(saved.getexif())) == ((64, 48), {})
    assert b"HOME-DATUM" not in read_files()["out.png"]
    assert output_type != "map" or matches_roi("out.png", NEAR_ROI)


@pytest.mark.parametrize("mode", ["L", "CMYK", "P", "RGBA"])
def test_cutout_supports_every_image_mode(predict, mode):
    image = Image.fromarray(make_rgb()).convert(mode)
    if mode == "RGBA":
        image.putpixel((50, 36), (9, 9, 9, 0))
    image.save("a.tif")
    save_array("d.png", make_depth())
    assert predict("a.tif --depth d.png -o out.png --output cutout")[0] == 0
    alpha = read_pixels("out.png")[..., 3]
    assert (alpha[36, 46], alpha[36, 50], alpha[4, 50]) == (255, 0 if mode == "RGBA" else 255, 0)


def test_non_ascii_paths_are_supported(predict):
    save_pair("写真 é/猫.JPG", "写真 é/猫_depth.png")
    assert predict("", "写真 é", "-o", "結果 [red]")[0] == 0
    assert matches_roi("結果 [red]/猫.png", NEAR_ROI)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such names")
def test_non_utf8_file_names_are_supported(predict):
    name = os.fsdecode(b"caf\xe9")
    save_aligned_pair(f"in/{name}.jpg", f"in/{name}.png")
    Path(f"in/{name}2.jpg").write_text("broken")
    assert predict("in -o out")[0] == 1
    assert matches_roi(f"out/{name}.png", NEAR_ROI)


@pytest.mark.parametrize(
    ("image", "depth_file", "arguments"),
    [
        ("in/a.jpg", "in/a.png", "in"),
        ("in/a.jpg", "in/a.png", "in/a.jpg"),
        ("in/a.jpg", "in/a.png", "in --depth in"),
        ("in/a.png", "in/a.npy", "in"),
        ("in/a.v2.png", "in/a.v2_depth.png", "in"),
        ("in/a_rgb.png", "in/A-Depth.tif", "in"),
        ("in/rgb_01.png", "in/depth_01.png", "in"),
        ("in/color.jpg", "in/depth_image.png", "in"),
        ("in/depth_test_rgb.jpg", "in/depth_test_depth.png", "in"),
        ("in/depth of field.jpg", "in/depth of field.png", "in"),
        ("in/a.jpg", "d/a_depth.png", "in --depth d"),
        ("in/rgb_1.jpg", "d/depth_1.png", "in/rgb_1.jpg --depth d"),
        ("set/RGB/a.jpg", "set/depth/a.png", "set"),
        ("set/testset/Image/a.jpg", "set/testset/Depth/a.png", "set"),
    ],
)
def test_depth_is_paired_by_name(predict, image, depth_file, arguments):
    save_aligned_pair(image, depth_file)
    status, console_output = predict(f"{arguments} -o out")
    assert status == 0
    assert list(read_files("out")) == [f"{Path(image).stem}.png"]
    assert matches_roi(f"out/{Path(image).stem}.png", NEAR_ROI)
    assert (f"{Path(depth_file).name} for" in console_output) == depth_file.startswith("in/")


@pytest.mark.parametrize("channels", [1, 3])
def test_greyscale_sidecar_is_used_as_depth(predict, channels):
    save_array("in/a.jpg", make_rgb())
    save_array(
        "in/a.png", np.dstack([make_depth(SQUARE_ROI) // 16] * channels).squeeze().astype(np.uint8)
    )
    save_array("in/a_mask.png", (make_depth() < 900).astype(np.uint8) * 255)
    save_array("in/b.png", make_depth_uint8())
    status, console_output = predict("in -o out --near dark")
    assert (status, set(read_files("out"))) == (0, {"a.png", "b.png"})
    assert matches_roi("out/a.png", SQUARE_ROI)
    assert "a.png for a.jpg" in console_output
    assert "a_mask.png" in console_output


def test_missing_depth_is_reported_without_shifting_pairs(predict):
    for name in "abc":
        save_array(f"in/{name}.png", make_rgb())
    save_array("d/a.png", make_depth())
    save_array("d/c.png", make_depth(np.s_[:12, :16]))
    status, console_output = predict("in --depth d -o out")
    assert (status, set(read_files("out"))) == (1, {"a.png", "c.png"})
    assert "b.png has no depth file in d" in console_output
    assert matches_roi("out/c.png", np.s_[:12, :16])


def test_invalid_files_are_reported_and_run_continues(predict):
    for name in "abcde":
        save_pair(f"in/{name}.jpg", f"in/{name}_depth.png")
    Path("in/notes.txt").write_text("a note")
    Path("in/a.jpg").write_bytes(read_files()["in/a.jpg"][:700])
    save_array("in/c_depth.png", make_depth().T)
    status, console_output = predict("in -o out")
    assert (status, set(read_files("out"))) == (1, {"b.png", "d.png", "e.png"})
    first, second = (
        arguments for arguments in console_output.splitlines() if arguments.startswith("error")
    )
    assert "a.jpg" in first
    assert "c_depth.png" in second
    assert "aspect" in second
    assert "notes.txt" not in console_output


@pytest.mark.parametrize(
    ("depth_value", "option", "note"),
    [(0, "", "all holes"), (900, "", "constant"), (None, "", "No depth"), (900, "--no-depth", "")],
)
def test_unusable_depth_falls_back_to_rgb(predict, depth_value, option, note):
    save_array("a.bmp", make_rgb())
    if depth_value is not None:
        save_array(
            "a_depth.png", make_depth() if option else np.full((48, 64), depth_value, np.uint16)
        )
    status, console_output = predict(f"a.bmp -o out --output map --output objects {option}")
    assert status == 0
    assert note in console_output
    assert matches_roi("out/map/a.png", SQUARE_ROI)
    report = json.loads(Path("out/objects/a.json").read_text())
    assert (report["depth_used"], report["objects"][0]["distance"]) == (False, None)


def test_empty_result_is_reported(predict):
    save_array("a.png", np.full((48, 64, 3), (60, 110, 190), np.uint8))
    status, console_output = predict("a.png -o out.png --output mask")
    assert (status, read_pixels("out.png").any()) == (0, False)
    assert "Nothing salient" in console_output


def test_embedded_depth_is_used(predict):
    disparity = np.where(make_depth() < 900, 240, 20).astype(np.uint8)
    Path("portrait.jpg").write_bytes(encode_iphone_jpeg(disparity))
    save_array("side_by_side.png", np.hstack([make_rgb(), np.dstack([disparity] * 3)]))
    assert predict("portrait.jpg -o 1.png")[0] == 0
    assert predict("side_by_side.png -o 2.png --side-by-side --near bright")[0] == 0
    assert predict("side_by_side.png -o 3.png --no-side-by-side")[0] == 0
    assert matches_roi("1.png", NEAR_ROI)
    assert matches_roi("2.png", NEAR_ROI)
    assert read_pixels("3.png").shape == (48, 128)


@pytest.mark.parametrize(("directory", "option"), [("in", ""), ("depths", "--depth depths")])
def test_ambiguous_depth_fails_only_that_image(predict, directory, option):
    save_pair("in/a.jpg", f"{directory}/a.png")
    save_array(f"{directory}/a.tif", make_depth())
    save_pair("in/b.jpg", f"{directory}/b.png")
    status, console_output = predict(f"in -o out {option}")
    assert (status, [*Path("out").iterdir()]) == (1, [Path("out/b.png")])
    assert "a.jpg: both" in console_output


def test_reciprocal_depth_scale_is_rejected(predict):
    save_pair()
    status, console_output = predict(
        "a.jpg --depth d.png --depth-scale 0.001 --output objects -o a.json"
    )
    assert (status, "pass 1000" in console_output, Path("a.json").exists()) == (2, True, False)


def test_cutout_with_background_supports_jpeg(predict):
    save_pair()
    assert predict("a.jpg --depth d.png -o out.jpg --output cutout --background white")[0] == 0
    assert read_pixels("out.jpg")[4, 4].min() > 250


@pytest.mark.parametrize(
    ("arguments", "status", "expected_message"),
    [
        ("absent.jpg -o out.png", 1, "absent.jpg"),
        ("a.png --depth absent.png -o out.png", 1, "absent.png"),
        ("truncated.png -o out.png", 1, "truncated.png"),
        ("a.png --depth truncated.png -o out.png", 1, "truncated.png"),
        ("a.png --depth other.png -o out.png", 1, "colour map"),
        ("empty -o out", 1, "no images in empty"),
        ("set/RGB --depth empty -o out", 1, "no file in empty"),
        ("a.png -o out.png --model truncated.png", 1, "truncated.png"),
        ("a.png -o out.png --model icnet", 2, "depthsal train"),
        ("a.png -o out.png --device abacus", 2, "abacus"),
        ("a.png -o out.png --output enhanced-depth", 2, "cpfp-lite"),
        ("a.png -o out.jpg --output cutout", 2, "--background"),
        ("a.png -o out.jpg --output mask", 2, "grey values"),
        ("a.png -o out.png --output objects", 2, ".json"),
        ("a.png -o out.xyz", 2, ".png"),
        ("a.png -o out.png --output map --output mask", 2, "must be a directory"),
        ("a.png -o other.png/out.png", 2, "is a file"),
        ("a.png -o out.png --output map --background red", 2, "--output cutout"),
        ("set -o out --output cutout --background bleu", 2, "bleu"),
        ("set -o out --intrinsics 1,2,3", 2, "FX,FY,CX,CY"),
        ("set -o out --threshold 128", 2, "a number in [0, 1]"),
        ("set -o out --threshold nan", 2, "a number in [0, 1]"),
        ("set -o out --depth-scale 0", 2, "--depth-scale"),
        ("set -o out --depth d.png", 2, "must be a directory"),
        ("a.png -o out.png --depth d.png --no-depth", 2, "not both"),
        ("duplicates -o out", 2, "would both be written"),
        ("a.png -o other.png", 2, "--overwrite"),
        ("set/RGB -o set/GT", 2, "contains the inputs"),
        ("a.png -o a.png --overwrite", 2, "overwrite the input"),
        ("a.png -o . --overwrite", 2, "overwrite the input"),
        ("a.png -o new/../a.png --overwrite", 2, "overwrite the input"),
        ("link.png -o a.png --overwrite", 2, "overwrite the input"),
        ("a.png --depth d.png -o d.png --overwrite", 2, "overwrite the input"),
        ("a.png -o other.png --output cutout --background other.png --overwrite", 2, "the input"),
        ("a.png -o truncated.png --model truncated.png --overwrite", 2, "overwrite the input"),
        ("a.png -o k.json --intrinsics k.json --output objects --overwrite", 2, "the input"),
        ("set -o set/depth --overwrite", 2, "overwrite the input"),
        ("set -o set/depth --no-depth --overwrite", 2, "contains the inputs"),
        ("set -o set/GT --overwrite", 2, "contains the inputs"),
        ("set/RGB -o set/RGB", 2, "contains the inputs"),
    ],
)
def test_invalid_input_reports_single_error_and_changes_no_file(
    predict, arguments, status, expected_message
):
    save_pair("a.png")
    save_pair("set/RGB/a.jpg", "set/depth/a.png")
    for name in ("other.png", "set/GT/a.png", "duplicates/a.jpg", "duplicates/a.png"):
        save_array(name, np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8))
    Path("truncated.png").write_bytes(read_files()["other.png"][:500])
    Path("k.json").write_text("[80, 80, 32, 24]")
    Path("link.png").symlink_to("a.png")
    Path("empty").mkdir()
    before = read_files()
    actual_status, console_output = predict(arguments)
    (message,) = console_output.splitlines()
    assert actual_status == status
    assert expected_message in message
    assert read_files() == before


def run_and_list_rewritten(predict, arguments):
    """Run `predict`, and return the names of the outputs that it rewrote."""
    for path in Path("out").rglob("*.png"):
        os.utime(path, (0, 0))
    assert predict(arguments)[0] == 0
    paths = (path for path in Path("out").rglob("*.png") if path.stat().st_mtime)
    return {path.relative_to("out").with_suffix("").as_posix() for path in paths}


def test_second_run_rewrites_only_missing_or_stale_outputs(predict, tmp_path):
    for name in "ab":
        save_pair(f"in/{name}.bmp", f"in/{name}.npy")
    save_array("sky.png", make_rgb())
    arguments = "in -o out --output map --output cutout --background sky.png"
    all_outputs = {"map/a", "map/b", "cutout/a", "cutout/b"}
    assert run_and_list_rewritten(predict, arguments) == all_outputs
    shutil.copytree("in", "copy")
    assert run_and_list_rewritten(predict, arguments.replace("in", "copy", 1)) == set()

    Path("out/map/b.png").unlink()
    assert run_and_list_rewritten(predict, arguments) == {"map/b"}
    for name, content in (("in/a.npy", make_depth()[::-1]), ("in/a.bmp", make_rgb()[::-1])):
        before = Path(name).stat()
        save_array(name, content)
        os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert run_and_list_rewritten(predict, arguments) == {"map/a", "cutout/a"}
    save_array("sky.png", make_depth_uint8())
    assert run_and_list_rewritten(predict, arguments) == {"cutout/a", "cutout/b"}
    assert run_and_list_rewritten(predict, arguments := f"{arguments} --threshold 0.4") == {
        "cutout/a",
        "cutout/b",
    }
    assert run_and_list_rewritten(predict, arguments := f"{arguments} --near bright") == all_outputs
    write_model(tmp_path / "toy.onnx", enhanced=True)
    assert run_and_list_rewritten(predict, arguments) == all_outputs


def test_output_beside_image_is_not_used_as_depth(predict):
    save_array("in/a.bmp", make_rgb())
    assert predict("in/a.bmp -o in/a.png")[0] == 0
    assert predict("in/a.bmp -o in/a.png") == (0, f"{Path('in/a.png')} is up to date.\n")
    status, console_output = predict("in -o out")
    assert status == 0
    assert "No depth was found" in console_output


@pytest.mark.parametrize("keeps_provenance", [False, True])
def test_edited_output_is_replaced_only_with_overwrite(predict, keeps_provenance):
    for name in "ab":
        save_pair(f"in/{name}.jpg", f"in/{name}.png")
    predict("in -o out")
    edited = (
        read_files()["out/a.png"] + b"edit"
        if keeps_provenance
        else encode_image(make_depth_uint8())
    )
    Path("out/a.png").write_bytes(edited)
    status, console_output = predict("in -o out --no-depth")
    assert (status, read_files()["out/a.png"]) == (1, edited)
    assert "--overwrite" in console_output
    assert matches_roi("out/b.png", SQUARE_ROI)
    assert predict("in -o out --no-depth --overwrite")[0] == 0
    assert matches_roi("out/a.png", SQUARE_ROI)


def test_full_disk_preserves_previous_output(predict, monkeypatch):
    save_pair()
    predict("a.jpg -o out.png")
    before = read_files()

    def write_partially(path, content):
        with path.open("wb") as file:
            file.write(content[:50])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_partially)
    status, console_output = predict("a.jpg -o out.png --depth d.png")
    assert (status, console_output) == (1, "error: cannot write out.png: No space left on device\n")
    assert read_files() == before


def test_images_run_concurrently_with_single_model_load(predict, monkeypatch):
    for name in "abcdef":
        save_pair(f"in/{name}.jpg", f"in/{name}.png")
    loads, barrier = [], threading.Barrier(3, timeout=20)
    load, read = onnxruntime.InferenceSession, pairs.read_scene
    runner._load_predictor.cache_clear()

    def read_after_barrier(*args, **options):
        barrier.wait()
        return read(*args, **options)

    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *a: loads.append(1) or load(*a))
    monkeypatch.setattr(pairs, "read_scene", read_after_barrier)
    assert predict("in -o out --jobs 3")[0] == 0
    assert (len(loads), len(read_files("out"))) == (1, 6)


def test_job_runs_in_new_process_without_heavy_imports(predict, tmp_path):
    save_pair()
    job = Job(InputPair(Path("a.jpg"), Path("d.png")), {OutputType.MAP: Path("out.png")})
    pickled_job = pickle.dumps(
        (runner.process_job, job, runner.RunContext(Settings(str(tmp_path / "toy.onnx")), ""))
    )
    program = (
        "import pickle, sys, depthsal.cli.main; f, *a = pickle.load(sys.stdin.buffer); f(*a);"
        "assert not {'torch', 'cv2', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], input=pickled_job, check=True)
    assert matches_roi("out.png", NEAR_ROI)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_peak_memory_is_independent_of_pair_count(predict, tmp_path):
    for index in range(10):
        size = (200 + 16 * index, 150 + 12 * index)
        save_array(f"{index}.bmp", np.asarray(Image.fromarray(make_rgb()).resize(size)))
    save_array("d.png", make_depth())
    for index in range(300):
        directory = Path("first" if index < 50 else "rest")
        directory.mkdir(exist_ok=True)
        (directory / f"{index}.bmp").hardlink_to(f"{index % 10}.bmp")
        (directory / f"{index}.png").hardlink_to("d.png")
    program = f"""
from depthsal.cli.main import app
for directory in ("first", "rest"):
    options = ["-o", "out", "--model", "{tmp_path}/toy.onnx", "--jobs", "2"]
    app(["predict", directory, *options], standalone_mode=False)
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    console_output = subprocess.check_output([sys.executable, "-c", program], text=True)
    peak_after_50, peak_after_300 = map(int, console_output.splitlines()[1::2])
    assert len(read_files("out")) == 300
    assert peak_after_300 < 1.1 * peak_after_50
