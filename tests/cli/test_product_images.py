"""`--crop`, `--margin`, `--size`, `--format` and `--mask`, with the toy model's unrefined mask."""

import json
from pathlib import Path

import file_builders
import numpy as np
import pytest
from PIL import Image, ImageCms
from PIL.ExifTags import IFD, Base
from result_builders import RED, read_pixels
from toy_inputs import make_depth, matches_roi, read_files, save_array

import depthsal

SHOP_OPTIONS = "--recursive --output cutout --background white --crop --size 200x200 --format jpg"
CAPTURE_TIME = "2024:05:01 12:30:05"


def save_product(name, roi=np.s_[8:40, 8:24], **options):
    rgb = np.full((64, 64, 3), (30, 60, 200), np.uint8)
    rgb[roi] = RED
    save_array(name, rgb, **options)


def save_mask(name, roi=np.s_[28:44, 40:60]):
    values = np.zeros((48, 64), np.uint8)
    values[roi] = 255
    save_array(name, values)
    return roi


def test_crop_frames_objects_from_nested_directories(predict):
    save_product("shoot/tall.png")
    save_product("shoot/day 2/wide.png", np.s_[48:, 32:])  # in a corner
    assert predict(f"shoot {SHOP_OPTIONS} --no-refine -o shop/")[0] == 0
    assert set(read_files("shop")) == {"tall.jpg", "day 2/wide.jpg"}
    # The long edge is 32 pixels, and its margins are 2 each, or 0 where the frame truncates it.
    for name, box in {"tall": (56, 11, 144, 189), "day 2/wide": (12, 106, 200, 200)}.items():
        with Image.open(f"shop/{name}.jpg") as image:
            assert (image.format, image.size) == ("JPEG", (200, 200))
            assert image.getpixel((0, 0)) == (255, 255, 255)
            red = image.getchannel("G").point(lambda value: value < 140)
        assert red.getbbox() == pytest.approx(box, abs=1)
    assert "2 up to date" in predict(f"shoot {SHOP_OPTIONS} --no-refine -o shop/")[1]


@pytest.mark.parametrize("format", ["png", "JPEG", "webp", "tif"])
def test_cutout_keeps_only_profile_resolution_and_date(predict, format):
    exif = Image.Exif()
    exif.update({Base.Orientation: 6, Base.Make: "SecretCam"})
    exif[IFD.GPSInfo] = {1: "N", 2: (52.0, 31.0, 7.0), 18: "SecretPlace"}
    exif[IFD.Exif] = {Base.DateTimeOriginal: CAPTURE_TIME, Base.OffsetTimeOriginal: "-03:30"}
    exif[IFD.Exif][Base.MakerNote] = b"SecretNote"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif_bytes = exif.tobytes() + b"SecretThumbnail"
    save_product("a.jpg", exif=exif_bytes, icc_profile=profile, dpi=(300, 150), xmp=b"SecretXmp")
    predict(f"a.jpg --output cutout --background white --crop --format {format} --no-refine -o o")
    (path,) = Path("o").iterdir()
    assert b"Secret" not in path.read_bytes()
    with Image.open(path) as saved:
        assert saved.width > saved.height
        assert not {Base.Orientation, IFD.GPSInfo} & saved.getexif().keys()
        assert (saved.getexif().get_ifd(IFD.Exif) or saved.getexif())[0x9003] == CAPTURE_TIME
    scene = depthsal.predict(path, model="../toy.onnx").scene
    assert (scene.icc_profile, scene.taken.isoformat()) == (profile, "2024-05-01T12:30:05-03:30")
    assert scene.dpi == pytest.approx((150, 300), abs=0.1)


@pytest.mark.parametrize("date", ["0000:00:00 00:00:00", "    :  :     :  :  ", b"\xff\xfe"])
def test_invalid_capture_date_omitted(predict, date):
    exif = Image.Exif()
    exif[IFD.Exif] = {Base.DateTimeOriginal: date}
    save_product("a.png", exif=exif.tobytes())
    assert predict("a.png --output cutout --no-refine -o o.png")[0] == 0
    with Image.open("o.png") as saved:
        assert not saved.getexif()


def test_crop_without_object_skipped_and_reported_every_run(predict):
    save_product("shoot/a.png")
    save_product("shoot/more/b.png")
    predict(f"shoot {SHOP_OPTIONS} --no-refine -o shop")
    save_product("shoot/more/b.png", np.s_[:0])
    before = read_files("shop")
    for _ in range(2):
        exit_code, messages = predict(f"shoot {SHOP_OPTIONS} --no-refine -o shop")
        assert (exit_code, read_files("shop")) == (0, before)
        assert f"1 file remains from before this run: {Path('shop/more/b.jpg')}" in messages
        assert f"(nothing salient was found to crop to): {Path('shoot/more/b.png')}" in messages
        assert "0 done, 1 up to date, 0 failed, 1 skipped" in messages
    for output in ("b.png", "-", "directory/"):
        exit_code, messages = predict("shoot/more/b.png --output cutout --crop -o", output)
        assert (exit_code, "nothing salient" in messages, Path(output).exists()) == (1, True, False)


def test_empty_results_reported_every_run(predict):
    names = [str(Path(f"shoot/{index}/a.png")) for index in range(7)]
    for name in names:
        save_product(name, np.s_[:0])
    for expected_count in ("7 done", "7 up to date"):
        messages = predict("shoot --recursive --output cutout -o out")[1]
        assert f"{', '.join(names)}: Nothing salient was found." in messages
        assert expected_count in messages


def test_low_confidence_reported_after_prompt(predict):
    ramp = np.tile(np.linspace(3000, 800, 64).astype(np.uint16), (48, 1))
    for name, depth in (("a", ramp), ("b", make_depth())):
        save_array(f"shoot/{name}.png", file_builders.make_rgb())
        save_array(f"shoot/{name}_depth.png", depth)
    for expected_count in ("2 done", "2 up to date"):
        messages = predict("shoot --exclude 1,1 --output objects -o out")[1]
        assert expected_count in messages
        is_doubtful = [json.loads(Path(f"out/{n}.json").read_text())["doubtful"] for n in "ab"]
        assert is_doubtful == [True, False]
        assert f"note: {Path('shoot/a.png')}: The segmentation has low confidence" in messages


def test_low_confidence_reported_until_prompted(predict):
    ramp = np.tile(
        np.linspace(3000, 800, 64).astype(np.uint16), (48, 1)
    )  # an ambiguous saliency map
    names = [str(Path(f"shoot/{index}.png")) for index in range(8)]
    for index, name in enumerate(names):
        save_array(name, file_builders.make_rgb())
        save_array(f"shoot/{index}_depth.png", ramp if index else make_depth())
    for expected_count in ("8 done", "8 up to date"):
        messages = predict("shoot -o out")[1]
        assert f"note: {', '.join(names[1:])}: The segmentation has low confidence" in messages
        assert expected_count in messages
    assert predict("shoot/1.png --point 60,20 -o out/1.png")[0] == 0
    assert (
        f"note: {', '.join(names[2:])}: The segmentation has low confidence"
        in predict("shoot -o out")[1]
    )


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        *[(f"--size {size}", "--size") for size in ("0x5", "2000", "99999x99999", "1e9x2", "5x-5")],
        *[(f"--crop --margin {margin}", "--margin") for margin in ("5", "-0.1", "nan")],
        ("--format gif", "--format"),
        ("--format jpg", "--background white"),
        ("--format jpg --background white --output mask", "grey values"),
    ],
)
def test_invalid_options_rejected_before_reading_images(predict, options, expected_message):
    Path("a.jpg").write_text("not an image")
    exit_code, messages = predict(f"a.jpg --output cutout {options} -o out")
    assert (exit_code, expected_message in messages, Path("out").exists()) == (2, True, False)


def test_format_must_match_suffix_and_skips_json(predict):
    save_product("a.png")
    assert predict("a.png --format webp -o b.png")[0] == 2
    assert predict("a.png --format jpg -o b.jpeg")[0] == 0
    predict("a.png --format webp --output map --output objects -o out")
    assert set(read_files("out")) == {"map/a.webp", "objects/a.json"}


def test_mask_selects_object_and_is_never_overwritten(predict):
    save_array("a.png", file_builders.make_rgb())
    roi = save_mask("m.png")
    assert predict("a.png --mask m.png --output mask --no-refine -o o.png")[0] == 0
    assert matches_roi("o.png", roi)
    roi = save_mask("m.png", np.s_[4:20, 4:20])
    messages = predict("a.png --mask m.png --output mask --no-refine --threshold 0.9 -o o.png")[1]
    assert matches_roi("o.png", roi)
    assert "--threshold has no effect" in messages
    before = read_files()
    assert predict("a.png --mask o.png --output mask --overwrite -o o.png")[0] == 2
    assert read_files() == before


def test_mask_directory_paired_by_name_with_missing_masks(predict):
    for name in ("a", "b", "sub/a"):
        save_array(f"shoot/{name}.png", file_builders.make_rgb())
    first_roi, second_roi = (
        save_mask("shoot/manual/A_mask.png"),
        save_mask("shoot/manual/sub/a.png", np.s_[4:20, 4:20]),
    )
    save_mask("shoot/manual/z.png")
    arguments = "shoot --recursive --mask shoot/manual --output mask --no-refine -o"
    exit_code, messages = predict(arguments, "out")
    assert (exit_code, set(read_files("out"))) == (0, {"a.png", "b.png", "sub/a.png"})
    assert matches_roi("out/a.png", first_roi)
    assert matches_roi("out/sub/a.png", second_roi)
    assert (read_pixels("out/b.png")[file_builders.make_rgb()[..., 0] > 150] == 255).mean() > 0.9
    assert "b.png: There is no mask" in messages
    assert "3 done, 0 up to date, 0 failed. Other files: 2 used as masks, 1 not used" in messages
    assert predict(arguments, "shoot/manual", "--overwrite")[0] == 2


@pytest.mark.parametrize("prompt", ["--mask m.png", "--box 36,36,60,60", "--point 48,48"])
@pytest.mark.parametrize("format", ["png", "jpg", "webp", "tiff"])
def test_prompted_output_survives_directory_rerun(predict, prompt, format):
    two_objects = np.zeros((64, 64), bool)
    two_objects[4:28, 4:28] = two_objects[40:56, 40:56] = True
    save_product("shoot/a.png", two_objects)
    save_array("m.png", np.pad(np.full((16, 16), 255, np.uint8), (40, 8)))
    arguments = f"--output cutout --background white --no-refine --format {format} -o shop/"
    predict(f"shoot {arguments}")
    automatic = read_files("shop")
    predict(f"shoot/a.png {prompt} {arguments}a.{format}")
    prompted = read_files("shop")
    assert prompted != automatic
    exit_code, messages = predict(f"shoot {arguments}")
    assert (exit_code, "prompted output was kept" in messages, read_files("shop")) == (
        0,
        True,
        prompted,
    )
    exit_code, messages = predict(f"shoot --size 50x50 {arguments}")
    assert (exit_code, "this run has no prompt" in messages, read_files("shop")) == (
        1,
        True,
        prompted,
    )
    predict(f"shoot --overwrite {arguments}")
    assert read_files("shop") == automatic


def test_prompted_output_overwritten_only_by_new_prompt(predict):
    save_product("a.png")
    predict("a.png --box 4,4,28,44 -o o/")
    prompted = read_files("o")
    assert "prompted output was kept" in predict("a.png -o o/a.png")[1]
    save_product("a.png", np.s_[30:50, 30:50])
    assert (predict("a.png -o o/")[0], read_files("o")) == (1, prompted)
    assert "Wrote" in predict("a.png --object 1 -o o/")[1]


def test_notes_disambiguate_duplicate_file_names(predict):
    for name in ("x/a", "y/a", "y/b"):
        save_product(f"in/{name}.png")
    messages = predict("in --recursive -o out")[1]
    assert f"{Path('in/x/a.png')}, {Path('in/y/a.png')}, b.png: No depth" in messages


def test_output_inside_dataset_images_rejected(predict):
    save_product("photos/a.png")
    save_mask("masks/a.png")
    exit_code, messages = predict("photos -o photos/shop")
    assert (exit_code, "directory outside it" in messages) == (2, True)


def test_masks_found_next_to_images(predict):
    for name in "ab":
        save_array(f"shoot/{name}.jpg", file_builders.make_rgb())
        roi = save_mask(f"shoot/{name}_mask.png")
    assert "2 done" in predict("shoot --mask shoot --output mask --no-refine -o out")[1]
    assert matches_roi("out/b.png", roi)


def test_mask_inherits_image_orientation(predict):
    exif = Image.Exif()
    exif[Base.Orientation] = 6
    save_array("a.jpg", file_builders.make_rgb(), exif=exif)
    object_mask = file_builders.make_rgb()[..., 0] > 150
    save_array("m.png", object_mask * np.uint8(255))
    predict("a.jpg --mask m.png --output mask --no-refine -o o.png")
    assert ((read_pixels("o.png") > 127) != np.rot90(object_mask, -1)).sum() < 10


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_message"),
    [
        ("in --mask m/x.png", 2, "must be a directory"),
        ("in --mask m", 1, "named like an input image"),
        ("in/a.png --mask absent.png", 1, "absent.png: there is no such"),
        ("in/a.png --mask m/tall.png", 1, "tall.png: the mask is 20×90"),
        ("in/a.png --mask m/empty.png", 1, "empty.png: the mask marks nothing"),
    ],
)
def test_invalid_mask_reported(predict, arguments, exit_code, expected_message):
    for name in "ab":
        save_array(f"in/{name}.png", file_builders.make_rgb())
    save_mask("m/x.png")
    save_mask("m/empty.png", np.s_[:0])
    save_array("m/tall.png", np.full((90, 20), 255, np.uint8))
    actual_exit_code, messages = predict(f"{arguments} -o out")
    assert (actual_exit_code, expected_message in messages, Path("out").exists()) == (
        exit_code,
        True,
        False,
    )
