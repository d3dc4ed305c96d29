"""The forward and backward passes of one training step, with gradient accumulation."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from depthsal.training.tasks import Task
from depthsal.training.teacher import Teacher


class StepResult(NamedTuple):
    terms: dict[str, Tensor]
    """The loss terms, averaged over this process's samples."""
    outputs: Any
    """The network's outputs on `batch`."""
    batch: Any
    """The last batch of the step."""


class GradientAccumulator:
    """Computes the gradients of `network` over the batches of a step, without a host sync."""

    def __init__(
        self, accelerator: Accelerator, network: nn.Module, task: Task, teacher: Teacher | None
    ) -> None:
        self.accelerator, self.network = accelerator, network
        self.task, self.teacher, recipe = task, teacher, task.recipe
        self.wrapped_network = wrapped = accelerator.prepare(network)
        self.forward = torch.compile(wrapped, dynamic=False) if recipe.compile else wrapped
        # A CPU gains nothing from larger batches, and several processes cannot retry a step.
        is_single_gpu = accelerator.device.type != "cpu" and accelerator.num_processes == 1
        is_enabled = is_single_gpu if recipe.merge_batches is None else recipe.merge_batches
        # The token loss centres its targets over the batch.
        self._may_merge = is_enabled and task.has_additive_loss and not recipe.token_weight

    @property
    def should_merge(self) -> bool:
        """Whether batches are now concatenated. Only rounding and dropout's masks then differ."""
        return self._may_merge and not any(map(_uses_batch_statistics, self.network.modules()))

    def run(self, batches: Sequence[Any], step: int) -> StepResult:
        """Set the gradients of the network to those of the mean loss of `batches`."""
        if len(batches) > 1 and self.should_merge:
            try:
                return self._accumulate(_merge_batches(batches), step)
            except torch.OutOfMemoryError:  # which a recipe may use `accumulate` to avoid
                if self.accelerator.num_processes > 1:
                    raise
                self._may_merge = False
                self.network.zero_grad()
        return self._accumulate(batches, step)

    def _accumulate(self, batches: Sequence[Any], step: int) -> StepResult:
        accelerator, task, recipe = self.accelerator, self.task, self.task.recipe
        sample_count = sum(len(batch.rgb) for batch in batches)
        means: dict[str, Any] = defaultdict(float)
        for index, batch in enumerate(batches):
            batch = task.prepare_batch(self.network, batch)
            # Seeding dropout from the step means that no random state needs to be stored.
            torch.manual_seed(hash((recipe.seed, step, index, accelerator.process_index)))
            divisor, is_last = sample_count / len(batch.rgb), index == len(batches) - 1
            with nullcontext() if is_last else accelerator.no_sync(self.wrapped_network):
                outputs = task.to_outputs(self.forward(*batch.inputs), batch)
                terms = task.compute_losses(outputs, batch)
                if self.teacher and step >= recipe.teacher_from * recipe.updates:
                    terms |= self.teacher.compute_losses(outputs, *batch.inputs)
                accelerator.backward(torch.stack(list(terms.values())).sum() / divisor)
            for name, term in terms.items():
                means[name] += term.detach() / divisor
        return StepResult(dict(means), outputs, batch)


def _uses_batch_statistics(layer: nn.Module) -> bool:
    has_running_statistics = getattr(layer, "track_running_stats", False)
    return layer.training if has_running_statistics else isinstance(layer, _BatchNorm)


def _merge_batches(batches: Sequence[Any]) -> list[Any]:
    """Concatenate those of `batches`, named tuples of tensors, whose images have the same shape."""
    groups = defaultdict(list)
    for batch in batches:
        groups[batch.rgb.shape].append(batch)
    return [group[0]._make(map(torch.cat, zip(*group, strict=True))) for group in groups.values()]
