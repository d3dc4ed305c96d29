"""Measure samples a second of the data loader alone, and of training on a device.

    python benchmarks/loader.py DATASET [--recipe icnet] [--set KEY=VALUE] [--device cuda]

The cache starts empty. An epoch of ICNet's recipe has five samples of each image, so only a fifth
of its first epoch misses the cache. `--set pretrained=false` avoids downloading the backbone.
"""

import argparse
import math
import os
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from depthsal.io.cache_directory import CACHE_VARIABLE
from depthsal.training import load_recipe, loop
from depthsal.training.data import open_dataset
from depthsal.training.loader import count_workers, iterate_batches, limit_threads
from depthsal.training.tasks import get_task

# isort: split
import torch  # after `depthsal.training`, which configures OpenMP
from torch.optim.optimizer import register_optimizer_step_post_hook

WARMUP_STEPS = 3


def measure_loader(recipe, dataset, device):
    epoch_size = len(dataset.samples) * (5 if recipe.augment == "five" else 1)
    batch_count = math.ceil(epoch_size / recipe.batch)
    sample_count, worker_count = batch_count * recipe.batch, count_workers(recipe, device)
    recipe = recipe.model_copy(update={"updates": math.ceil(2 * batch_count / recipe.accumulate)})
    batches = iterate_batches(get_task(recipe).create_stream([dataset]), device)
    for epoch in (1, 2):
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        with limit_threads(recipe, device):
            for _ in islice(batches, batch_count):
                pass
        rate = sample_count / (time.perf_counter() - start_time)
        milliseconds = 1000 * (time.process_time() - start_cpu_time) / sample_count
        print(
            f"loader, epoch {epoch}, {worker_count} workers: {rate:.0f} samples/s, "
            f"{milliseconds:.1f} ms of the main process's CPU time per sample"
        )


def measure_training(recipe, dataset, device, step_count, run_directory):
    recipe = recipe.model_copy(update={"updates": WARMUP_STEPS + step_count})
    step_times = []

    def record_time(*_):
        if device.type == "cuda" and len(step_times) + 1 in (WARMUP_STEPS, recipe.updates):
            torch.cuda.synchronize()
        step_times.append(time.perf_counter())

    with register_optimizer_step_post_hook(record_time):
        loop.train(recipe, [dataset], run_directory)
    rate = step_count * recipe.samples_per_step / (step_times[-1] - step_times[WARMUP_STEPS - 1])
    name = torch.cuda.get_device_name() if device.type == "cuda" else "the CPU"
    print(f"training on {name} in {recipe.precision}: {rate:.1f} samples/s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--recipe", default="icnet")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="also train on this device")
    parser.add_argument("--steps", type=int, default=100, help="the number of timed steps")
    arguments = parser.parse_args()
    device = torch.device(arguments.device or "cpu")
    if device.type == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # training would select a GPU
    recipe, dataset = load_recipe(arguments.recipe, arguments.set), open_dataset(arguments.dataset)
    with TemporaryDirectory() as directory:
        os.environ[CACHE_VARIABLE] = directory
        measure_loader(recipe, dataset, device)
        cache_size = sum(path.stat().st_size for path in Path(directory).glob("samples/*"))
        print(f"cache: {cache_size / len(dataset.samples) / 1e6:.2f} MB per image")
        if arguments.device:
            measure_training(recipe, dataset, device, arguments.steps, Path(directory, "run"))


if __name__ == "__main__":
    main()
