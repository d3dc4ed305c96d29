"""A directory of images, depth maps and masks as a PyTorch dataset, for custom training loops."""

import os
from pathlib import Path
from typing import Literal, get_args

import torch
from numpy.random import default_rng
from torch import Tensor
from torch.utils.data import Dataset

from depthsal.errors import validate_choice
from depthsal.evaluation.protocols import resolve_name_list
from depthsal.runtime.metadata import InputSpec, TrainingSet
from depthsal.scene import Polarity
from depthsal.training.data import describe_dataset, open_dataset
from depthsal.training.preprocessing import require_preprocessing
from depthsal.training.recipe import Augment, Recipe
from depthsal.training.samples.sampling import ImageId
from depthsal.training.samples.stream import SaliencyStream


class SaliencyDataset(Dataset[tuple[Tensor, Tensor, Tensor]]):
    """Each item is `rgb` (3, h, w), `depth` (C, h, w) and `mask` (1, h, w), in float32.

    Args:
        folder: A dataset directory, in any layout that `depthsal train` reads.
        preprocessing: The input format that the network expects.
        part: The split to use, if the directory has several.
        names: The images to use: a file of names, or a bundled list such as "nlpr-train-650".
        near: The depth polarity. By default it is inferred from the masks.
        augment: "none", "flip", "five" (5 times the length) or "random" (soft masks, and HHA from
            normalized depth). It is seeded from PyTorch's generator.
        simulate_depth: Synthesise depth for a dataset that has none, instead of returning zeros.
            Such depth leaks the ground truth, so never evaluate on it.
        cache: Keep the decoded and encoded images in the disk cache.

    The attributes `names`, `near` and `preprocessing` contain the resolved values.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        preprocessing: InputSpec,
        *,
        part: Literal["train", "test"] = "train",
        names: str | os.PathLike[str] | None = None,
        near: Polarity | None = None,
        augment: Augment = "none",
        simulate_depth: bool = False,
        cache: bool = False,
    ) -> None:
        require_preprocessing(preprocessing)
        validate_choice("part", part, ("train", "test"))
        validate_choice("near", near, (*get_args(Polarity), None))
        validate_choice("augment", augment, get_args(Augment))
        names_path = None if names is None else resolve_name_list(os.fspath(names))
        self._dataset = dataset = open_dataset(Path(folder), part, names_path, near)
        self.names = [sample.name for sample in dataset.samples]
        self.near, self.preprocessing = dataset.polarity, preprocessing
        # The stream reads only the recipe's augmentation keys, so `model` is arbitrary.
        no_depth = 0 if dataset.polarity or simulate_depth else 1  # the probability of zero depth
        recipe = Recipe(
            model="fast", augment=augment, no_depth=no_depth, useless_depth=0, empty=0, cache=cache
        )
        self._stream = SaliencyStream([dataset], recipe, preprocessing)

    def describe(self) -> TrainingSet:
        """Return the metadata that an exported model records about this dataset."""
        metadata = describe_dataset(self._dataset)
        return metadata.model_copy(update={"depth": "none"} if self._stream.recipe.no_depth else {})

    def __len__(self) -> int:
        return len(self.names) * self._stream.sampler.orientation_count

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, Tensor]:
        stream, size = self._stream, self._stream.input_spec.size
        image_index, orientation = divmod(range(len(self))[index], stream.sampler.orientation_count)
        rng = default_rng(int(torch.randint(2**62, ())))
        rgb, depth, mask, _ = stream.augment_image(rng, ImageId(0, image_index), orientation, size)
        return torch.tensor(rgb), torch.tensor(depth), torch.tensor(mask)
