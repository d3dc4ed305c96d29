"""Training, losses and ONNX export. A loss's `mask` is (B, 1, H, W), bool or float in [0, 1]."""

import os

# OpenMP reads this when PyTorch is first imported. Its idle threads would otherwise spin, which
# multiplies the CPU time whenever another process needs the same cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

from depthsal.training.custom import train
from depthsal.training.dataset import SaliencyDataset
from depthsal.training.exporting import export, export_run
from depthsal.training.losses import contrast_loss, cpfp_loss, edge_loss, icnet_loss, iou_loss
from depthsal.training.preprocessing import Preprocessing
from depthsal.training.recipe import load_recipe

__all__ = [
    "Preprocessing",
    "SaliencyDataset",
    "contrast_loss",
    "cpfp_loss",
    "edge_loss",
    "export",
    "export_run",
    "icnet_loss",
    "iou_loss",
    "load_recipe",
    "train",
]
