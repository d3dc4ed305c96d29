"""The table of all trainable networks. This module does not import PyTorch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Variant:
    """A network class, its constructor arguments, and the inputs that it expects."""

    network: str
    """The class, as `module:Class` within this package."""
    description: str
    parameter_count: int
    """The parameter count at inference. A test compares it with that of the built network."""
    size: int
    backbone: str = ""
    width: float = 1
    """A multiplier of the channel counts outside the backbone."""
    task: Literal["saliency", "refiner", "instance_head", "prompt_decoder"] = "saliency"
    # "nearness" is normalized inverse depth and a presence flag (2 channels).
    encoding: Literal["nearness", "raw", "hha"] = "nearness"
    resize: Literal["square", "longer-side"] = "square"
    balance: bool = True  # whether `balance_depth` is applied to the depth input
    hha_geometry: Literal["file", "nominal"] = "nominal"
    size_multiple: int = 32
    """The input height and width must be multiples of this."""
    side_output_count: int = 0
    """The number of side outputs under deep supervision."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments of the class."""
    subpixel_parameter_count: int = 0
    """The number of parameters added by `subpixel`, which the bundled recipe enables."""
    base: str | None = None
    """The exported model whose features replace a backbone, for an instance head or decoder."""

    def build(self, pretrained: bool) -> nn.Module:
        network_class = resolve_name(f"depthsal.networks.{self.network}")
        backbone_arguments = () if self.base else (self.backbone, self.width, pretrained)
        return network_class(*backbone_arguments, **self.options)


EXTRA_LAYER_OPTIONS = ("subpixel", "token_head")
"""Options that add parameters. Weights trained without them can initialise a network with them."""
RECIPE_OPTIONS = ("auto_exposure", *EXTRA_LAYER_OPTIONS)
"""Boolean constructor options of `accurate` and `fast` that are also recipe keys."""

VGG = "vgg16.tv_in1k"
DINO = "vit_small_patch14_dinov2.lvd142m"
MOBILENET = "mobilenetv3_large_100.ra_in1k"

ICNET = Variant(
    network="icnet:ICNet",
    description="ICNet",
    parameter_count=63_257_922,
    size=288,
    backbone=VGG,
    encoding="hha",
    balance=False,
    hha_geometry="file",
    size_multiple=16,
    side_output_count=5,
)
ICNET_LITE = Variant(
    network="icnet:ICNet",
    description="ICNet on MobileNetV3",
    parameter_count=3_868_738,
    size=224,
    backbone=MOBILENET,
    width=0.125,
    encoding="hha",
    side_output_count=5,
    options={"reach": 6, "dropout": 0.0},
)
CPFP = Variant(
    network="cpfp:CPFP",
    description="CPFP",
    parameter_count=42_122_054,
    size=400,
    backbone=VGG,
    encoding="raw",
    resize="longer-side",
    balance=False,
    size_multiple=1,
)
CPFP_LITE = Variant(
    network="cpfp:CPFP",
    description="CPFP on MobileNetV3",
    parameter_count=3_582_710,
    size=224,
    backbone=MOBILENET,
    width=0.125,
    encoding="raw",
    size_multiple=1,
    options={"centred": True},
)

type Ablations = dict[str, tuple[str, dict[str, Any], int, int]]
"""Maps a name suffix to the paper's label, the options, and the full and lite parameter counts."""

ICNET_ABLATIONS: Ablations = {
    "no-depth": ("w/o Depth", {"depth": False}, 33_971_202, 3_350_530),
    "no-sw": ("w/o SW", {"shared_weights": False}, 77_981_058, 6_840_690),
    "no-cor": ("w/o COR", {"correlation": False}, 52_040_514, 3_636_994),
    "no-con": ("w/o CON", {"concatenation": False}, 56_178_498, 3_757_954),
    "no-cdc": ("w/o CDC", {"combination": False}, 46_775_298, 3_596_338),
    "no-dw": ("w/o DW", {"weighting": False}, 57_760_770, 3_780_610),
    "no-ds": ("w/o DS", {"deep_supervision": False}, 63_257_922, 3_868_738),
}
CPFP_ABLATIONS: Ablations = {
    "b": ("B", {"modulation": "none", "fusion": "top"}, 14_715_201, 3_042_465),
    "b-d": ("B+D", {"modulation": "depth", "fusion": "top"}, 14_715_201, 3_042_465),
    "b-c": ("B+C", {"fusion": "top"}, 15_068_486, 3_132_070),
    "b-fp": ("B+FP", {"modulation": "none"}, 41_768_769, 3_493_105),
    "b-c-m": ("B+C+M", {"fusion": "multiscale"}, 15_069_446, 3_132_198),
    "b-c-p": ("B+C+P", {"fusion": "pyramid"}, 29_528_710, 3_380_934),
    "b-d-fp": ("B+D+FP", {"modulation": "depth"}, 41_768_769, 3_493_105),
}


def _expand_ablations(
    paper: str, full: Variant, lite: Variant, ablations: Ablations
) -> dict[str, Variant]:
    """Return the variants `full` and `lite` of `paper`, and the `ablations` of each, by name."""
    variants = {}
    for index, (name, variant) in enumerate({paper: full, f"{paper}-lite": lite}.items()):
        variants[name] = variant
        for suffix, (label, options, *parameter_counts) in ablations.items():
            variants[f"{name}-{suffix}"] = replace(
                variant,
                description=f"{variant.description}, {label}",
                parameter_count=parameter_counts[index],
                options={**variant.options, **options},
            )
    return variants


VARIANTS = {
    "accurate": Variant(
        network="accurate:Accurate",
        description="DINOv2-S with a depth stream",
        parameter_count=23_632_120,
        size=336,
        backbone=DINO,
        size_multiple=14,
        subpixel_parameter_count=296_147,
        side_output_count=3,
        options=dict.fromkeys(["auto_exposure", "subpixel"], False),
    ),
    "fast": Variant(
        network="fast:Fast",
        description="MobileNetV3 with a depth stream",
        parameter_count=3_636_376,
        size=256,
        backbone=MOBILENET,
        subpixel_parameter_count=2_427,
        side_output_count=3,
        options=dict.fromkeys(RECIPE_OPTIONS, False),
    ),
    "refiner": Variant(
        network="refiner:Refiner",
        description="alpha matting from a coarse mask",
        parameter_count=704_729,
        size=128,
        backbone="mobilenetv4_conv_small.e2400_r224_in1k",
        task="refiner",
        side_output_count=1,
    ),
    "accurate-instances": Variant(
        network="instances:InstanceHead",
        description="instance segmentation head of accurate",
        parameter_count=1_696_657,
        size=224,
        backbone=DINO,
        task="instance_head",
        size_multiple=56,
        options={"base_channels": 1216, "channels": (16, 48, 96, 192), "layers": 3, "blocks": 2},
        base="accurate",
    ),
    "fast-instances": Variant(
        network="instances:InstanceHead",
        description="instance segmentation head of fast",
        parameter_count=506_897,
        size=192,
        backbone=MOBILENET,
        task="instance_head",
        options={"base_channels": 240, "channels": (16, 32, 64, 128), "layers": 2, "blocks": 1},
        base="fast",
    ),
    "prompt-decoder": Variant(
        network="prompt_decoder:PromptDecoder",
        description="segmentation from a box, point or mask prompt",
        parameter_count=639_529,
        size=224,
        backbone=DINO,
        task="prompt_decoder",
        size_multiple=56,
        options={"base_channels": 1216, "channels": (16, 32, 64, 128), "layers": 2, "blocks": 1},
        base="accurate",
    ),
    "refiner-lite": Variant(
        network="refiner_lite:RefinerLite",
        description="alpha matting at a quarter of refiner's cost",
        parameter_count=136_104,
        size=128,
        task="refiner",
        resize="longer-side",
        side_output_count=1,
    ),
    **_expand_ablations("icnet", ICNET, ICNET_LITE, ICNET_ABLATIONS),
    **_expand_ablations("cpfp", CPFP, CPFP_LITE, CPFP_ABLATIONS),
}
