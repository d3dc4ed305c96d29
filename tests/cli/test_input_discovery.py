"""Input discovery: files are paired by one rule, skipped files are reported, outputs are kept."""

import errno
import io
import json
import os
import re
import shutil
import sys
from pathlib import Path

import file_builders as builders
import numpy as np
import pytest
from PIL import Image
from result_builders import read_pixels
from scoring_fixtures import make_square_mask, write_maps
from toy_inputs import (
    NEAR_ROI,
    make_aligned_rgb,
    make_depth,
    matches_roi,
    read_files,
    save_array,
    save_pair,
)

from depthsal.io.demo import DEMO_IMAGE

CORNER_ROI = np.s_[:12, :16]
needs_fifos = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="the system has no FIFOs")


def parse_summary_counts(output):
    outcomes = "done|up to date|failed|used as depth|not used"
    return {
        outcome: int(count)
        for count, outcome in re.findall(rf"(\d+) ({outcomes})", output)
        if int(count)
    }


@pytest.mark.parametrize(
    ("images", "depths", "source"),
    [
        ("r/frame000000.jpg r/frame000001.jpg", "r/depth000000.png r/depth000001.png", "r"),
        ("s/images/img0.png s/images/img1.png", "s/depth/depth0.png s/depth/depth1.png", "s"),
        ("r/a.jpg r/a_b.jpg", "r/a-dpt_large_384.png r/a_b-dpt_large_384.png", "r"),
        ("r/a.jpg r/b.jpg", "r/a_pred.npy r/b_pred.npy", "r"),
        ("r/a.jpg r/a1.jpg", "r/a_depth_anything_v2.png r/a1_depth_anything_v2.png", "r"),
        ("r/leftColor1.png r/leftColor2.png", "r/leftDepth1.png r/leftDepth2.png", "r"),
        (
            "s/rgb/1305031102.175304.png s/rgb/1305031102.208637.png",
            "s/depth/1305031102.160407.png s/depth/1305031102.193740.png",
            "s",
        ),
        (
            "r/rgb_1700000000120.jpg r/rgb_1700000000220.jpg",
            "r/depth_1700000000125.png r/depth_1700000000214.png",
            "r",
        ),
        ("s/RGB/x.png s/RGB/y.png", "s/depth/x.png s/depth/y.png", "s/RGB"),
    ],
)
def test_predict_pairs_same_depth_in_batch_and_alone(predict, images, depths, source):
    rois = dict(zip(images.split(), (NEAR_ROI, np.s_[4:22, 38:58]), strict=True))
    for (image_path, roi), depth_file in zip(rois.items(), depths.split(), strict=True):
        save_array(image_path, make_aligned_rgb(roi))
        save_array(depth_file, make_depth(roi))
    status, output = predict(f"{source} -o out")
    assert (status, parse_summary_counts(output)) == (0, {"done": 2, "used as depth": 2})
    for image_path, roi in rois.items():
        assert matches_roi(f"out/{Path(image_path).stem}.png", roi)
        assert predict(f"{image_path} -o alone.png")[0] == 0
        assert matches_roi("alone.png", roi)


@pytest.mark.parametrize(
    ("stem", "other_stem"),
    [("1305031102.100000", "1305031102.133000"), ("cat", "cat_big"), ("a_1", "a_1_2")],
)
def test_predict_never_pairs_another_images_depth(predict, stem, other_stem):
    save_array(f"s/rgb/{stem}.png", builders.make_rgb())
    save_pair(f"s/rgb/{other_stem}.png", f"s/depth/{other_stem}.png")
    assert f"{stem}.png has no depth file" in predict("s -o out")[1]
    assert "No depth was found" in predict(f"s/rgb/{stem}.png -o alone.png")[1]


def test_evaluate_matches_maps_with_tool_suffix(cli, tmp_path):
    write_maps(tmp_path / "gt", {"a": 0, "a_b": 4})
    write_maps(tmp_path / "maps", {"a_sal_fuse": 0, "a_b_sal_fuse": 4})
    status, stdout, _ = cli("evaluate", tmp_path / "maps", tmp_path / "gt", "--json")
    assert (status, json.loads(stdout)["mae"]) == (0, 0)


def test_predict_prefers_array_depth_and_reports_skipped_files(predict):
    save_pair("in/0_rgb.png", "in/0_depth.npy")
    save_array("in/0_depth.png", make_depth(CORNER_ROI))
    save_array("in/0_normal.png", builders.make_rgb()[::-1])
    status, output = predict("in -o out")
    assert (status, parse_summary_counts(output)) == (
        0,
        {"done": 1, "used as depth": 1, "not used": 2},
    )
    assert matches_roi("out/0_rgb.png", NEAR_ROI)
    assert "0_depth.png" in output and "0_normal.png" in output


def test_predict_reports_every_skipped_file(predict):
    for name in ("a.jpg", "b.jpg", "c.jpg", "old_photos/d.jpg", "old_photos/e.jpg", "f.tga"):
        save_array(f"in/{name}", builders.make_rgb())
    save_array("in/unpaired.npy", make_depth())
    shutil.copy("in/a.jpg", "in/no extension")
    Path("in/g.CR2").write_bytes(b"raw")
    Path("in/masks").mkdir()
    status, output = predict("in -o out")
    assert (status, parse_summary_counts(output)) == (0, {"done": 3, "not used": 6})
    for name in ("old_photos", "--recursive", "f.tga", "g.CR2", "unpaired.npy", "no extension"):
        assert name in output


def test_predict_reports_skipped_dataset_files(predict):
    save_pair("set/RGB/a.jpg", "set/depth/a.png")
    for name in ("GT/a.png", "depth/spare.png", "teaser.jpg"):
        save_array(f"set/{name}", builders.make_depth_uint8())
    output = predict("set -o out")[1]
    assert parse_summary_counts(output) == {"done": 1, "used as depth": 1, "not used": 3}
    assert all(name in output for name in ("GT", "spare.png", "teaser.jpg"))


def test_recursive_mirrors_tree_without_outputs_or_link_loops(predict):
    save_pair("in/a.jpg", "in/a_depth.png")
    save_pair("in/x/set/RGB/a.jpg", "in/x/set/depth/a.png")
    save_array("in/x/set/GT/a.png", builders.make_depth_uint8())
    save_array("in/x/a.jpg", builders.make_rgb())
    Path("in/x/again").symlink_to("..", target_is_directory=True)
    assert predict("in --recursive -o in/out")[0] == 0
    assert set(read_files("in/out")) == {"a.png", "x/a.png", "x/set/RGB/a.png"}
    assert matches_roi("in/out/x/set/RGB/a.png", NEAR_ROI)
    assert matches_roi("in/out/x/a.png", builders.SQUARE_ROI)
    counts = parse_summary_counts(predict("in --recursive -o in/out")[1])
    assert (counts["up to date"], "done" in counts) == (3, False)


def test_recursive_skips_output_directory_unless_specified(predict):
    save_pair("in/x/a.jpg", "in/x/a_depth.png")
    predict("in --recursive --output cutout --output mask -o in/first")
    status, output = predict("in --recursive -o second")
    assert (status, set(read_files("second")), "earlier results" in output) == (
        0,
        {"x/a.png"},
        True,
    )
    assert parse_summary_counts(predict("in/first/cutout/x -o third")[1])["done"] == 1


def test_recursive_mirrors_depth_directory(predict):
    save_pair("in/x/a.jpg", "d/x/a.png")
    save_array("in/y/a.jpg", builders.make_rgb())
    status, output = predict("in --recursive --depth d -o out")
    assert (status, parse_summary_counts(output)) == (
        1,
        {"done": 1, "failed": 1, "used as depth": 1},
    )
    assert matches_roi("out/x/a.png", NEAR_ROI)


def test_predict_accepts_multiple_sources(predict):
    for name in ("a", "b", "other", "day/a"):
        save_pair(f"{name}.jpg", f"{name}_depth.png")
    Path("notes.txt").write_text("a note")
    status, output = predict(
        "a.jpg a_depth.png b.jpg other_depth.png notes.txt gone.jpg day -o out"
    )
    assert (status, set(read_files("out"))) == (1, {"a.png", "b.png", "day/a.png"})
    assert parse_summary_counts(output) == {
        "done": 3,
        "failed": 1,
        "used as depth": 3,
        "not used": 2,
    }
    assert predict("a.jpg day/a.jpg -o clash")[0] == 2


def test_predict_keeps_output_of_other_image_or_type(predict):
    save_pair("day1/IMG_0001.jpg", "day1/IMG_0001_depth.png")
    save_array("day2/IMG_0001.jpg", builders.make_rgb()[::-1])
    predict("day1 -o out --output cutout")
    before = read_files("out")
    for line in ("day2 --output cutout", "day2/IMG_0001.jpg --output cutout", "day1"):
        status, output = predict(f"{line} -o out")
        assert (status, read_files("out"), "--overwrite" in output) == (1, before, True)
    assert predict("day2 -o out --overwrite")[0] == 0
    assert read_files("out") != before


def test_predict_replaces_output_after_input_move_or_edit(predict):
    save_pair("job/in/a.jpg", "job/in/a_depth.png")
    predict("job/in -o job/out")
    Path("job").rename("moved")
    save_array("moved/in/a.jpg", builders.make_rgb()[::-1])
    assert parse_summary_counts(predict("moved/in -o moved/out")[1])["done"] == 1
    Path("moved/in").rename("elsewhere")
    assert parse_summary_counts(predict("elsewhere -o moved/out --no-depth")[1])["done"] == 1


@pytest.mark.parametrize(
    "line",
    [
        "predict set/RGB -o set/GT",
        "predict set/RGB/a.jpg -o set/GT/a.png",
        "predict set/RGB -o set/masks --output mask",
        "predict set/RGB -o set --output mask --output map",
        "predict set/RGB --no-depth -o set/depth",
        "predict set/RGB -o link",
        "hha set/depth -o set/GT",
        "hha set/depth -o set/depth",
        "hha set/depth -o set/RGB",
    ],
)
def test_commands_never_write_into_dataset(predict, cli, line):
    save_pair("set/RGB/a.jpg", "set/depth/a.tif")
    save_array("set/GT/a.png", builders.make_depth_uint8())
    Path("link").symlink_to("set/GT", target_is_directory=True)
    before = read_files()
    status, _, stderr = cli(*line.split(), "--overwrite")
    assert (status, len(stderr.splitlines()), read_files()) == (2, 1, before)


def test_predict_allows_masks_directory_beside_images(predict):
    save_pair("photos/a.jpg", "photos/a_depth.png")
    for outcome in ("done", "up to date"):
        assert parse_summary_counts(predict("photos -o masks --output mask")[1])[outcome] == 1


@needs_fifos
def test_link_loop_and_fifo_fail_only_their_pairs(predict):
    save_pair("in/a.jpg", "in/a_depth.png")
    os.mkfifo("in/b.jpg")
    Path("in/c.jpg").symlink_to("c.jpg")
    save_array("in/d.jpg", builders.make_rgb())
    os.mkfifo("in/d_depth.png")
    for line in ("in -o out", "in/a.jpg in/b.jpg in/c.jpg in/d.jpg -o again"):
        status, output = predict(line)
        assert (
            status,
            parse_summary_counts(output)["done"],
            parse_summary_counts(output)["failed"],
        ) == (1, 1, 3)
        assert all(name in output for name in ("b.jpg", "c.jpg", "d_depth.png"))


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_unwritable_disk_aborts_run_early(predict, monkeypatch, code):
    for index in range(80):
        save_array(f"in/{index}.bmp", builders.make_rgb())
    attempts = []

    def fail_write(path, _):
        attempts.append(path)
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, "write_bytes", fail_write)
    status, output = predict("in -o out --jobs 1")
    assert (status, output.count("\n"), os.strerror(code) in output) == (1, 1, True)
    assert len(attempts) < 10


@pytest.fixture
def predict_piped(predict, monkeypatch):
    """Run `predict` with `content` on stdin; return the exit status, stdout and the messages."""

    def run(line, content=b"", encoding="utf-8"):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
            patch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), encoding))
            status, output = predict(line)
        stdout.flush()
        return status, stdout.buffer.getvalue(), output

    return run


def test_predict_streams_image_through_stdin_and_stdout(predict_piped):
    save_pair()
    before = read_files()
    for line, name in (("- --depth d.png", "a.jpg"), ("a.jpg --depth -", "d.png")):
        status, stdout, output = predict_piped(f"{line} -o -", before[name])
        assert (status, stdout[-8:-4], "note" in output) == (0, b"IEND", True)
        assert matches_roi(io.BytesIO(stdout), NEAR_ROI)
    assert read_files() == before
    assert predict_piped("- -o -")[0] == 1
    assert predict_piped("- --depth - -o -", before["a.jpg"])[0] == 2


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="the system has no /dev/fd")
def test_predict_reads_process_substitution(predict):
    save_pair()
    reader, writer = os.pipe()
    os.write(writer, read_files()["d.png"])
    os.close(writer)
    status = predict(f"a.jpg --depth /dev/fd/{reader} -o out.png")[0]
    os.close(reader)
    assert status == 0 and matches_roi("out.png", NEAR_ROI)


def test_predict_streams_one_json_line_per_image(predict_piped):
    for name in "ab":
        save_pair(f"in/{name}.jpg", f"in/{name}_depth.png")
    status, stdout, output = predict_piped("in -o - --output objects")
    lines = [json.loads(line) for line in stdout.splitlines()]
    assert (status, parse_summary_counts(output)["done"]) == (0, 2)
    assert [Path(line["photo"]).name for line in lines] == ["a.jpg", "b.jpg"]
    assert lines[0]["objects"][0]["box"] == [40, 28, 60, 44]
    assert predict_piped("in -o -")[:2] == (2, b"")


def test_predict_escapes_unencodable_file_names(predict_piped):
    save_array("写真/猫.jpg", builders.make_rgb())
    status, stdout, _ = predict_piped("写真/猫.jpg -o 結果.png", encoding="cp1252")
    assert (status, stdout.strip()) == (0, rb"Wrote \u7d50\u679c.png")


def test_trailing_slash_selects_output_directory(predict, cli):
    save_pair()
    assert predict("a.jpg -o res.v2/")[0] == cli("hha", "d.png", "-o", "hha.v2/")[0] == 0
    assert (set(read_files("res.v2")), set(read_files("hha.v2"))) == ({"a.png"}, {"d.png"})
    status, _, stderr = cli("hha", ".", "-o", "p.jpg")
    assert (status, "must be a directory" in stderr) == (2, True)


def test_predict_rejects_depth_file_but_accepts_16_bit_photo(predict):
    save_array("scan.png", make_depth())
    status, output = predict("scan.png -o out.png")
    assert (status, "is a depth file" in output, Path("out.png").exists()) == (2, True, False)
    noise = np.random.default_rng(0).integers(0, 9000, (48, 64), np.uint16)
    save_array("grey.png", builders.make_rgb()[..., 0] * np.uint16(250) + noise)
    assert predict("grey.png -o out.png")[0] == predict("scan.png --no-depth -o out.png")[0] == 0
    assert read_pixels("out.png").shape == (48, 64)


def test_evaluate_rejects_swapped_directories(cli, tmp_path):
    rows, columns = np.ogrid[:24, :32]
    soft = (255 * np.exp(-((rows - 12) ** 2 + (columns - 16) ** 2) / 60)).astype(np.uint8)
    save_array(f"{tmp_path}/predicted/a.png", soft)
    save_array(f"{tmp_path}/truth/a.png", (make_square_mask() > 0).astype(np.uint8) * 255)
    assert cli("evaluate", tmp_path / "predicted", tmp_path / "truth")[0] == 0
    status, stdout, stderr = cli("evaluate", tmp_path / "truth", tmp_path / "predicted")
    assert (status, stdout, "swapped" in stderr) == (2, "", True)
    assert (
        cli("evaluate", tmp_path / "truth", (tmp_path / "predicted").rename(tmp_path / "GT"))[0]
        == 0
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_sidecar_mask_is_not_used_as_depth(predict, dtype):
    save_array("in/a.jpg", builders.make_rgb(), quality=98)
    save_array("in/a.png", (make_depth() < 900).astype(dtype) * dtype(255))
    for source in ("in", "in/a.jpg"):
        status, output = predict(f"{source} -o out --overwrite")
        assert (status, "it is a mask" in output) == (0, True)
        assert matches_roi("out/a.png", builders.SQUARE_ROI)
        shutil.rmtree("out")


@pytest.mark.parametrize("option", ["", "--no-depth"])
def test_greyscale_sidecar_photo_is_processed_as_image(predict, option):
    save_array("in/a.jpg", builders.make_rgb(), quality=98)
    Image.open(DEMO_IMAGE).convert("L").resize((160, 120)).save("in/a.png")
    status, output = predict(f"in -o out {option}")
    assert (status, parse_summary_counts(output)) == (0, {"done": 2})
    assert matches_roi("out/a.png", builders.SQUARE_ROI)
    assert read_pixels("out/a.png.png").shape == (120, 160)


def test_predict_notes_first_frame_of_animation(predict):
    first, second = (
        Image.fromarray(frame) for frame in (builders.make_rgb(), builders.make_rgb()[::-1])
    )
    first.save("a.gif", save_all=True, append_images=[second])
    assert "only the first" in predict("a.gif -o out.png")[1]


def test_cutout_keeps_input_dpi(predict):
    save_array("a.png", builders.make_rgb(), dpi=(300, 300))
    for name in ("out.png", "out.jpg", "out.tif"):
        assert predict(f"a.png -o {name} --output cutout --background red")[0] == 0
        with Image.open(name) as cutout:
            assert cutout.info["dpi"] == pytest.approx((300, 300), abs=0.01)
