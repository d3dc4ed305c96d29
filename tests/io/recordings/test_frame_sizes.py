"""In `track`, a frame of another size costs only that frame."""

import json
from pathlib import Path

import bag_builders as bags
import pytest
import video_builders as videos
from synthetic_frames import RED, make_depth_frame, make_frame
from toy_inputs import read_files, save_array


def write_frames(odd_indices, odd_shape=(48, 64)):
    for index in range(6):
        rgb = make_frame((10 + index, 20, RED))
        save_array(
            f"rgb/{index}.png", rgb[: odd_shape[0], : odd_shape[1]] if index in odd_indices else rgb
        )
        save_array(f"depth/{index}.png", make_depth_frame((10 + index, 20, 900)))


@pytest.mark.parametrize("odd_indices", [[0], [3], [5], [0, 1]])
@pytest.mark.parametrize("odd_shape", [(48, 64), (96, 64)])
@pytest.mark.parametrize("options", ["--no-depth", "--depth depth --point 24,32"])
def test_frames_of_another_size_skipped_and_counted(run_track, odd_indices, odd_shape, options):
    write_frames(odd_indices, odd_shape)
    exit_code, _, stderr = run_track(f"rgb {options} -o out.jsonl")
    assert exit_code == 0, stderr
    records = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    expected = [index for index in range(6) if index not in odd_indices]
    assert [(record["frame"], Path(record["photo"]).stem) for record in records] == [
        (index, str(index)) for index in expected
    ]
    assert {obj["id"] for record in records for obj in record["objects"]} == {1}
    count = "1 frame was" if len(odd_indices) == 1 else "2 frames were"
    example = f"frame {odd_indices[0]} is {odd_shape[1]}×{odd_shape[0]}"
    assert f"{count} skipped for another size than 128×96: {example}." in stderr
    assert f"Wrote {len(expected)} frames" in stderr


def test_skipped_frame_leaves_gap_in_directory_and_video(run_track):
    write_frames([2])
    assert run_track("rgb --no-depth -o out")[0] == run_track("rgb --no-depth -o out.mkv")[0] == 0
    assert sorted(read_files("out")) == [f"{index}.png" for index in (0, 1, 3, 4, 5)]
    assert videos.read_video("out.mkv")[1] == [0, 33, 100, 133, 167]


@pytest.mark.parametrize("odd_index", [0, 2])
def test_bag_image_of_another_size_skipped(run_track, odd_index):
    messages = list(bags.make_camera_messages())
    index = [i for i, item in enumerate(messages) if "color/image" in item[0]][odd_index]
    topic, time, (_, fields) = messages[index]
    message_type, odd_fields = bags.make_image(make_frame()[:, :50], "rgb8")
    messages[index] = topic, time, (message_type, odd_fields | {"header": fields["header"]})
    exit_code, stdout, stderr = run_track(f"{bags.write_bag('run.bag', messages)} -o -")
    assert (exit_code, "1 frame was skipped" in stderr) == (0, True), stderr
    for record in map(json.loads, stdout.splitlines()):
        expected = bags.get_plate_centre(record["frame"])
        assert record["objects"][0]["centre"] == pytest.approx(expected, abs=0.01)
    assert len(stdout.splitlines()) == 3
