"""The overwrite policy of `predict`, `track`, `hha` and `benchmark`."""

import errno
import os
import random
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import bag_builders as bags
import numpy as np
import pytest
import video_builders as videos
from PIL import Image, PngImagePlugin
from result_builders import write_model
from scoring_fixtures import write_dataset, write_maps
from synthetic_frames import RED, make_frame, make_wall
from toy_inputs import make_depth, read_files, save_array

from depthsal.batch import runner
from depthsal.batch.overwrite import OverwritePolicy
from depthsal.io.digests import make_key
from depthsal.io.writing.atomic import lock_output, replace_atomically
from depthsal.io.writing.encoders import save_image

POINT = "--point 26,42"
"""A point prompt that is on the object in every image from `make_image`."""
needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and fork")


def make_image(variant):
    return make_frame((10 + variant % 8, 24 + variant // 8 % 12, RED))


@pytest.fixture
def run_command(cli, tmp_path, monkeypatch):
    """Run a command next to two directories of identically named images, and a video."""
    model = write_model(tmp_path / "toy.onnx")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    for variant, name in enumerate(["day1/a", "day1/b", "day2/a", "day2/b"]):
        save_array(f"{name}.png", make_image(variant))
    save_array("depths/a.png", make_depth())
    save_array("blank/a.png", make_wall())
    videos.write_video("clip.mkv", [make_image(variant) for variant in range(3)])

    def run_command(arguments):
        model_options = ["--model", model, "--no-refine"] * arguments.startswith(
            ("predict", "track")
        )
        exit_code, stdout, stderr = cli(*arguments.split(), *model_options)
        return exit_code, stdout + stderr

    return run_command


@pytest.mark.parametrize(
    "failing_arguments",
    [
        "blank/a.png --crop",
        "blank/a.png --crop --overwrite",
        "day1/a.png --point 100,80 --crop",
        "day1/a.png --point 100,80",
    ],
)
def test_empty_result_preserves_existing_output(run_command, failing_arguments):
    run_command("predict day1/a.png --output cutout -o a.png")
    before = read_files()
    assert (
        run_command(f"predict {failing_arguments} --output cutout -o a.png")[0],
        read_files(),
    ) == (1, before)


@pytest.mark.parametrize("output", ["out", "out.mp4", "out.mkv", "out.jsonl"])
def test_prompted_track_output_overwritten_only_by_new_prompt(run_command, output):
    assert run_command(f"track clip.mkv --object 1 -o {output}")[0] == 0
    before = read_files()
    exit_code, messages = run_command(f"track clip.mkv -o {output}")
    assert (exit_code, "selected by a prompt" in messages, read_files()) == (2, True, before)
    assert (run_command(f"track clip.mkv --point 100,80 -o {output}")[0], read_files()) == (
        1,
        before,
    )
    assert run_command(f"track clip.mkv {POINT} -o {output}")[0] == 0
    assert run_command(f"track clip.mkv --overwrite -o {output}")[0] == 0
    assert run_command(f"track clip.mkv -o {output}")[0] == 0


def test_predict_preserves_prompted_track_output(run_command):
    run_command("track day1 --object 1 -o out")
    before = read_files()
    exit_code, messages = run_command("predict day1 -o out")
    assert (exit_code, "selected by a prompt" in messages, read_files()) == (1, True, before)


def test_track_preserves_prompted_frame_and_writes_others(run_command):
    run_command(f"predict day1/b.png {POINT} -o out/b.png")
    prompted = read_files("out")["b.png"]
    exit_code, messages = run_command("track day1 -o out")
    assert (exit_code, set(read_files("out")), read_files("out")["b.png"]) == (
        0,
        {"a.png", "b.png"},
        prompted,
    )
    assert f"prompted output was kept in {Path('out/b.png')}" in messages


@pytest.mark.parametrize("command", ["predict day1", "predict day1/a.png day1/b.png", "track day1"])
@pytest.mark.parametrize("run_edits", ["", "--exclude 1,1", POINT])
@pytest.mark.parametrize(
    "retouch",
    [
        "day1/b.png --keep masks/b.png -o out/b.png",
        "day1/b.png --box 5,20,40,55 -o out/",
        "day1 --mask masks -o out",
    ],
)
def test_repeated_run_keeps_retouched_output(run_command, command, run_edits, retouch):
    save_array("masks/b.png", np.pad(np.full((24, 40), 255, np.uint8), ((24, 48), (10, 78))))
    arguments = f"{command} {run_edits} --output mask -o out"
    assert run_command(arguments)[0] == 0
    original = read_files("out")["b.png"]
    run_command(f"predict {retouch} {run_edits} --output mask")
    retouched = read_files("out")["b.png"]
    exit_code, messages = run_command(arguments)
    assert original != retouched == read_files("out")["b.png"]
    assert (exit_code, "prompted output was kept" in messages) == (0, True)
    assert command == "track day1" or "0 failed, 1 kept" in messages
    run_command(f"{arguments} --threshold 0.4")
    assert read_files("out")["b.png"] == retouched
    assert run_command(f"{arguments} --overwrite")[0] == 0
    assert read_files("out")["b.png"] == original


def test_directory_run_with_masks_keeps_output_retouched_alone(run_command):
    save_array("masks/b.png", np.pad(np.full((24, 40), 255, np.uint8), ((24, 48), (10, 78))))
    run_command("predict day1 --mask masks -o out")
    run_command(f"predict day1/b.png {POINT} -o out/b.png")
    before = read_files("out")
    assert (run_command("predict day1 --mask masks -o out")[0], read_files("out")) == (0, before)


def test_directory_run_replaces_outputs_of_its_earlier_prompt(run_command):
    run_command("predict day1 --exclude 1,1 -o out")
    assert "2 done" in run_command(f"predict day1 {POINT} -o out")[1]


@pytest.mark.parametrize("command", ["predict", "track"])
@pytest.mark.parametrize("keeps_metadata", [False, True])
def test_repeated_run_keeps_output_edited_in_another_program(run_command, command, keeps_metadata):
    arguments = f"{command} day1 {POINT} -o out"
    run_command(arguments)
    with Image.open("out/b.png") as image:
        metadata = PngImagePlugin.PngInfo()
        for key, text in image.text.items() if keeps_metadata else ():
            metadata.add_text(key, text)
        image.putpixel((0, 0), 77)
        image.save("out/b.png", pnginfo=metadata)
    before = read_files("out")
    assert ("b.png" in run_command(arguments)[1], read_files("out")) == (True, before)


def test_track_rejects_directory_of_another_stream(run_command):
    bags.write_bag("run.bag", [*bags.make_camera_messages("a"), *bags.make_camera_messages("b")])
    arguments = "track run.bag -o out --topic /{}/color/image_raw"
    assert run_command(arguments.format("a"))[0] == 0
    before = read_files("out")
    exit_code, messages = run_command(arguments.format("b"))
    assert (exit_code, "another stream's map" in messages, read_files("out")) == (2, True, before)
    assert run_command(arguments.format("a") + " --no-depth")[0] == 0
    assert run_command(arguments.format("b") + " --overwrite")[0] == 0


@needs_signals
@pytest.mark.parametrize(
    ("killed_output", "next_output"),
    [
        ("out/a.jsonl", "out/a.jsonl"),
        ("out/a.mkv", "out/b.mkv"),
        ("out --output map --output mask", "out --output map --output mask"),
    ],
)
def test_track_removes_temporary_files_of_killed_run(run_command, killed_output, next_output):
    program = """
import pathlib, signal
from depthsal.cli.main import main
pathlib.Path.replace = lambda *_: signal.raise_signal(signal.SIGKILL)
main()
"""
    arguments = f"track clip.mkv --model ../toy.onnx --no-refine -o {killed_output}".split()
    assert subprocess.run([sys.executable, "-c", program, *arguments]).returncode == -signal.SIGKILL
    assert list(Path("out").rglob(".partial-*"))
    assert run_command(f"track clip.mkv -o {next_output}")[0] == 0
    assert not list(Path("out").rglob(".*"))


@pytest.mark.parametrize("lock", [(Path("out/map"), "b.mkv"), (Path("out"), "")])
def test_track_keeps_temporary_file_of_active_run(run_command, lock):
    with lock_output(*lock), replace_atomically(Path("out/map/b.mkv")) as active_path:
        active_path.touch()
        with pytest.MonkeyPatch.context() as patch, suppress(OSError):
            patch.setattr(Path, "unlink", lambda *_, **__: None)
            with replace_atomically(Path("out/map/a.mkv")) as abandoned_path:
                abandoned_path.touch()
                raise OSError
        assert run_command("track clip.mkv -o out/map/a.mkv")[0] == 0
        assert (active_path.exists(), abandoned_path.exists()) == (True, False)


@pytest.mark.parametrize(
    "arguments", ["predict day1", "predict day1/a.png", "track day1", "hha depths"]
)
def test_locked_directory_rejects_second_run(run_command, arguments):
    with lock_output(Path("out")):
        exit_code, messages = run_command(f"{arguments} -o out")
        assert (exit_code, "another run is writing" in messages) == (2, True)
        assert not Path("out/a.png").exists()
    assert run_command(f"{arguments} -o out")[0] == 0
    assert not list(Path("out").glob(".*"))


@pytest.mark.parametrize("arguments", ["predict day1", "track day1", "hha depths"])
def test_directory_locked_while_writing(run_command, monkeypatch, arguments):
    write, lock_errors = OverwritePolicy.write_output, []

    def write_with_concurrent_lock(*arguments):
        with pytest.raises(Exception, match="another run") as lock_error, lock_output(Path("out")):
            pass
        lock_errors.append(lock_error)
        write(*arguments)

    monkeypatch.setattr(OverwritePolicy, "write_output", write_with_concurrent_lock)
    assert run_command(f"{arguments} -o out")[0] == 0
    assert len(lock_errors) == len(read_files("out")) > 0


def test_single_image_runs_share_directory(run_command):
    with lock_output(Path("out"), "a"):
        assert run_command("predict day1/b.png -o out/")[0] == 0
        assert run_command("predict day2/a.png -o out/")[0] == 2


def test_output_edited_during_run_preserved(run_command, monkeypatch):
    run_command("predict day1/a.png -o a.png")
    predict_job = runner._predict_job
    monkeypatch.setattr(
        runner,
        "_predict_job",
        lambda *args: Path("a.png").write_text("edited") and predict_job(*args),
    )
    assert (run_command("predict day2/a.png -o a.png")[0], read_files()["a.png"]) == (1, b"edited")


def test_track_reports_stale_frames_of_longer_video(run_command):
    assert "from before this run" not in run_command("track clip.mkv -o out")[1]
    videos.write_video("clip.mkv", [make_image(5), make_image(6)])
    exit_code, messages = run_command("track clip.mkv -o out")
    assert (exit_code, len(read_files("out"))) == (0, 3)
    assert f"1 file remains from before this run: {Path('out/000002.png')}" in messages


def test_output_without_origin_preserved_in_directory(run_command):
    save_image(Image.new("L", (4, 4)), Path("out/a.png"), make_key("0.3.0"))
    old = read_files("out")["a.png"]
    assert (run_command("predict day1 -o out")[0], read_files("out")["a.png"]) == (1, old)
    assert run_command("predict day1 -o out --overwrite")[0] == 0
    assert read_files("out")["a.png"] != old


def test_overwrite_recomputes_up_to_date_output(run_command):
    run_command("predict day1 -o out")
    assert "0 done, 2 up to date" in run_command("predict day1 -o out")[1]
    assert "2 done, 0 up to date" in run_command("predict day1 -o out --overwrite")[1]


def test_hha_overwrites_only_output_of_same_input(run_command):
    assert (
        run_command("hha depths -o out")[0]
        == run_command("hha depths -o out --near bright")[0]
        == 0
    )
    before = read_files()
    save_array("more/a.png", make_depth()[::-1])
    exit_code, messages = run_command("hha more -o out")
    assert (exit_code, "another image's hha" in messages) == (1, True)
    assert read_files()["out/a.png"] == before["out/a.png"]


@pytest.mark.parametrize("name", ["main.tex", "report.html"])
def test_benchmark_preserves_edited_report(run_command, name):
    write_dataset(Path("set"), "ab")
    write_maps(Path("maps"), {"a": 1, "b": 3})
    arguments = "benchmark set --maps m=maps --no-gallery -o out"
    assert run_command(arguments)[0] == 0
    with lock_output(Path("out")):
        assert "another run is writing" in run_command(arguments)[1]
    Path("out", name).write_text("edited")
    before = read_files()
    exit_code, messages = run_command(arguments)
    assert (exit_code, name in messages, read_files()) == (2, True, before)
    assert run_command(f"{arguments} --overwrite")[0] == 0
    assert read_files("out")[name] != b"edited"


def inject_write_failure(monkeypatch, write_index, fail):
    """Call `fail` halfway through the file write at `write_index`, counted from 0."""
    write, calls = Path.write_bytes, count()

    def write_or_fail(path, content):
        if next(calls) == write_index:
            write(path, content[: len(content) // 2])
            fail()
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_or_fail)


def raise_disk_full():
    raise OSError(errno.ENOSPC, "No space left on device")


def test_track_reports_full_disk_and_frame_count(run_command, monkeypatch):
    inject_write_failure(monkeypatch, 2, raise_disk_full)
    exit_code, messages = run_command("track clip.mkv -o out")
    assert (exit_code, set(read_files("out"))) == (1, {"000000.png", "000001.png"})
    assert f"cannot write {Path('out/000002.png')}: No space left on device" in messages
    assert "The first 2 frames were written" in messages


@needs_signals
def test_sigterm_leaves_no_partial_video(run_command):
    program = """
import os, signal, sys
from depthsal.batch.video.sinks import VideoSink
from depthsal.cli.main import main
write = VideoSink.write
def yield_then_terminate(frames):
    for frame in frames:
        yield frame
    assert any(name.startswith(".partial") for name in os.listdir())
    signal.raise_signal(signal.SIGTERM)
VideoSink.write = lambda sink, frames: write(sink, yield_then_terminate(frames))
main()
"""
    before = read_files()
    arguments = ["track", "clip.mkv", "--model", "../toy.onnx", "-o", "out.mkv"]
    process = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )
    assert (process.returncode, read_files()) == (-signal.SIGTERM, before)
    assert "out.mkv was not written" in process.stderr


def test_inputs_protected_on_file_system_without_inodes(run_command, monkeypatch):
    stat = os.stat

    def stat_without_inode(*arguments, **options):
        result = stat(*arguments, **options)
        return os.stat_result((result[0], 0, *result[2:]))

    run_command("predict day1 -o out")
    monkeypatch.setattr(os, "stat", stat_without_inode)
    assert "2 done" in run_command("predict day1 -o out --overwrite")[1]
    assert "overwrite the input" in run_command("predict day1/a.png -o day1/a.png --overwrite")[1]


@dataclass(frozen=True)
class FileRecord:
    """The expected state of an output file, tracked independently of its provenance metadata."""

    output_type: str
    source: str
    content: bytes
    has_prompt: bool
    edited: bool = False


def is_replaceable(old, new, is_explicit_path):
    """Return whether `new` may replace `old`, by the overwrite policy in the manual."""
    has_same_input = old.source == new.source or old.content == new.content
    has_same_origin = old.output_type == new.output_type and has_same_input
    loses_prompt = old.has_prompt and not new.has_prompt
    return not old.edited and not loses_prompt and (is_explicit_path or has_same_origin)


def run_with_failure(run_command, arguments, failure, write_index, monkeypatch):
    with monkeypatch.context() as patch:
        if failure == "full":
            inject_write_failure(patch, write_index, raise_disk_full)
        if failure == "interrupted":
            inject_write_failure(
                patch, write_index, lambda: signal.default_int_handler(signal.SIGINT, None)
            )
        if failure != "killed":
            return run_command(arguments)[0]
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        try:
            runner._load_predictor.cache_clear()  # its threads do not survive a fork
            inject_write_failure(patch, write_index, lambda: os.kill(os.getpid(), signal.SIGKILL))
            os._exit(run_command(arguments)[0])
        finally:
            os._exit(99)


@needs_signals
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("seed", range(4))
def test_random_runs_follow_overwrite_policy(run_command, monkeypatch, seed):
    rng, records, observed_events = random.Random(seed), {}, set()
    for step in range(45):
        day, name = rng.choice(["day1", "day1", "day2"]), rng.choice(["a.png", "b.png"])
        match rng.randrange(12):
            case 0 if name in records:
                Path("out", name).write_bytes(read_files("out")[name] + b"retouched")
                records[name] = replace(records[name], edited=True)
            case 1:
                save_array(
                    f"{day}/{name}", make_image(4 + step) if rng.random() < 0.7 else make_wall()
                )
            case 2:
                shutil.copy(f"day1/{name}", f"day2/{name}")
        command, source, output = rng.choice(
            [
                ("predict", day, "out"),
                ("predict", f"{day}/{name}", "out/"),
                ("predict", f"{day}/{name}", f"out/{name}"),
                ("track", day, "out"),
                ("hha", "depths", "out"),
            ]
        )
        output_type, prompt = "hha", ""
        arguments = f"{command} {source} -o {output}"
        if command != "hha":
            output_type = rng.choice(["cutout", "cutout", "cutout", "mask"])
            prompt = rng.choice([""] * 4 + [POINT, "--point 100,80"])
            arguments += f" --output {output_type} {prompt} {rng.choice(['', '--crop'])} --jobs 1"
        overwrite = not step or rng.random() < 0.15
        failure = rng.choice(["none"] * 5 + ["full", "interrupted", "killed"])
        before = read_files("out")
        exit_code = run_with_failure(
            run_command, arguments + " --overwrite" * overwrite, failure, step % 2, monkeypatch
        )
        assert exit_code in (0, 1, 2, 130, -signal.SIGKILL), arguments
        after = read_files("out")
        for output_name in ("a.png", "b.png"):
            assert output_name in after or output_name not in before, arguments
            if before.get(output_name) == after.get(output_name):
                observed_events.add(
                    "rejected" if output_name in before and exit_code in (1, 2) else ""
                )
                continue
            input_path = source if source.endswith(".png") else f"{source}/{output_name}"
            with Image.open(Path("out", output_name)) as image:
                has_object = np.asarray(image).any()  # decoding also checks that it is complete
            has_prompt = bool(prompt) and (has_object or command == "track")
            new = FileRecord(output_type, input_path, Path(input_path).read_bytes(), has_prompt)
            if output_name in before and not overwrite:
                assert is_replaceable(records[output_name], new, output.endswith(".png")), arguments
                observed_events.add("replaced")
            records[output_name] = new
        assert failure == "killed" or set(after) - {"a.png", "b.png"} <= set(before), arguments
    assert {"replaced", "rejected"} <= observed_events
    assert run_command("predict day1 -o out --overwrite")[0] == 0  # no lock outlives its run
