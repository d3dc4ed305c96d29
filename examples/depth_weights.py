"""Visualize the weights that ICNet's CDC blocks compute from depth, on the demo scene.

    python examples/depth_weights.py OUTPUT_DIRECTORY [MODEL]

Writes `icnet-depth-weights.jpg`. MODEL is `icnet-lite`, a run directory or a `.safetensors` file.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from inner_workings import DEPTH_PATH, IMAGE_PATH, normalize_range, save_figure
from PIL import Image

from depthsal.networks import load
from depthsal.training import Preprocessing

output_directory, model = Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else "icnet-lite"
network, preprocessing = load(model), Preprocessing.of(model)
rgb, hha = preprocessing(IMAGE_PATH, DEPTH_PATH)
gates = []
for block in network.combinations:
    block.gate.register_forward_hook(lambda _module, _inputs, output: gates.append(output[0]))
with torch.no_grad():
    saliency = network(rgb, hha).logits[0, 0].sigmoid()

hha_image = hha[0].permute(1, 2, 0).numpy() * preprocessing.std + preprocessing.mean
maps = {"RGB": np.asarray(Image.open(IMAGE_PATH)) / 255, "HHA": hha_image}
for level, gate in enumerate(gates, 1):
    weights = gate.mean(0).numpy()
    maps[f"Level {level}, {weights.min():.2f} to {weights.max():.2f}"] = normalize_range(weights)
maps["Saliency map"] = saliency.numpy()
save_figure(maps, output_directory / "icnet-depth-weights.jpg")
