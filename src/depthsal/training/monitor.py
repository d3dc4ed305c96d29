"""Monitoring of a training run: a progress bar, log lines, TensorBoard events and validation."""

from collections import defaultdict
from copy import deepcopy
from pathlib import Path

import torch
from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from depthsal.runtime.run_exports import BEST_FILENAME
from depthsal.training.checkpoint import Checkpoint, RunInfo
from depthsal.training.data import MaskDataset
from depthsal.training.tasks import get_task

PREVIEW_SAMPLE_COUNT = 6


class Monitor:
    """Reports the run `info` if `enabled`, which is true only in the main process."""

    def __init__(self, run_directory: Path, info: RunInfo, enabled: bool) -> None:
        self.info = info
        self.losses: dict[str, list[Tensor]] = defaultdict(list)  # on the device, one per step
        self.console = Console(stderr=True, quiet=not enabled, markup=False, soft_wrap=True)
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        self.progress = Progress(*columns, TextColumn("{task.fields[loss]}"), console=self.console)
        # A custom network's variants and seeds may all have the same class name.
        title = escape(str(run_directory)) if info.custom else info.network_name
        self.progress_id = self.progress.add_task(
            title, total=info.recipe.updates, completed=info.update, loss=""
        )
        # A killed process may have logged steps after its last checkpoint; `purge_step` hides them.
        log_directory = run_directory / "tensorboard"
        self.writer = SummaryWriter(log_directory, purge_step=info.update + 1) if enabled else None

    def __enter__(self) -> Monitor:
        self.progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.progress.stop()
        if self.writer:
            self.writer.close()

    @property
    def is_log_step(self) -> bool:
        step, recipe = self.info.update, self.info.recipe
        return step % recipe.log_every == 0 or step == recipe.updates

    def add_step(self, terms: dict[str, Tensor]) -> None:
        """Record the loss `terms` of a finished step, without waiting for the device."""
        self.progress.advance(self.progress_id)
        for name, value in terms.items():
            self.losses[name].append(value)

    def compute_mean_losses(self) -> dict[str, float]:
        """Return each term's mean since the last `log_losses`. This waits for the device."""
        return {name: torch.stack(values).mean().item() for name, values in self.losses.items()}

    def log_losses(self, learning_rate: float) -> None:
        step, recipe, means = self.info.update, self.info.recipe, self.compute_mean_losses()
        self.losses.clear()
        loss_text = f"loss {sum(means.values()):.3f}"
        self.progress.update(self.progress_id, loss=loss_text)
        if not self.console.is_terminal:
            self.console.print(f"step {step}/{recipe.updates}: {loss_text}")
        if self.writer:
            self.writer.add_scalar("rate", learning_rate, step)
            for name, value in means.items():
                self.writer.add_scalar(f"loss/{name}", value, step)

    def add_score(self, metric_name: str, dataset_name: str, score: float, suffix: str) -> None:
        step, tag = self.info.update, metric_name.lower().replace("-", "_")
        self.console.print(f"step {step}: {metric_name} on {dataset_name} is {score:.4f}{suffix}")
        if self.writer:
            self.writer.add_scalar(f"validation/{tag}", score, step)

    def add_images(self, rgb: Tensor, depth: Tensor, mask: Tensor, logits: Tensor) -> None:
        """Log one row of `rgb`, `depth`, `mask` and prediction for each of the first samples."""
        if self.writer:
            panels = [_normalize(rgb), _normalize(depth[:, :1]), mask, logits.float().sigmoid()]
            rows = torch.cat([p.cpu().expand(rgb.shape) for p in panels], dim=3)[
                :PREVIEW_SAMPLE_COUNT
            ]
            self.writer.add_image("examples", torch.cat(list(rows), dim=1), self.info.update)


class Validator:
    """Scores `network` on `dataset`, starting before the first step, and saves the best weights."""

    def __init__(
        self, dataset: MaskDataset, network: nn.Module, info: RunInfo, run_directory: Path
    ) -> None:
        self.dataset, self.network, self.info = dataset, network, info
        self.task, self.path = get_task(info.recipe, info.input_spec), run_directory / BEST_FILENAME
        self.best_score, self.best_step = -torch.inf, 0
        if self.path.exists():  # score it again, as a resumed run may have another validation set
            best, latest_weights = Checkpoint.read(self.path), deepcopy(network.state_dict())
            self.best_score = self.task.validate(best.build_network(network), dataset)
            self.best_step = best.info.update
            network.load_state_dict(latest_weights)
        self.update_score()

    def update_score(self) -> None:
        self.score = self.task.validate(self.network, self.dataset)

    def report_score(self, monitor: Monitor) -> None:
        """Send the latest score to `monitor`, and save the weights if it is the best so far."""
        step = self.info.update
        if self.score > self.best_score:
            self.best_score, self.best_step = self.score, step
            Checkpoint.capture(self.info, self.network).write(self.path)
        suffix = f"; the best is {self.best_score:.4f}, at step {self.best_step}" if step else ""
        monitor.add_score(self.task.metric_name, self.dataset.name, self.score, suffix)


def _normalize(x: Tensor) -> Tensor:
    return (x - x.min()) / (x.max() - x.min()).clamp(min=1e-6)
