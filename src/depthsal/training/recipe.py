"""The recipe: the complete configuration of a training run, read from TOML."""

import difflib
import os
import tomllib
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)

from depthsal.errors import UsageError
from depthsal.evaluation.protocols import SPLITS
from depthsal.networks.variants import RECIPE_OPTIONS, VARIANTS, Variant
from depthsal.runtime.metadata import InputSpec
from depthsal.scene import Polarity

RECIPE_DIRECTORY = Path(__file__).parent / "recipes"

Fraction = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]
InputSize = Annotated[int, Field(ge=32, le=2048)]
Augment = Literal["random", "five", "flip", "none"]
Precision = Literal["float32", "bf16", "fp16"]

RUNTIME_KEYS = {"minutes", "threads", "workers", "cache", "merge_batches", "compile"}
RUNTIME_KEYS |= {"checkpoint_minutes", "validate_every", "log_every"}
"""Keys that do not affect the learned weights, so they may change when a run is resumed."""
NETWORK_KEYS = {"model", "backbone", "width", "size", "base", *RECIPE_OPTIONS}
CUSTOM_MODEL = "custom"
"""The `model` of a run whose network is the caller's own module, which no file can build."""
_CUSTOM_VARIANT = Variant(
    network="", description="a custom network", parameter_count=0, size=224, size_multiple=1
)
_KEY_SYNONYMS = {
    "'rate', the learning rate": "lr learning_rate base_lr max_lr",
    "'encoder_rate', a multiplier of 'rate'": "encoder_lr backbone_lr lr_backbone",
    "'updates', the number of steps": "steps max_steps num_steps iterations iters max_iter",
    "'updates' = epochs × images ÷ (batch × accumulate)": "epochs epoch max_epochs num_epochs",
    "'batch'": "batch_size batchsize bs",
    "'accumulate'": "gradient_accumulation_steps accumulate_grad_batches grad_accum",
    "'size'": "input_size image_size img_size imgsz resolution trainsize",
    "'workers'": "num_workers",
    "'weight_decay'": "wd",
    "'warmup', in steps": "warmup_steps warmup_epochs",
    "'schedule'": "lr_scheduler lr_schedule",
    "'clip'": "max_grad_norm grad_clip gradient_clip_val",
    "'precision'": "amp mixed_precision dtype",
    "'optimiser'": "opt optim",
}
"""The suggestion for each group of names that other trainers use for a recipe key."""


def get_default_precision() -> Precision:
    """Return "bf16" if a CUDA device supports it natively, else "float32"."""
    has_bf16 = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16" if has_bf16 else "float32"


class DataEntry(BaseModel):
    """One `[[data]]` table of a recipe. `share` is the dataset's sampling weight."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    folder: str
    share: Annotated[float, Field(gt=0, le=1)] | None = None
    scenery: bool = False  # a background dataset, without masks
    near: Polarity | None = None  # the depth polarity
    names: str | None = None
    source: str = ""


class Recipe(BaseModel):
    """The keys are documented in docs/recipes.md. Their names and defaults are part of format 1.

    Each `Fraction` after `augment` is the probability of one augmentation.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    model: str
    backbone: str | None = None
    width: Positive | None = None
    base: str | None = None
    pretrained: bool = True
    init: str | None = None
    encoder_only: bool = False
    auto_exposure: bool = False
    subpixel: bool = False
    token_head: bool = False
    size: InputSize | None = None
    sizes: tuple[InputSize, ...] = ()
    early_size: InputSize | None = None
    early_share: Fraction = 0.8
    seed: Annotated[int, Field(ge=0)] = 0

    updates: Count = 2000  # training steps
    batch: Count = 8
    accumulate: Count = 1
    optimiser: Literal["adamw", "muon", "sgd"] = "adamw"
    rate: Positive = 1e-3  # the learning rate
    encoder_rate: Weight = 0.2
    decoder_rate: Weight = 1
    bias_rate: Weight = 1
    weight_decay: Weight = 0.01
    schedule: Literal["linear", "step"] = "linear"
    warmup: Annotated[int, Field(ge=0)] = 100
    decay_from: Fraction = 0.4
    freeze_norm_from: Fraction = 1
    clip: Weight = 1  # the maximum gradient norm
    precision: Precision = Field(default_factory=get_default_precision)

    side_weights: tuple[Weight, ...] | None = None
    iou_weight: Weight = 1
    edge_weight: Weight = 0
    contrast_weight: Weight = 1
    alpha_weight: Weight = 0
    harm_weight: Weight = 1  # the loss weight of pixels where the coarse mask is correct
    balanced: bool = False
    teacher: str | None = None
    teacher_from: Fraction = 0
    teacher_weight: Weight = 1
    token_weight: Weight = 0

    augment: Augment = "random"
    crops: Fraction = 0  # a crop around the object
    thumbnails: Fraction = 0.35  # downsampling to a small JPEG
    no_depth: Fraction = 0.2
    useless_depth: Fraction = 0.08  # depth that does not show the object
    inverted_depth: Fraction = 0
    composites: Fraction = 0.2  # copy-paste of other images
    occluders: Fraction = 0
    receding: Fraction = 0  # an object that extends far back
    jutting: Fraction = 0  # an object with a protruding part
    lattices: Fraction = 0  # a synthetic thin structure
    intricate: Fraction = 0  # prefer complex masks, or several instances
    supports: Fraction = 0  # a surface under the object
    patterns: Fraction = 0  # a bold texture on the object
    holes: Fraction = 0  # missing depth values
    depth_variation: Fraction = 0  # tilt, low resolution or quantization of depth
    stereo_faults: Fraction = 0  # stereo matching artifacts
    dark: Fraction = 0  # underexposure
    empty: Fraction = 0.02  # no salient object
    strands: Fraction = 0  # synthetic hair
    own_maps: Fraction = 0  # the refiner's own prediction as its coarse mask
    mistakes: Fraction = 0  # uncertain regions in the coarse mask
    neighbours: Fraction = 0  # a second object or a printed pattern
    gaps: Fraction = 0  # a narrow gap that the coarse mask closes
    textures: Fraction = 0  # a synthetic carpet or tiled floor
    coarse_models: tuple[str, ...] = ()
    rendered: Fraction = 0  # a ray-cast tabletop scene
    replays: Count = 1  # training samples per synthesised scene

    minutes: Positive | None = None
    threads: Count | None = None
    workers: Annotated[int, Field(ge=0)] = 0  # if unset, see `count_workers`
    cache: bool = False  # if unset, see `uses_cache`
    merge_batches: bool | None = None  # by default, only on a single GPU
    compile: bool = False
    checkpoint_minutes: Weight = 1
    validate_every: Count = 500
    log_every: Count = 20

    data: tuple[DataEntry, ...] = ()

    @property
    def is_custom(self) -> bool:
        return self.model == CUSTOM_MODEL

    @property
    def uses_cache(self) -> bool:
        """`cache` if it is set, else whether samples repeat, as they do in the papers' recipes."""
        return self.cache if "cache" in self.model_fields_set else self.augment != "random"

    @property
    def variant(self) -> Variant:
        """The entry of `model` in `VARIANTS`, with this recipe's overrides applied."""
        changes = self.model_dump(include={"backbone", "width", "size", "base"}, exclude_none=True)
        variant = VARIANTS.get(self.model, _CUSTOM_VARIANT)
        enabled_options = {key: True for key in RECIPE_OPTIONS if getattr(self, key)}
        return replace(variant, options={**variant.options, **enabled_options}, **changes)

    @property
    def samples_per_step(self) -> int:
        return self.batch * self.accumulate

    @property
    def sample_count(self) -> int:
        """The number of training samples in the complete run."""
        return self.updates * self.samples_per_step

    @property
    def schedule_start_step(self) -> float:
        """The first step at which training depends on the total number of steps, `updates`."""
        resize_fraction = self.early_share if self.early_size else 1
        fractions = self.decay_from, resize_fraction, self.freeze_norm_from or 1
        return self.updates * min(*fractions, self.teacher_from or 1)

    def get_input_size(self, step: int) -> int:
        if self.early_size and step < self.early_share * self.updates:
            return self.early_size
        return self.sizes[step % len(self.sizes)] if self.sizes else self.variant.size

    def get_learning_rate(self, step: int) -> float:
        """Return the learning rate of the zero-based `step`."""
        decay_start = self.decay_from * self.updates
        learning_rate = self.rate * min(1, (step + 1) / max(1, self.warmup))
        if step < decay_start:
            return learning_rate
        if self.schedule == "step":
            return learning_rate / 10
        return learning_rate * (self.updates - step) / (self.updates - decay_start)

    def find_data_entry(self, directory: Path) -> DataEntry:
        """Return the entry of `data` that has the name of `directory`, or else a default one."""
        by_name = {Path(entry.folder).name: entry for entry in self.data}
        return by_name.get(directory.absolute().name, DataEntry(folder=str(directory)))

    def strip_directories(self) -> Recipe:
        """Return a copy whose paths keep only their last component, for a distributed file."""

        def get_basenames(model: BaseModel, *keys: str) -> dict[str, str]:
            return {key: Path(path).name for key in keys if (path := getattr(model, key))}

        data = tuple(d.model_copy(update=get_basenames(d, "folder", "names")) for d in self.data)
        models = tuple(Path(model).name for model in self.coarse_models)
        paths = get_basenames(self, "init", "teacher", "base")
        return self.model_copy(update={"data": data, "coarse_models": models, **paths})

    def describe_changes(self, other: Recipe, ignored_keys: Collection[str] = ()) -> list[str]:
        """Describe each key, except `ignored_keys`, whose value differs in `other`."""
        return [
            f"{key} was {value!r} and is now {getattr(other, key)!r}"
            for key, value in self
            if key not in ignored_keys and value != getattr(other, key)
        ]

    @model_serializer(mode="wrap")
    def _omit_unset_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave `workers` and `cache` unset in a copy, because their defaults are not constant."""
        unset_keys = {"workers", "cache"} - self.model_fields_set
        return {key: value for key, value in serialize(self).items() if key not in unset_keys}

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        from depthsal.training.tasks import get_task  # `tasks` imports this module

        if self.model not in VARIANTS and not self.is_custom:
            suggestion = _format_suggestion(self.model, VARIANTS)
            raise ValueError(f"unknown model '{self.model}'{suggestion}; see `depthsal models`")
        variant, supported = self.variant, VARIANTS.get(self.model, _CUSTOM_VARIANT).options
        if unsupported := variant.options.keys() - supported.keys():
            raise ValueError(f"{self.model} does not support {min(unsupported)}; set it to false")
        if self.token_weight and not (self.token_head or self.is_custom):
            raise ValueError("token_weight requires the model fast, with token_head = true")
        if ignored := self.model_dump(include=get_task(self).ignored_keys, exclude_defaults=True):
            raise ValueError(f"{min(ignored)} has no effect on {self.model}; remove it")
        multiple = variant.size_multiple
        if any(size % multiple for size in (variant.size, self.early_size or 0, *self.sizes)):
            raise ValueError(f"the input size of {self.model} must be a multiple of {multiple}")
        if variant.resize == "longer-side" and self.augment != "random" and self.batch > 1:
            raise ValueError(
                f"{self.model} preserves aspect ratios, so batch must be 1; increase accumulate"
            )
        side_count = variant.side_output_count  # unknown for a custom network
        if not (
            self.is_custom or self.side_weights is None or len(self.side_weights) == side_count
        ):
            raise ValueError(f"side_weights must have {side_count} values for {self.model}")
        return self


def list_bundled_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(RECIPE_DIRECTORY.glob("*.toml"))}


def load_recipe(
    name: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    _get_init_recipe: Callable[[str], Recipe] | None = None,
    **changes: Any,
) -> Recipe:
    """Read the bundled recipe or TOML file `name`, with the keys in `changes` replaced.

    `overrides` are further changes in the form `KEY=VALUE`, as for `--set`.

    >>> load_recipe("icnet", seed=2, updates=500).sample_count
    4000
    """
    name, bundled = os.fspath(name), list_bundled_recipes()
    path = bundled.get(name, Path(name))
    if not path.is_file():
        raise UsageError(f"'{name}' is neither a file nor one of the recipes {', '.join(bundled)}")
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is not valid UTF-8 TOML: {error}") from error
    changes |= map(_parse_override, overrides)
    if "size" in changes:  # the recipe's `sizes` would take precedence during training
        changes.setdefault("sizes", [])
    if name not in bundled:
        _resolve_paths(settings, path.parent)
    init = (settings | changes).get("init")
    if _get_init_recipe and isinstance(init, str):
        # A recipe without `model` inherits the network of the `init` weights, and one with the same
        # `model` inherits their `RECIPE_OPTIONS`.
        init_recipe = _get_init_recipe(init)
        if "model" not in settings:
            settings = init_recipe.model_dump(include=NETWORK_KEYS) | settings
        elif (settings | changes)["model"] == init_recipe.model:
            settings = init_recipe.model_dump(include=set(RECIPE_OPTIONS)) | settings
        changes["pretrained"] = init_recipe.pretrained  # a property of those weights
    return _parse_recipe(settings | changes, name)


def load_custom_recipe(recipe: Recipe | str | os.PathLike[str], spec: InputSpec) -> Recipe:
    """Return `recipe` with its network replaced by a custom one, whose inputs are `spec`."""
    changes: dict[str, Any] = dict.fromkeys(RECIPE_OPTIONS, False)
    changes |= {"model": CUSTOM_MODEL, "backbone": None, "width": None}
    if isinstance(recipe, str | os.PathLike):
        recipe = load_recipe(recipe, **changes)
    if not isinstance(recipe, Recipe):
        raise UsageError(f"recipe must be a name, a path or a load_recipe result, got {recipe!r}")
    if recipe.init:
        raise UsageError("init does not apply to a custom network; load the weights before `train`")
    if recipe.sizes and spec.size not in recipe.sizes:
        raise UsageError(
            f"preprocessing.size is {spec.size}, but the recipe trains at the sizes "
            f"{list(recipe.sizes)}; pass size={spec.size} to load_recipe"
        )
    if spec.resize == "longer-side" and recipe.augment != "random" and recipe.batch > 1:
        raise UsageError("preprocessing preserves aspect ratios, so batch must be 1")
    settings = recipe.model_dump(exclude_unset=True) | changes | {"size": spec.size}
    return _parse_recipe(settings, recipe.model)


def apply_overrides(recipe: Recipe, overrides: Sequence[str]) -> Recipe:
    """Return a copy of `recipe` with the `KEY=VALUE` `overrides` applied."""
    return _parse_recipe(recipe.model_dump() | dict(map(_parse_override, overrides)), recipe.model)


def _parse_recipe(settings: dict[str, Any], name: str) -> Recipe:
    try:
        return Recipe.model_validate(settings)
    except ValidationError as error:
        causes = "; ".join(_format_validation_error(dict(details)) for details in error.errors())
        raise UsageError(f"recipe {name}: {causes}") from error


def _resolve_paths(settings: dict[str, Any], directory: Path) -> None:
    """Resolve the model and dataset paths in `settings` against `directory`, in place."""

    def resolve_path(value: Any, bundled_names: Collection[str] = ()) -> Any:
        is_path = isinstance(value, str) and value not in bundled_names
        return str(directory / Path(value).expanduser()) if is_path else value

    for key in settings.keys() & {"init", "base"}:
        settings[key] = resolve_path(settings[key], VARIANTS)
    if isinstance(models := settings.get("coarse_models"), list):
        settings["coarse_models"] = [resolve_path(model, VARIANTS) for model in models]
    for entry in settings["data"] if isinstance(settings.get("data"), list) else ():
        for key in entry.keys() & {"folder", "names"} if isinstance(entry, dict) else ():
            entry[key] = resolve_path(entry[key], SPLITS if key == "names" else ())


def _parse_override(text: str) -> tuple[str, Any]:
    key, separator, value = map(str.strip, text.partition("="))
    if not separator:
        raise UsageError(f"an override must have the form KEY=VALUE, got '{text}'")
    if value.startswith("[") and value.endswith("]"):
        return key, [item for token in value[1:-1].split(",") if (item := token.strip(" \"'"))]
    return key, value.strip("\"'") or None


def _format_validation_error(details: dict[str, Any]) -> str:
    if not details["loc"]:
        return str(details["ctx"]["error"])
    key, valid_keys, location = str(details["loc"][0]), Recipe.model_fields, ""
    if key == "data" and len(details["loc"]) < 3:
        return "each dataset must be a [[data]] table with the key 'folder'"
    if key == "data":
        _, index, key = details["loc"][:3]
        valid_keys, location = DataEntry.model_fields, f" in [[data]] table {index + 1}"
    if details["type"] == "extra_forbidden":
        misplaced = " (it must precede the first [[data]])" * (key in Recipe.model_fields)
        hint = misplaced or _format_synonym(key) or _format_suggestion(key, valid_keys)
        return f"unknown key '{key}'{location}{hint}"
    if details["type"] == "missing":
        return f"the key '{key}' is missing{location}"
    return f"{key} = {details['input']!r}{location}: {details['msg']}"


def _format_synonym(key: str) -> str:
    name = key.lower().replace("-", "_")
    hints = (f" (use {hint})" for hint, names in _KEY_SYNONYMS.items() if name in names.split())
    return next(hints, "")


def _format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    matches = difflib.get_close_matches(name.lower(), list(valid_names), n=1)
    return f" (did you mean '{matches[0]}'?)" if matches else ""
