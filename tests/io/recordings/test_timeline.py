"""Frame times, the pairing of depth by time, and properties detected once per recording."""

import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import video_builders as videos
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from synthetic_frames import RED, make_depth_frame, make_frame

from depthsal import DepthsalError, read_recording
from depthsal.io.recordings.timeline import pair_by_time
from depthsal.io.scene_reader import read_scene

FRAMES = [make_frame((10 + 2 * n, 30, RED)) for n in range(12)]
DEPTHS = [make_depth_frame((10 + 2 * n, 30, 1000 + n)) for n in range(12)]
ALL_INDICES = list(range(12))


def write_colour_video(name="clip.mkv", indices=ALL_INDICES, start=0, **options):
    times = [start + 40 * n for n in indices]
    return videos.write_video(name, [FRAMES[n] for n in indices], times=times, **options)


def write_depth_video(
    name="depth.mkv", indices=ALL_INDICES, depths=DEPTHS, pixel_format="gray16le"
):
    times = [40 * n for n in indices]
    return videos.write_video(name, [depths[n] for n in indices], "ffv1", pixel_format, times)


def write_frame_directory(name, names, frames):
    Path(name).mkdir()
    for stem, values in zip(names, frames, strict=True):
        Image.fromarray(values).save(Path(name, f"{stem}.png"))
    return name


def read_depth_indices(*paths, **options):
    """Return the index of the depth map paired with each frame, or None."""
    scenes = (scene for _, scene in read_recording(*paths, **options))
    return [scene.depth and int(np.nanmin(scene.depth.values)) - 1000 for scene in scenes]


def read_times(path):
    return [time for time, _ in read_recording(path)]


@given(*[st.lists(st.integers(0, 60), unique=True).map(sorted)] * 2, st.integers(0, 9))
def test_pair_by_time_selects_nearest_within_tolerance(image_times, depth_times, tolerance):
    pairs = pair_by_time(
        zip(image_times, image_times, strict=True),
        zip(depth_times, depth_times, strict=True),
        tolerance,
    )
    for image_time, (_, _, actual) in zip(image_times, pairs, strict=True):
        candidates = [
            depth_time for depth_time in depth_times if abs(depth_time - image_time) <= tolerance
        ]
        assert actual == min(
            candidates, key=lambda depth_time: abs(depth_time - image_time), default=None
        )


def test_late_starting_depth_paired_by_time(track_objects):
    write_colour_video(indices=ALL_INDICES[:8]), write_depth_video(indices=ALL_INDICES[2:10])
    actual = track_objects("clip.mkv --depth depth.mkv --depth-scale 1000")
    assert [entry.get("distance") for entry in actual] == [None] * 2 + [
        1 + n / 1000 for n in ALL_INDICES[2:8]
    ]
    assert {entry["id"] for entry in actual} == {1}


def test_videos_with_different_dropped_frames_paired():
    write_colour_video(indices=[0, 1, 3, 4, 5, 6]), write_depth_video(indices=[0, 1, 2, 3, 5, 6])
    assert read_depth_indices("clip.mkv", "depth.mkv") == [0, 1, 3, None, 5, 6]


def test_lower_rate_depth_shared_by_nearby_frames():
    write_colour_video(indices=ALL_INDICES[:8]), write_depth_video(indices=[0, 3, 6])
    assert read_depth_indices("clip.mkv", "depth.mkv") == [0, 0, 3, 3, 3, 6, 6, 6]


def test_unrelated_clocks_aligned_at_start():
    names = [f"{1305031102 + 0.04 * n:.6f}" for n in (0, 1, 4)]
    write_frame_directory("frames", names, [FRAMES[n] for n in (0, 1, 4)]), write_depth_video()
    assert read_depth_indices("frames", "depth.mkv") == [0, 1, 4]
    assert "different clocks" in next(read_recording("frames", "depth.mkv"))[1].notes[0]


def test_non_overlapping_depth_rejected():
    write_colour_video(indices=ALL_INDICES[:3]), write_depth_video(indices=ALL_INDICES[8:])
    with pytest.raises(DepthsalError, match=r"no frame of depth\.mkv matches the timestamp"):
        read_depth_indices("clip.mkv", "depth.mkv")


@pytest.mark.parametrize("removed", [(3, 4, 5, 6), (1, 3, 5, 7), (0, 2, 8, 9)])
def test_missing_depth_files_skipped_and_counted(run_track, removed):
    times = [1305031229.5 + step for step in np.cumsum([0.036, 0.032, 0.032] * 3 + [0.029])]
    retained = [n for n in range(10) if n not in removed]
    Path("tum").mkdir()
    write_frame_directory("tum/rgb", [f"{time:.6f}" for time in times], FRAMES[:10])
    write_frame_directory(
        "tum/depth", [f"{times[n] + 0.002:.6f}" for n in retained], [DEPTHS[n] for n in retained]
    )
    assert read_depth_indices("tum") == [n if n in retained else None for n in range(10)]
    exit_code, _, stderr = run_track("tum -o a.jsonl")
    assert exit_code == 0 and f"4 frames, first frame {removed[0]}: No depth was recorded" in stderr


@pytest.mark.parametrize("occluded_index", [0, 5])
def test_implausible_depth_dropped_for_single_frame(occluded_index):
    write_colour_video()
    write_depth_video(depths=[d // 300 if n == occluded_index else d for n, d in enumerate(DEPTHS)])
    actual = read_depth_indices("clip.mkv", "depth.mkv", depth_scale=1000)
    assert actual == [None if n == occluded_index else n for n in ALL_INDICES]
    with pytest.raises(DepthsalError, match=r"depth\.mkv: .*pass depth_scale=1000"):
        read_depth_indices("clip.mkv", "depth.mkv", depth_scale=1)


@pytest.mark.parametrize("counter", ["{}", "{:03d}", "{:06d}"])
def test_name_counter_not_parsed_as_fractional_seconds(counter):
    names = [f"rec_1700000000_{counter.format(n + 1)}" for n in ALL_INDICES]
    (
        write_frame_directory("frames", names, FRAMES),
        write_frame_directory("distances", names, DEPTHS),
        write_colour_video(),
    )
    assert (
        read_depth_indices("frames", "distances")
        == read_depth_indices("clip.mkv", "distances")
        == ALL_INDICES
    )
    assert read_times("frames") == pytest.approx([n / 30 for n in ALL_INDICES], abs=1e-6)


@pytest.mark.parametrize(
    "names",
    [
        ("frame_20121214T142259.966667_rgb", "frame_20121214T142300.000000_rgb"),
        ("2012-12-31-23-59-59.966667", "2013-01-01-00-00-00.000000"),
        ("1700000000_966666667", "1700000001_000000000"),
    ],
)
def test_timestamps_parsed_from_file_names(names):
    assert read_times(write_frame_directory("frames", names, FRAMES[:2])) == pytest.approx(
        [0, 0.033333], abs=2e-6
    )


def test_times_start_at_zero_and_audio_stays_in_sync(run_track):
    write_colour_video(
        "late.ts", start=3_600_000, codec="libx264", pixel_format="yuv420p", audio_codec="aac"
    )
    assert read_times("late.ts") == pytest.approx([0.04 * n for n in ALL_INDICES])
    assert read_depth_indices("late.ts", write_depth_video()) == ALL_INDICES
    assert run_track("late.ts -o out.mp4")[0] == 0
    with av.open("out.mp4") as file:
        starts = [float(stream.start_time * stream.time_base) for stream in file.streams]
        assert starts == pytest.approx([0, 0], abs=0.03) and file.duration < 600_000


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.webm"])
def test_last_frame_duration_preserved(run_track, name):
    write_colour_video(
        "short.mp4", codec="libx264", pixel_format="yuv420p", encoder_options={"bf": "0"}
    )
    videos.remux_video("short.mp4", "held.mp4", last_duration=5)
    assert run_track(f"held.mp4 -o {name}")[0] == 0
    with av.open(name) as file:
        assert file.duration / 10**6 == pytest.approx(5.44, abs=0.01)


@pytest.mark.parametrize(("name", "options"), [("a.avi", {}), ("a.mp4", {"use_editlist": "0"})])
def test_reorder_delay_removed_from_times(name, options):
    write_colour_video(
        name, codec="libx264", pixel_format="yuv420p", encoder_options={"bf": "3"}, **options
    )
    assert read_times(name) == pytest.approx([0.04 * n for n in ALL_INDICES])
    assert read_depth_indices(name, write_depth_video()) == ALL_INDICES


def test_depth_track_used_and_infrared_ignored():
    tracks = {
        "IR": ("ffv1", "gray16le", [depth + 500 for depth in DEPTHS[:3]]),
        "COLOR": ("mjpeg", "yuvj422p", FRAMES[:3]),
        "DEPTH": ("ffv1", "gray16le", DEPTHS[:3]),
    }
    assert read_depth_indices(videos.write_tracks("a.mkv", tracks)) == [0, 1, 2]
    assert read_depth_indices("a.mkv", no_depth=True) == [None] * 3


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.parametrize("upright", [False, True])
@pytest.mark.parametrize("depth_source", ["video", "files", "arrays", "grey video"])
def test_depth_follows_video_rotation_unless_upright(degrees, upright, depth_source):
    write_colour_video(
        "turned.mov", ALL_INDICES[:2], codec="png", pixel_format="rgb24", rotation=(degrees,)
    )
    depths = [np.rot90(depth, upright * degrees // 90).copy() for depth in DEPTHS[:2]]
    if depth_source == "grey video":
        path = write_depth_video(
            "d.mkv", ALL_INDICES[:2], [(d // 16).astype(np.uint8) for d in depths], "gray"
        )
    else:
        path = (
            write_depth_video("d.mkv", ALL_INDICES[:2], depths)
            if depth_source == "video"
            else write_frame_directory("d", "01", depths)
        )
    for file in list(Path("d").iterdir()) if depth_source == "arrays" else ():
        np.save(file.with_suffix(".npy"), np.asarray(Image.open(file)))
        file.unlink()
    for (_, scene), depth in zip(read_recording("turned.mov", path), DEPTHS[:2], strict=True):
        values = scene.depth.values
        np.testing.assert_array_equal(values == values.min(), np.rot90(depth < 2000, degrees // 90))


def test_depth_only_video_rejected(run_track):
    exit_code, stdout, stderr = run_track(f"{write_depth_video()} -o -")
    assert (exit_code, stdout) == (1, "") and "is a depth video" in stderr


def test_depth_scale_rejected_for_12_bit_video(run_track, track_objects):
    (
        write_colour_video(),
        write_depth_video(depths=[depth >> 4 for depth in DEPTHS], pixel_format="gray12le"),
    )
    exit_code, stdout, stderr = run_track("clip.mkv --depth depth.mkv --depth-scale 1000 -o -")
    assert (exit_code, stdout) == (1, "") and "12 bits" in stderr
    assert track_objects("clip.mkv --depth depth.mkv")[0]["unit"] != "metres"


def test_alignment_decided_once_per_recording():
    blocks = np.random.default_rng(0).integers(1000, 3000, (12, 7, 9), np.uint16)
    random_depths = [block.repeat(15, 0).repeat(15, 1)[:96, :128].copy() for block in blocks]
    assert not read_scene(FRAMES[0], random_depths[0]).aligned
    write_colour_video()
    for depths, expected in (
        (random_depths[:3] + DEPTHS[3:], True),
        (random_depths[:9] + DEPTHS[9:], False),
    ):
        scenes = [
            scene for _, scene in read_recording("clip.mkv", write_depth_video(depths=depths))
        ]
        assert {(scene.aligned, not scene.notes) for scene in scenes} == {(expected, expected)}


def test_tum_reference_recording_aligned_in_every_frame(reference_data):
    shutil.copytree(reference_data / "recordings" / "tum", "tum", copy_function=shutil.copyfile)
    assert [scene.aligned for _, scene in read_recording("tum", depth_scale=5000)] == [True] * 10
