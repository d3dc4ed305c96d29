"""The deviations of a study from its paper's recipe, which qualify its conclusions."""

from enum import StrEnum

from depthsal.evaluation.protocols import normalize_dataset_name
from depthsal.experiments.study.records import StudySpec
from depthsal.experiments.study.split import PAPER_SPLITS
from depthsal.networks.variants import VGG
from depthsal.training.recipe import Recipe, load_recipe


class Aspect(StrEnum):
    """A setting in which a study may deviate from its paper. The values are CSV cell texts."""

    ENCODER = "encoder"
    ADAPTERS = "adapters"
    WIDTH = "width"
    SIZE = "input side"
    DEPTH = "depth input"
    WINDOW = "correlation window"
    DROPOUT = "dropout"
    FEM = "FEM"
    DATA = "data"
    LENGTH = "examples"
    OPTIMISER = "optimiser"
    AUGMENTATION = "augmentation"
    MAP_LOSS = "loss of the map"
    SIDE_WEIGHTS = "side weights"
    CONTRAST = "contrast weight"


_DEPTH_ASPECTS = (Aspect.DEPTH, Aspect.DATA, Aspect.AUGMENTATION)
_PYRAMID_ASPECTS = (Aspect.WIDTH, Aspect.ADAPTERS, Aspect.LENGTH)
_CEN_ASPECTS = (Aspect.DEPTH, Aspect.FEM, Aspect.CONTRAST, Aspect.OPTIMISER)
RELEVANT_ASPECTS = {
    "no-depth": _DEPTH_ASPECTS,
    "no-sw": (Aspect.ENCODER, Aspect.DEPTH, Aspect.LENGTH),
    "no-cor": (Aspect.WINDOW, Aspect.SIZE, Aspect.ADAPTERS),
    "no-con": (Aspect.WINDOW, Aspect.SIZE, Aspect.ADAPTERS),
    "no-cdc": (Aspect.ENCODER, Aspect.SIZE),
    "no-dw": (Aspect.DEPTH, Aspect.ADAPTERS),
    "no-ds": (Aspect.SIDE_WEIGHTS, Aspect.MAP_LOSS, Aspect.LENGTH),
    "b": (Aspect.SIZE, *_DEPTH_ASPECTS),
    "b-d": (Aspect.SIZE, Aspect.DEPTH, Aspect.FEM),
    "b-c": (Aspect.SIZE,),
    "b-fp": (*_DEPTH_ASPECTS, Aspect.FEM),
    "b-c-m": _PYRAMID_ASPECTS,
    "b-c-p": _PYRAMID_ASPECTS,
    "b-d-fp": _CEN_ASPECTS,
    "no-contrast-loss": (Aspect.CONTRAST, Aspect.MAP_LOSS, Aspect.OPTIMISER),
}
"""For each ablation, the aspects that affect the component that it removes."""

_AUGMENTATIONS = {
    "random": "random crops, turns and colours, with misleading depth among them",
    "five": "mirrored, and turned by quarters",
    "flip": "mirrored at random",
    "none": "none",
}


def find_deviations(spec: StudySpec) -> dict[Aspect, tuple[str, str]]:
    """Return the paper's and the study's description of each aspect in which `spec` deviates."""
    paper, study = _describe_recipe(load_recipe(spec.paper)), _describe_recipe(spec.recipe)
    if [normalize_dataset_name(dataset.name) for dataset in spec.training] != list(PAPER_SPLITS):
        names = (d.name + " with simulated depth" * (d.polarity is None) for d in spec.training)
        paper[Aspect.DATA], study[Aspect.DATA] = ", ".join(PAPER_SPLITS), ", ".join(names)
    return {a: (paper[a], study[a]) for a in Aspect if a in study and paper[a] != study[a]}


def _describe_recipe(recipe: Recipe) -> dict[Aspect, str]:
    variant = recipe.variant
    is_hha, is_vgg = variant.encoding == "hha", variant.backbone == VGG
    depth_input = "nearness" + ", bent to a mean of 0.45" * variant.balance
    if is_hha:
        nominal = variant.hha_geometry == "nominal"
        depth_input = f"HHA of {depth_input}, as a nominal room" if nominal else "HHA of the file"
    adapters = "1×1 convolutions" + " with a group norm and ReLU" * is_hha
    early_size = f"{recipe.early_size}, then " if recipe.early_size else ""
    losses = {"balanced cross-entropy" if recipe.balanced else "cross-entropy": 1.0}
    losses |= {"IoU": recipe.iou_weight, "edges": recipe.edge_weight}
    depth_dropout = f"; no depth in {recipe.no_depth:.0%}" * (recipe.no_depth > 0)
    aspects = {
        Aspect.ENCODER: variant.backbone + ", not pretrained" * (not recipe.pretrained),
        Aspect.ADAPTERS: "none" if is_vgg and variant.width == 1 else adapters,
        Aspect.WIDTH: f"{variant.width:g}",
        Aspect.SIZE: f"{early_size}{'up to ' * (variant.resize == 'longer-side')}{variant.size}",
        Aspect.DEPTH: depth_input,
        Aspect.LENGTH: f"{recipe.sample_count:,}",
        Aspect.OPTIMISER: f"{recipe.optimiser} at {recipe.rate:.2g}, {recipe.schedule} decay",
        Aspect.AUGMENTATION: _AUGMENTATIONS[recipe.augment] + depth_dropout,
        Aspect.MAP_LOSS: " + ".join(name for name, weight in losses.items() if weight),
    }
    if not is_hha:
        fem = "F + F ⊙ E" + ", divided by 1.5" * variant.options.get("centred", False)
        return aspects | {Aspect.FEM: fem, Aspect.CONTRAST: f"{recipe.contrast_weight:g}"}
    window = 2 * variant.options.get("reach", 15) + 1
    weights = recipe.side_weights or [1] * variant.side_output_count
    return aspects | {
        Aspect.WINDOW: f"{window}×{window}",
        Aspect.DROPOUT: f"{variant.options.get('dropout', 0.5):g}",
        Aspect.SIDE_WEIGHTS: ", ".join(f"{weight:.2g}" for weight in weights),
    }
