"""The metadata of an exported model: its preprocessing, its abilities and its training data."""

import hashlib
from collections.abc import Iterable
from math import ceil
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from depthsal.io.pairing.filenames import parse_sample_key

METADATA_KEY = "depthsal"
"""The entry of the ONNX file's `metadata_props` that stores a `ModelInfo` as JSON."""
INSTANCE_HEAD_KEY = "depthsal.instances"
"""The `metadata_props` entry that stores any instance head, as an ONNX file in base64.

ONNX Runtime executes a whole graph, so a head inside it would slow down every saliency map.
"""
FEATURES_OUTPUT = "features"
"""The name of the model output that the instance head reads."""
MODEL_FORMAT = 1
MIN_DYNAMIC_SIZE = 64
"""The smallest input size, in pixels, of a model that accepts several."""
MAX_DYNAMIC_SIZE = 1024
"""The largest input size, in pixels. The attention matrices of `accurate` then occupy 0.7 GB."""

Encoding = Literal["nearness", "raw", "hha"]
"""The encoding of the depth input. "nearness" is normalized inverse depth and a presence flag."""
Ability = Literal["photo-alone", "zoom"]
"""What a model was trained for: "photo-alone" is RGB without depth, "zoom" any object scale."""


class InputSpec(BaseModel):
    """The preprocessing that converts a scene to the network's `rgb` and `depth` inputs."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    resize: Literal["square", "longer-side"]
    size: int = Field(ge=32)
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    encoding: Encoding
    balance: bool = False
    """Whether depth is remapped so that distance and disparity maps produce the same input."""
    hha_geometry: Literal["file", "nominal"] = "nominal"
    """The source of HHA: the file's values at full resolution, or normalized depth at `size`."""

    def with_size(self, size: int) -> Self:
        """Return the same preprocessing for the input size `size`."""
        return self.model_copy(update={"size": size})


class OverlapInfo(BaseModel):
    """The data that identifies resized copies of a training set's images in a test set."""

    source: str = ""
    """The public dataset that the images come from, such as "NYU Depth v2"."""
    scenery: bool = False
    """Whether the images had no masks, and were backgrounds for the objects of other datasets."""
    names: str = Field("", repr=False)
    """The `hash_name` of each sample name that is not a serial number, separated by spaces."""


class TrainingSet(BaseModel):
    """A dataset that the model was trained on."""

    name: str
    pictures: int  # the image count
    depth: Literal["files", "simulated", "none"]
    fingerprints: str = Field(repr=False)
    """The result of `compute_fingerprint` for each sample, separated by spaces."""
    seen: OverlapInfo | None = None


class ModelInfo(BaseModel):
    """The metadata of a model file."""

    format: int = MODEL_FORMAT
    name: str
    parameters: int
    inputs: InputSpec
    training_data: list[TrainingSet]
    licence: str
    abilities: list[Ability | str] = []
    size_multiple: int | None = None
    """The number whose multiples the network accepts as input sizes, or None for a fixed size."""
    instance_head_size: int | None = None
    """The input size whose features the instance head reads. The default is `inputs.size`."""

    @property
    def input_sizes(self) -> range:
        """The input sizes that the network accepts."""
        if multiple := self.size_multiple:
            return range(
                multiple * ceil(MIN_DYNAMIC_SIZE / multiple), MAX_DYNAMIC_SIZE + 1, multiple
            )
        return range(self.inputs.size, self.inputs.size + 1)

    def describe_input_sizes(self) -> str:
        """Return `input_sizes` as a phrase for an error message."""
        if len(sizes := self.input_sizes) == 1:
            return str(sizes[0])
        return f"a multiple of {sizes.step} from {sizes[0]} to {sizes[-1]}"


def compute_fingerprint(name: str, width: int, height: int) -> str:
    """Return a hash that identifies a training image across re-encodings and hides its `name`.

    `width` and `height` distinguish the images that several datasets name `0001`.
    """
    return hash_name(f"{name} {width}x{height}")


def hash_name(name: str) -> str:
    """Return a short, case-insensitive hash of `name`."""
    return hashlib.sha256(name.casefold().encode(errors="surrogateescape")).hexdigest()[:10]


def build_overlap_info(
    names: Iterable[str], source: str = "", is_background: bool = False
) -> OverlapInfo:
    """Hash the sample `names`, except those like `0001` and `img_1`, which many datasets use."""
    hashes = (hash_name(name) for name in names if not _is_serial_number(name))
    return OverlapInfo(source=source, scenery=is_background, names=" ".join(hashes))


def _is_serial_number(name: str) -> bool:
    tokens = parse_sample_key(name)
    return len(tokens) <= 1 and all(map(str.isdigit, tokens))
