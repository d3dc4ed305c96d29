"""The training loop for every task, on one device or several."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import islice
from pathlib import Path

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState

from depthsal.errors import DepthsalError, UsageError
from depthsal.runtime.run_exports import CHECKPOINT_FILENAME
from depthsal.training.checkpoint import Checkpoint, RunInfo
from depthsal.training.data import AnyDataset, MaskDataset
from depthsal.training.gradients import GradientAccumulator
from depthsal.training.loader import get_memory_format, iterate_batches, limit_threads
from depthsal.training.monitor import Monitor, Validator
from depthsal.training.optimiser import build_optimiser, clip_gradients, set_learning_rate
from depthsal.training.recipe import Recipe
from depthsal.training.run import (
    CustomNetwork,
    lock_run_directory,
    resume_run,
    start_run,
    write_run_records,
)
from depthsal.training.tasks import get_task
from depthsal.training.teacher import Teacher


def train(
    recipe: Recipe,
    datasets: Sequence[AnyDataset],
    run_directory: Path,
    *,
    validation: MaskDataset | None = None,
    resume: bool = False,
    custom: CustomNetwork | None = None,
) -> RunInfo:
    """Train on `datasets` for `recipe.updates` steps, or until `recipe.minutes` have elapsed."""
    deadline = time.monotonic() + 60 * (recipe.minutes or math.inf)
    accelerator = _create_accelerator(recipe)
    if recipe.batch % accelerator.num_processes:
        raise UsageError(f"batch must be a multiple of the {accelerator.num_processes} processes")
    lock = lock_run_directory(run_directory) if accelerator.is_main_process else nullcontext()
    with lock, _flush_denormals(), limit_threads(recipe, accelerator.device):
        checkpoint = Checkpoint.read(run_directory) if resume else None
        if checkpoint:
            info, network = resume_run(checkpoint, recipe, datasets, custom)
            accelerator = _create_accelerator(info.recipe)  # with the run's own precision
        else:
            info, network = start_run(run_directory, recipe, datasets, custom)
        network.to(accelerator.device, memory_format=get_memory_format(recipe)).train()  # type: ignore[call-overload]
        optimiser = build_optimiser(network, recipe)
        if checkpoint:
            checkpoint.restore_optimiser(optimiser, network)
        try:
            _run_steps(
                accelerator, info, network, optimiser, datasets, run_directory, validation, deadline
            )
        finally:  # remove the autocast from a caller's network, and let it be prepared again
            accelerator.unwrap_model(network, keep_fp32_wrapper=False)
            vars(network).pop("_is_accelerate_prepared", None)
    return info


def _run_steps(
    accelerator: Accelerator,
    info: RunInfo,
    network: torch.nn.Module,
    optimiser: torch.optim.Optimizer,
    datasets: Sequence[AnyDataset],
    run_directory: Path,
    validation: MaskDataset | None,
    deadline: float,
) -> None:
    """Train `network`. The host waits for the device only to log, validate or save."""
    recipe, task = info.recipe, get_task(info.recipe, info.input_spec)
    shard = accelerator.process_index, accelerator.num_processes
    batches = iterate_batches(task.create_stream(datasets), accelerator.device, info.update, *shard)
    teacher = Teacher(recipe.teacher, info, accelerator) if recipe.teacher else None
    if accelerator.scaler and info.scaler:
        accelerator.scaler.load_state_dict(info.scaler)
    accumulator = GradientAccumulator(accelerator, network, task, teacher)
    wrapped_optimiser = accelerator.prepare(optimiser)

    def save_checkpoint() -> None:
        if not all(parameter.isfinite().all() for parameter in network.parameters()):
            raise _make_divergence_error(info, run_directory)
        if accelerator.is_main_process:
            info.scaler = accelerator.scaler.state_dict() if accelerator.scaler else {}
            Checkpoint.capture(info, network, optimiser).write(run_directory / CHECKPOINT_FILENAME)

    validator = None
    if validation and accelerator.is_main_process:
        # This reads every validation image, so a corrupt one fails before anything is written.
        validator = Validator(validation, network, info, run_directory)
    if info.update < recipe.updates or validation:
        info.validated = validation is not None
    accelerator.wait_for_everyone()  # every process must read the directory before it changes
    save_checkpoint()
    last_save_time = time.monotonic()
    if accelerator.is_main_process:
        write_run_records(run_directory, recipe, datasets)

    with Monitor(run_directory, info, accelerator.is_main_process) as monitor:
        if validator:
            validator.report_score(monitor)
        while info.update < recipe.updates:
            if info.update >= recipe.freeze_norm_from * recipe.updates:
                _freeze_batch_norms(network)
            learning_rate = recipe.get_learning_rate(info.update)
            set_learning_rate(optimiser, learning_rate)
            terms, outputs, batch = accumulator.run(
                [*islice(batches, recipe.accumulate)], info.update
            )
            if recipe.clip:
                accelerator.unscale_gradients()
                clip_gradients(network, recipe.clip)
            wrapped_optimiser.step()
            wrapped_optimiser.zero_grad()
            info.update += 1
            monitor.add_step(accelerator.reduce(terms, "mean"))

            should_stop = time.monotonic() > deadline
            if accelerator.num_processes > 1:  # agreeing to stop waits for the device
                if should_stop:
                    accelerator.set_trigger()
                should_stop = monitor.is_log_step and accelerator.check_trigger()
            should_report = should_stop or info.update == recipe.updates
            should_report |= info.update % recipe.validate_every == 0
            is_save_due = time.monotonic() - last_save_time >= 60 * recipe.checkpoint_minutes
            should_save = should_report or is_save_due
            should_check = should_save or monitor.is_log_step
            if should_check and not math.isfinite(sum(monitor.compute_mean_losses().values())):
                raise _make_divergence_error(info, run_directory)
            if monitor.is_log_step:
                monitor.log_losses(learning_rate)
            if should_save:
                save_checkpoint()
                last_save_time = time.monotonic()
            if should_report:
                monitor.add_images(batch.rgb, batch.depth, *task.get_preview(outputs, batch))
                if validator:
                    validator.update_score()
                    validator.report_score(monitor)
            if should_stop:
                break
    accelerator.wait_for_everyone()


def estimate_training_seconds(recipe: Recipe, datasets: Sequence[AnyDataset]) -> float:
    """Estimate the duration of `recipe` on this machine, by timing a step at each input size."""
    accelerator, task = _create_accelerator(recipe), get_task(recipe)
    network = recipe.variant.build(recipe.pretrained)
    network.to(accelerator.device, memory_format=get_memory_format(recipe)).train()  # type: ignore[call-overload]
    accumulator = GradientAccumulator(accelerator, network, task, None)
    batch_count = recipe.accumulate if accumulator.should_merge else 1  # per timed step
    sizes = [recipe.get_input_size(step) for step in range(recipe.updates)]
    total_seconds = 0.0
    for size in set(sizes):
        changes = {"size": size, "sizes": (), "early_size": None, "updates": 1}
        stream = task.stream_class(datasets, recipe.model_copy(update=changes | {"workers": 0}))
        with limit_threads(recipe, accelerator.device):
            for _ in range(2):  # the first pass is a warm-up, which also fills the cache
                start_time = time.monotonic()
                batches = islice(iterate_batches(stream, accelerator.device), batch_count)
                terms, _, _ = accumulator.run(list(batches), 0)
                next(iter(terms.values())).item()  # synchronises with the device
        step_seconds = (time.monotonic() - start_time) * recipe.accumulate / batch_count
        total_seconds += step_seconds * sizes.count(size)
    return total_seconds


def _freeze_batch_norms(network: torch.nn.Module) -> None:
    """Normalize by the running statistics, which at inference serve every input size."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.eval()


@contextmanager
def _flush_denormals() -> Iterator[None]:
    """Flush denormals to zero: dead channels' gradients underflow, which is very slow on a CPU."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def _create_accelerator(recipe: Recipe) -> Accelerator:
    device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    AcceleratorState._reset_state()  # or all runs of this process would need the same precision
    return Accelerator(
        mixed_precision=recipe.precision.replace("float32", "no"),
        # Without a GPU, processes started by torchrun would otherwise train independently.
        # Apple's MPS is not used: it lacks adaptive pooling to non-divisible sizes and distributed
        # training, and some versions compute wrong gradients for channels-last batch norms.
        cpu=device is None or device.type == "mps",
        # Ablations and losses of weight 0 leave some parameters without a gradient.
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )


def _make_divergence_error(info: RunInfo, run_directory: Path) -> DepthsalError:
    advice = "`depthsal.networks.load`" if info.custom else "--init"
    return DepthsalError(
        f"training diverged to NaN or infinity within {info.update} steps. The last finite "
        f"checkpoint is in {run_directory}; start a new run from it with {advice} and a lower rate"
    )
