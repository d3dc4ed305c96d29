"""Compare the server and a Dask cluster with a directory run: throughput, memory and outputs.

    python benchmarks/serve.py [--model fast] [--requests 1000] [--clients 16]

Each input is a different 640×480 crop of the demo scene, as a JPEG and a 16-bit PNG. Throughput
excludes start-up and model loading. Everything listens on 127.0.0.1. Requires the `web` and
`cluster` extras.
"""

import argparse
import io
import logging
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from distributed import LocalCluster
from PIL import Image
from processes import post_predict, run_server

from depthsal.batch.cluster import run_on_cluster
from depthsal.batch.planning import Destination, plan_jobs
from depthsal.batch.runner import run_jobs
from depthsal.io.demo import DEMO_DEPTH, DEMO_IMAGE
from depthsal.io.discovery.search import find_inputs
from depthsal.options import Settings
from depthsal.outputs import OutputType
from depthsal.parallel import count_available_cores

CORE_COUNT = count_available_cores()


def write_pairs(directory, pair_count):
    image, depth = Image.open(DEMO_IMAGE).copy(), Image.open(DEMO_DEPTH).copy()

    def write_pair(index):
        top, left = divmod(index % 2000, 100)
        box = (left, top, left + 640, top + 480)
        image.crop(box).save(directory / f"{index:06}.jpg", quality=90)
        depth.crop(box).save(directory / f"{index:06}_depth.png", compress_level=1)

    directory.mkdir()
    with ThreadPoolExecutor(CORE_COUNT) as executor:
        list(executor.map(write_pair, range(pair_count)))


def get_total_cpu_seconds():
    """Return the CPU time of this process and its descendants: clients, scheduler and workers."""
    root = psutil.Process()
    return sum(sum(process.cpu_times()[:2]) for process in (root, *root.children(recursive=True)))


def measure_throughput(label, frame_count, workload):
    """Print a table row. Return the items of `workload()`, frames/s and CPU seconds per frame."""
    cpu_start, start = get_total_cpu_seconds(), time.perf_counter()
    results = list(workload())
    fps = frame_count / (time.perf_counter() - start)
    cpu_seconds = (get_total_cpu_seconds() - cpu_start) / frame_count
    cells = f"{fps:.1f} | {cpu_seconds * 1000:.1f} ms | {1e6 / fps / 3600:.1f} h"
    print(f"| {label} | {frame_count} | {cells} |", flush=True)
    return results, fps, cpu_seconds


def measure_server(jobs, model, client_count):
    """Return the responses, frames/s, CPU seconds per frame, and the RSS in MB after each."""
    rss_megabytes = []
    with run_server(model) as (server, port), ThreadPoolExecutor(client_count) as executor:

        def send_request(job):
            response = post_predict(port, photo=job.pair.image, depth=job.pair.depth)
            rss_megabytes.append(server.memory_info().rss / 1e6)
            return response

        label = f"server, {client_count} clients"
        measurement = measure_throughput(label, len(jobs), lambda: executor.map(send_request, jobs))
        return *measurement, rss_megabytes


def measure_cluster(jobs, settings):
    """Return the CPU seconds per frame, on workers that are configured as the manual advises."""
    os.environ.update(MALLOC_TRIM_THRESHOLD_="268435456", MALLOC_MMAP_THRESHOLD_="33554432")
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False, "idle_timeout": 120},
        silence_logs=logging.CRITICAL,
    ) as cluster:
        address, warmup_jobs, timed_jobs = cluster.scheduler_address, jobs[:16], jobs[16:]
        list(run_on_cluster(warmup_jobs, settings, address))  # the workers load the model
        runs = [run_on_cluster(timed_jobs, settings, address) for _ in range(2)]
        *_, cpu_seconds = measure_throughput("cluster, 2 workers", len(timed_jobs), lambda: runs[0])
        measure_throughput("cluster, all up to date", len(timed_jobs), lambda: runs[1])
        return cpu_seconds


def decode_pixels(png_bytes):
    return Image.open(io.BytesIO(png_bytes)).tobytes()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="fast")
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=16)
    options = parser.parse_args()
    settings, count = Settings(options.model), options.requests
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "in")
        write_pairs(source, count)
        inputs = find_inputs([source])
        local_jobs, cluster_jobs = (
            plan_jobs(inputs, Destination(path, "directory"), [OutputType.MAP], settings)
            for path in (Path(directory, "a"), Path(directory, "b"))
        )
        cluster_jobs = cluster_jobs[: max(32, count * 3 // 10)]
        print(f"{options.model} on {CORE_COUNT} cores\n")
        print("| Run | Frames | Frames per second | CPU time per frame | A million frames |")
        print("|---|---|---|---|---|")
        outcomes = run_jobs(local_jobs, settings)
        _, local_fps, local_cpu = measure_throughput("directory", count, lambda: outcomes)
        responses, server_fps, server_cpu, rss_megabytes = measure_server(
            local_jobs, options.model, options.clients
        )
        cluster_cpu = measure_cluster(cluster_jobs, settings)
        local_maps, cluster_maps = (
            [job.output_paths[OutputType.MAP].read_bytes() for job in jobs]
            for jobs in (local_jobs, cluster_jobs)
        )
    server_matches = sum(
        bool(response) and decode_pixels(response) == decode_pixels(expected)
        for response, expected in zip(responses, local_maps, strict=True)
    )
    cluster_matches = sum(a == b for a, b in zip(cluster_maps, local_maps, strict=False))
    fifth = count // 5
    peaks = ", ".join(f"{max(rss_megabytes[n * fifth : (n + 1) * fifth]):.0f}" for n in range(5))
    print(f"""
- The server has {server_fps / local_fps:.0%} of the directory run's throughput, and \
{local_cpu / server_cpu:.0%} by CPU time.
- {responses.count(None)} requests failed. {len(set(responses))} responses are distinct, and \
{server_matches} equal the directory run's.
- The server's peak memory in each fifth of the run: {peaks} MB.
- {cluster_matches} of the cluster's {len(cluster_jobs)} files equal the directory run's.
- At the cluster's CPU time, a million frames take {cluster_cpu * 1e6 / 3600:.1f} core-hours: \
{cluster_cpu * 1e6 / 60 / 8:.0f} minutes on 8 cores.""")
    sys.exit(server_matches != count or cluster_matches != len(cluster_jobs))


if __name__ == "__main__":
    main()
