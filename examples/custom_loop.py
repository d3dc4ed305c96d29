"""Train one of the papers' networks in a plain PyTorch loop, and export it.

    python examples/custom_loop.py DATASET mine.onnx [EPOCHS]

For the full-size network, use `CPFP()` and `Preprocessing.of("cpfp")`, with a batch size of 1.
"""

import sys

import torch
from torch.utils.data import DataLoader

from depthsal.networks import load
from depthsal.training import Preprocessing, SaliencyDataset, cpfp_loss, export

dataset_directory, output_path = sys.argv[1:3]
epoch_count = int(sys.argv[3]) if len(sys.argv) > 3 else 3
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)

network = load("cpfp-lite").to(device).train()
preprocessing = Preprocessing.of("cpfp-lite")
dataset = SaliencyDataset(dataset_directory, preprocessing, augment="flip")
loader = DataLoader(dataset, batch_size=8, shuffle=True)
optimiser = torch.optim.AdamW(network.parameters(), lr=2e-5)

for epoch in range(1, epoch_count + 1):
    total_loss = 0.0
    for batch in loader:
        rgb, depth, mask = (tensor.to(device) for tensor in batch)
        loss = cpfp_loss(network(rgb, depth), mask, contrast_weight=0.02)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)  # contrast loss has large gradients
        optimiser.step()
        total_loss += loss.item()
    print(f"epoch {epoch}: loss {total_loss / len(loader):.4f}")

export(network, output_path, preprocessing, trained_on=[dataset], overwrite=True)
print(f"Next: depthsal predict photo.jpg --model {output_path} -o map.png")
