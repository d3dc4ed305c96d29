"""`predict --scheduler`, on real Dask processes that listen on loopback."""

import os
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import file_builders
import numpy as np
import onnxruntime
import pytest
from distributed import KilledWorker, LocalCluster
from result_builders import write_model

from depthsal import DepthsalError
from depthsal.batch import cluster, runner
from depthsal.batch.cache_keys import compute_program_key
from depthsal.batch.overwrite import OverwritePolicy
from depthsal.batch.planning import Job
from depthsal.io.discovery.pairs import InputPair
from depthsal.options import Settings
from depthsal.outputs import OutputType

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    """Write 40 distinct RGB-D pairs to `in`, and a model, in the working directory."""
    monkeypatch.chdir(tmp_path)
    write_model("toy.onnx")
    Path("in").mkdir()
    for index in range(40):
        Path(f"in/{index}.jpg").write_bytes(
            file_builders.encode_image(np.roll(file_builders.make_rgb(), index, 1), "JPEG")
        )
        Path(f"in/{index}.png").write_bytes(
            file_builders.encode_image(np.roll(file_builders.make_depth_mm(), index, 1))
        )


def start_local_cluster(worker_count):
    return LocalCluster(
        n_workers=worker_count,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False, "idle_timeout": 120},
        threads_per_worker=1,
    )


def read_outputs(directory):
    return {
        path.relative_to(directory): path.read_bytes() for path in Path(directory).rglob("[!.]*.*")
    }


def test_cluster_applies_prompts_as_local_run_does(cli):
    arguments = ["predict", "in/0.jpg", "in/1.jpg", "--model", "toy.onnx", "--output", "mask"]
    arguments += ["--output", "coco"]
    arguments += ["--box", "10,8,50,40", "--point", "30,24", "--exclude", "1,1", "--no-refine"]
    assert cli(*arguments, "-o", "local")[0] == 0
    with start_local_cluster(1) as local_cluster:
        address = local_cluster.scheduler_address
        exit_code, _, stderr = cli(*arguments, "-o", "remote", "--scheduler", address)
    assert exit_code == 0, stderr
    assert read_outputs("remote") == read_outputs("local") != {}


def test_cluster_outputs_match_local_run_after_worker_killed(cli, tmp_path, monkeypatch):
    def patch_worker_to_die_during_image_25():
        write_output = OverwritePolicy.write_output

        def write_and_die(policy, content, path, origin):
            write_output(policy, content, path, origin)
            if path.stem == "25" and not any(killed_directory.iterdir()):
                (killed_directory / str(os.getpid())).touch()
                os.kill(os.getpid(), 9)

        OverwritePolicy.write_output = write_and_die

    Path("in/broken.jpg").write_bytes(b"not an image")
    Path("sky.png").write_bytes(file_builders.encode_image(file_builders.make_depth_uint8()))
    Path("camera.txt").write_text("80 80 32 24")
    arguments = (
        "predict in --model toy.onnx --output map --output cutout --output objects "
        "--background sky.png --intrinsics camera.txt --depth-scale 1000 -o"
    )
    assert cli(*arguments.split(), "local")[0] == 1
    killed_directory = tmp_path / "deaths"
    killed_directory.mkdir()
    monkeypatch.setattr(runner, "MAX_PENDING_TASKS", 4)
    monkeypatch.chdir(killed_directory)  # the workers' working directory differs from the client's
    with start_local_cluster(2) as dask, dask.get_client() as client:
        monkeypatch.chdir(tmp_path)
        client.run(patch_worker_to_die_during_image_25)
        exit_code, stdout, stderr = cli(
            *arguments.split(), "remote", "--scheduler", dask.scheduler_address
        )
    assert len(list(killed_directory.iterdir())) == 1
    assert exit_code == 1 and "1 failed" in stdout and "broken.jpg: it is not an image" in stderr
    assert len(read_outputs("remote")) == 120 and read_outputs("remote") == read_outputs("local")


def test_cluster_bounds_pending_tasks():
    submitted = []

    def submit_task(task, pure):
        submitted.append(jobs := task.args[0])
        return SimpleNamespace(result=lambda: jobs)

    client, jobs = SimpleNamespace(submit=submit_task), [*map(make_job, range(2500))]
    for index, job in enumerate(cluster._run_batches(client, jobs, 1, None, Path("in"))):
        assert job.pair.image.stem == str(index)
        assert len(submitted) == min(index + runner.MAX_PENDING_TASKS, 2500)
    assert index == 2499


def make_job(index):
    return Job(InputPair(Path(f"in/{index}.jpg")), {OutputType.MAP: Path(f"out/{index}.png")})


def test_worker_threads_share_one_model(monkeypatch):
    context = runner.RunContext(Settings("toy.onnx"), compute_program_key("toy.onnx"), 1)
    loads, barrier, create_session = (
        [],
        threading.Barrier(4, timeout=20),
        onnxruntime.InferenceSession,
    )

    def create_session_slowly(*arguments):
        loads.append(1)
        time.sleep(0.1)
        return create_session(*arguments)

    def process_index(index):
        barrier.wait()
        return cluster.process_on_worker([make_job(index)], context, Path("in"))[0]

    runner._load_predictor.cache_clear()
    monkeypatch.setattr(onnxruntime, "InferenceSession", create_session_slowly)
    with ThreadPoolExecutor(4) as pool:
        assert all(outcome.written_paths for outcome in pool.map(process_index, range(4)))
    assert len(loads) == 1


def test_job_that_kills_workers_fails_alone(monkeypatch):
    process_job = runner.process_job

    def process_or_kill(job, context):
        if job.pair.image.stem == "5":
            raise KilledWorker("task", None, 3)
        return process_job(job, context)

    monkeypatch.setattr(runner, "process_job", process_or_kill)
    client = SimpleNamespace(submit=lambda task, pure: SimpleNamespace(result=task))
    context = runner.RunContext(Settings("toy.onnx"), compute_program_key("toy.onnx"))
    outcomes = list(
        cluster._run_batches(client, [*map(make_job, range(10))], 4, context, Path("in"))
    )
    assert ["died" in outcome.error for outcome in outcomes] == [n == 5 for n in range(10)]
    assert {path.stem for path in read_outputs("out")} == set("012346789")


def test_worker_rejects_unshared_directory_or_different_weights():
    context = runner.RunContext(Settings("toy.onnx"), compute_program_key("toy.onnx"))
    with pytest.raises(DepthsalError, match="does not share out"):
        cluster.process_on_worker([make_job(0)], context, Path("out/.marker"))
    write_model("toy.onnx", enhanced=True)
    with pytest.raises(DepthsalError, match="different weights"):
        cluster.process_on_worker([make_job(0)], context, Path("toy.onnx"))
    assert not Path("out").exists()


def test_cluster_startup_errors_reported(cli, monkeypatch):
    def run_predict(*options):
        exit_code, _, stderr = cli("predict", "in", "-o", "out", "--model", "toy.onnx", *options)
        return f"{exit_code} {stderr.splitlines()[-1]}"

    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 2)
    with start_local_cluster(0) as dask:
        assert "1 error: the cluster has no workers" in run_predict(
            "--scheduler", dask.scheduler_address
        )
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 0.1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert "1 error: cannot connect to a Dask scheduler" in run_predict("--scheduler", address)
        assert "2 error: --jobs is for this machine" in run_predict(
            "--scheduler", address, "--jobs", 2
        )
    assert "2 error: 'tcp://127.0.0.1:port' is not" in run_predict(
        "--scheduler", "tcp://127.0.0.1:port"
    )
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "depthsal.batch.cluster")
    assert "'.[cluster]'" in run_predict("--scheduler", address)
    assert not Path("out").exists()


def test_run_directory_is_made_absolute_but_not_a_colour_or_bundled_model():
    for name in ("run", "white", "fast"):
        Path(name).mkdir()
    settings = cluster._to_absolute_settings(Settings(model="run", background="white"))
    assert (settings.model, settings.background) == (str(Path("run").absolute()), "white")
    assert cluster._to_absolute_settings(Settings(model="fast")).model == "fast"
