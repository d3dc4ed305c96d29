"""Knowledge distillation: a student learns a trained network's saliency maps and tokens."""

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.nn import functional

from depthsal.errors import UsageError
from depthsal.networks.contract import Outputs
from depthsal.networks.layers import resize_like
from depthsal.networks.variants import DINO
from depthsal.training.checkpoint import Checkpoint, RunInfo
from depthsal.training.losses import compute_cross_entropy, compute_token_loss


class Teacher:
    """Runs `model` on the student's inputs, downsampled to the nearest size that it accepts."""

    def __init__(self, model: str, student: RunInfo, accelerator: Accelerator) -> None:
        checkpoint = Checkpoint.find(model)
        self.recipe, self.variant = student.recipe, checkpoint.info.recipe.variant
        self.network = checkpoint.build_network().to(accelerator.device).eval()
        teacher_spec, student_spec = checkpoint.info.input_spec, student.input_spec
        keys = "encoding", "mean", "std"
        if changed := [k for k in keys if getattr(teacher_spec, k) != getattr(student_spec, k)]:
            raise UsageError(
                f"{checkpoint.info.network_name} cannot be the teacher of {student.network_name}, "
                f"because their inputs differ in {changed[0]}"
            )
        if self.recipe.token_weight and self.variant.backbone != DINO:
            raise UsageError("token_weight requires an accurate teacher; set token_weight to 0")
        self.autocast = accelerator.autocast
        student.inherit_provenance(checkpoint.info.all_datasets, checkpoint.info.licence)
        if student.digests.setdefault("teacher", digest := checkpoint.digest) != digest:
            raise UsageError(f"cannot resume with a different teacher: {model} has other weights")

    def compute_losses(self, student: Outputs, rgb: Tensor, depth: Tensor) -> dict[str, Tensor]:
        """Return the weighted distillation terms for the `student` outputs on `rgb` and `depth`."""
        recipe, shape = self.recipe, [n - n % self.variant.size_multiple for n in rgb.shape[2:]]
        with torch.no_grad(), self.autocast():
            inputs = (functional.interpolate(x, shape, mode="bilinear") for x in (rgb, depth))
            target = self.network(*inputs)
        saliency = resize_like(target.logits.float(), rgb).sigmoid()
        terms = {"teacher": recipe.teacher_weight * compute_cross_entropy(student.logits, saliency)}
        if recipe.token_weight and student.tokens is not None:
            token_loss = compute_token_loss(student.tokens, target.tokens)
            terms["tokens"] = recipe.token_weight * token_loss
        return terms
