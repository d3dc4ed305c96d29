import json
import sys
from pathlib import Path

import numpy as np
import pytest
import video_builders as videos
from PIL import Image
from result_builders import compute_iou, read_pixels, write_model
from synthetic_frames import PINK, RED, make_depth_frame, make_frame, make_wall

from depthsal.batch.video.sinks import DirectorySink, JsonLinesSink, VideoSink

LEFT_EDGES = [10, 16, 22, 28]
FRAMES = [make_frame((left, 30, RED)) for left in LEFT_EDGES]
DEPTHS = [make_depth_frame((left, 30, 1000 + left)) for left in LEFT_EDGES]


@pytest.fixture
def run_track(cli, tmp_path, monkeypatch):
    """Run `track` in a directory that contains one clip as videos and as frame directories."""
    model = write_model(tmp_path / "toy.onnx")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    videos.write_video("clip.mkv", FRAMES, times=[0, 40, 100, 140])
    videos.write_video("depth.mkv", DEPTHS, "ffv1", "gray16le", times=[0, 40, 100, 140])
    save_frames("frames", "f{}.png", FRAMES)
    save_frames("distances", "f{}_depth.png", DEPTHS)
    return lambda arguments: cli("track", *arguments.split(), "--model", model, "--no-refine")


def save_frames(directory, name_template, frames):
    Path(directory).mkdir()
    for index, values in enumerate(frames, start=8):
        Image.fromarray(values).save(Path(directory, name_template.format(index)))


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("source", ["clip.mkv", "frames"])
@pytest.mark.parametrize("depth", ["depth.mkv", "distances"])
def test_track_yields_frames_in_order_with_depth(run_track, source, depth):
    exit_code, stdout, stderr = run_track(f"{source} --depth {depth} --depth-scale 1000 -o -")
    assert exit_code == 0 and "Tracking" in stderr
    actual = [
        (record["frame"], obj["id"], obj["distance"])
        for record in parse_json_lines(stdout)
        for obj in record["objects"]
    ]
    assert actual == [(index, 1, 1 + left / 1000) for index, left in enumerate(LEFT_EDGES)]


def test_track_times_from_video_file_names_or_fps(run_track):
    save_frames("recorded", "1305031102.{:02d}.png", FRAMES)
    for arguments, times in {
        "clip.mkv": [0, 0.04, 0.1, 0.14],
        "recorded": [0, 0.01, 0.02, 0.03],
        "recorded --fps 2": [0, 0.5, 1, 1.5],
        "frames": [0, 1 / 30, 2 / 30, 0.1],
    }.items():
        actual = [record["time"] for record in parse_json_lines(run_track(f"{arguments} -o -")[1])]
        assert actual == pytest.approx(times, abs=1e-6)


def test_track_writes_file_per_frame_and_output_type(run_track):
    exit_code, stdout, stderr = run_track("frames -o out --output mask --output objects")
    assert (exit_code, stdout) == (0, "") and "Wrote 4 frames to out" in stderr
    assert stderr.count("No depth was found") == 1
    for index, rgb in enumerate(FRAMES, start=8):
        assert compute_iou(read_pixels(f"out/mask/f{index}.png") > 0, rgb[..., 0] > 200) > 0.8
        assert json.loads(Path(f"out/objects/f{index}.json").read_text())["objects"][0]["id"] == 1
    assert run_track("clip.mkv -o numbered")[0] == 0
    assert sorted(path.name for path in Path("numbered").iterdir()) == [
        f"00000{n}.png" for n in range(4)
    ]


@pytest.mark.parametrize("name", ["out.webm", "out.mov", "out.mkv"])
def test_track_cutout_video_has_alpha(run_track, name):
    assert run_track(f"clip.mkv --output cutout -o {name}")[0] == 0
    frames, times = videos.read_video(name, "rgba")
    assert times == [0, 40, 100, 140]
    for cutout, rgb in zip(frames, FRAMES, strict=True):
        assert compute_iou(cutout[..., 3] > 127, rgb[..., 0] > 200) > 0.8
        assert np.median(cutout[cutout[..., 3] > 240, :3], axis=0) == pytest.approx(RED, abs=6)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("a.mov", "prores_ks", "yuva444p10le"),
        ("a.webm", "libvpx-vp9", "yuva420p"),
        ("a.mkv", "ffv1", "bgra"),
        ("a.apng", "apng", "rgba"),
    ],
)
def test_track_hides_fully_transparent_input_pixels(run_track, name, codec, pixel_format):
    alpha = np.full(FRAMES[0].shape[:2], 255, np.uint8)
    alpha[42:] = 0
    frames = [np.dstack([rgb, alpha]) for rgb in FRAMES[:2]]
    videos.write_video(name, frames, codec, pixel_format)
    save_frames("stills", "{}.png", frames)
    for source in (name, "stills"):
        assert run_track(f"{source} --output cutout --output blur -o of_{source[:1]}")[0] == 0
    assert not read_pixels("of_a/cutout/000001.png")[46:].any()
    assert read_pixels("of_a/cutout/000001.png")[36, 28, 3] == 255
    from_video, from_stills = (
        read_pixels(path)[60:] for path in ("of_a/blur/000001.png", "of_s/blur/9.png")
    )
    np.testing.assert_allclose(from_video, from_stills, atol=4)


def test_track_cropped_video_has_blank_frame_without_object(run_track):
    save_frames("gap", "{}.png", [FRAMES[0], make_wall(), FRAMES[1]])
    exit_code, _, stderr = run_track(
        "gap --output cutout --crop --size 32x32 --background white -o a.mp4"
    )
    assert exit_code == 0 and "frame 1: Nothing salient was found" in stderr
    centre_pixels = [rgb[16, 16] for rgb in videos.read_video("a.mp4")[0]]
    np.testing.assert_allclose(centre_pixels, [RED, (255, 255, 255), RED], atol=8)


def test_track_rotates_depth_with_video(run_track):
    videos.write_video("turned.mov", FRAMES, "png", "rgb24", [0, 40, 100, 140], rotation=(90,))
    assert (
        run_track("turned.mov --depth depth.mkv --depth-scale 1000 --output mask -o a.mkv")[0] == 0
    )
    for mask, depth in zip(videos.read_video("a.mkv", "gray")[0], DEPTHS, strict=True):
        assert compute_iou(mask > 0, np.rot90(depth < 2000)) > 0.7


def test_track_detects_side_by_side_once(run_track):
    greys = [np.dstack([(255 - depth // 16).astype(np.uint8)] * 3) for depth in DEPTHS]
    side_by_side = [np.hstack(halves) for halves in zip(FRAMES, greys, strict=True)]
    videos.write_video("both.mkv", [*side_by_side[:2], side_by_side[0] // 200, *side_by_side[2:]])
    for options in ("", "--side-by-side"):
        actual = parse_json_lines(run_track(f"both.mkv -o - {options}")[1])
        assert [record["width"] for record in actual] == [128] * 5 and actual[-1]["depth_used"]


@pytest.mark.parametrize("prompt", ["--point 90,70", "--box 76,56,108,88", "--mask coarse.png"])
def test_track_follows_first_frame_prompt(run_track, prompt):
    save_frames(
        "two", "{}.png", [make_frame((10, 10, RED), (80 - 8 * n, 60, PINK)) for n in range(5)]
    )
    Image.fromarray(make_frame((80, 60, (255,) * 3), background=0 * make_wall())).save("coarse.png")
    exit_code, stdout, _ = run_track(f"two -o - {prompt}")
    boxes = [obj["box"] for record in parse_json_lines(stdout) for obj in record["objects"]]
    assert exit_code == 0
    np.testing.assert_allclose(boxes, [(80 - 8 * n, 60, 104 - 8 * n, 84) for n in range(5)], atol=4)


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.webm", "a.mkv", "a.jsonl", "a/000000.png"])
def test_track_overwrites_only_unmodified_output(run_track, name):
    arguments = f"clip.mkv -o {Path(name).parts[0]}"
    assert run_track(arguments)[0] == run_track(arguments)[0] == 0
    Path(name).write_bytes(edited := Path(name).read_bytes() + b" ")
    exit_code, _, stderr = run_track(arguments)
    assert (exit_code, Path(name).read_bytes()) == (2, edited) and "--overwrite" in stderr
    assert run_track(f"{arguments} --overwrite")[0] == 0 and Path(name).read_bytes() != edited


def test_track_preserves_frames_of_other_video(run_track):
    videos.write_video("other.mkv", FRAMES[::-1])
    assert run_track("clip.mkv -o out")[0] == 0
    before = read_all_files()
    assert run_track("other.mkv -o out")[0] == 2 and read_all_files() == before


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_message"),
    [
        ("clip.mkv -o clip.mkv --overwrite", 2, "overwrite the input"),
        ("clip.mkv --depth depth.mkv -o depth.mkv --overwrite", 2, "overwrite the input"),
        ("frames -o frames --overwrite", 2, "overwrite the input"),
        ("clip.mkv --depth distances -o distances", 2, "contains the inputs"),
        ("clip.mkv -o a.gif", 2, "ending in .mp4"),
        ("clip.mkv -o a.mp4 --output cutout", 2, "no transparency"),
        ("clip.mkv -o a.mp4 --output labels", 2, "use .mkv"),
        ("clip.mkv -o a.mkv --output objects", 2, "one image output type"),
        ("clip.mkv -o a.mkv --output cutout --crop", 2, "requires --size"),
        ("clip.mkv -o - --output mask", 2, "only the objects"),
        ("clip.mkv -o a --fps 10", 2, "has timestamps"),
        ("frames -o a --fps nan", 2, "--fps must be"),
        ("clip.mkv -o a --depth depth.mkv --no-depth", 2, "not both"),
        ("- -o a", 2, "pipe"),
        ("missing.mp4 -o a", 1, "no such file"),
        ("frames/f8.png -o a", 1, "a single image"),
        ("../toy.onnx -o a", 1, "not a video"),
    ],
)
def test_track_rejects_invalid_arguments_before_writing(
    run_track, arguments, exit_code, expected_message
):
    before = read_all_files()
    actual_exit_code, stdout, stderr = run_track(arguments)
    assert (actual_exit_code, stdout, read_all_files()) == (
        exit_code,
        "",
        before,
    ) and expected_message in stderr


def test_track_reports_dataset_frame_without_depth(run_track):
    Path("set").mkdir()
    Path("frames").rename("set/RGB")
    Path("distances").rename("set/depth")
    Path("set/depth/f9_depth.png").unlink()
    exit_code, stdout, stderr = run_track("set -o -")
    assert [record["depth_used"] for record in parse_json_lines(stdout)] == [
        True,
        False,
        True,
        True,
    ]
    assert exit_code == 0 and "frame 1: No depth was recorded" in stderr


def test_track_rejects_unequal_lengths_without_timestamps(run_track):
    videos.write_video("short.mkv", DEPTHS[:3], "ffv1", "gray16le")
    Path("distances/f9_depth.png").unlink()
    for arguments, expected_message in {
        "frames --depth short.mkv": "frames has 4 frames, but short.mkv has 3",
        "clip.mkv --depth distances": "clip.mkv has 4 frames, but distances has 3",
    }.items():
        exit_code, _, stderr = run_track(f"{arguments} -o a.mp4")
        assert exit_code == 1 and expected_message in stderr and not Path("a.mp4").exists()


@pytest.mark.parametrize("output", ["a.mp4", "a.jsonl", "a"])
@pytest.mark.parametrize("failure", ["truncated", "Interrupted"])
def test_track_failure_leaves_only_complete_files(run_track, monkeypatch, output, failure):
    if failure == "truncated":
        Path("frames/f10.png").write_bytes(Path("frames/f10.png").read_bytes()[:900])
    else:
        for sink_class in (DirectorySink, JsonLinesSink, VideoSink):

            def render_frame(self, frame, result, render_frame=sink_class.render_frame):
                if frame.frame_index == 2:
                    raise KeyboardInterrupt
                return render_frame(self, frame, result)

            monkeypatch.setattr(sink_class, "render_frame", render_frame)
    before = read_all_files()
    exit_code, _, stderr = run_track(f"frames -o {output}")
    assert failure in stderr and exit_code == (130 if failure == "Interrupted" else 1)
    assert failure == "Interrupted" or ("frame 2" in stderr and "f10.png" in stderr)
    written = read_all_files().keys() - before.keys()
    assert written == ({Path("a/f8.png"), Path("a/f9.png")} if output == "a" else set())
    assert (
        "The first 2 frames were written" if output == "a" else f"{output} was not written"
    ) in stderr


def test_track_requires_video_extra_only_for_video_files(run_track, monkeypatch):
    for name in ("reader", "writer"):
        monkeypatch.delitem(sys.modules, f"depthsal.io.video.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "av", None)
    assert run_track("frames --depth distances -o out")[0] == 0
    for arguments in ("clip.mkv -o out2", "frames -o a.mp4"):
        exit_code, _, stderr = run_track(arguments)
        assert exit_code == 1 and "needs the 'video' extra" in stderr


def test_edits_hold_in_all_frames(run_track):
    edits = f'[{{"action":"exclude","point":[{LEFT_EDGES[0] + 12},40]}}]'
    status, stdout, _ = run_track(f"frames -o - --edits {edits}")
    assert (status, [line["found"] for line in parse_json_lines(stdout)]) == (0, [False] * 4)
