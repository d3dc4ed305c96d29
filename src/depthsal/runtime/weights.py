"""The registry of weight files: the bundled ones, and the lookup of a model by name or path."""

import os
from pathlib import Path

from depthsal.errors import DepthsalError, UsageError, format_option
from depthsal.runtime.run_exports import find_run_export

WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"
DEFAULT_MODEL = "accurate"
FAST_MODEL = "fast"
"""The small model. Its RGB-only mask also helps to infer the polarity of a depth map."""
REFINER_PATH = WEIGHTS_DIRECTORY / "matting" / "refiner.onnx"
LITE_REFINER_PATH = REFINER_PATH.with_stem("refiner-lite")
PROMPT_DECODER_PATH = WEIGHTS_DIRECTORY / "instances" / "prompt-decoder.onnx"
"""The prompt decoder, which reads the features of `DEFAULT_MODEL` for every model."""


def list_bundled_models() -> list[str]:
    """Return the sorted names of the saliency models in the package."""
    return sorted(path.stem for path in WEIGHTS_DIRECTORY.glob("*.onnx"))


def list_weight_files(model: str | os.PathLike[str], refiner: str | None = None) -> list[Path]:
    """Return the weight files whose content enters the cache key of a run."""
    auxiliary_files = find_refiner(refiner), LITE_REFINER_PATH, PROMPT_DECODER_PATH
    return [*dict.fromkeys(map(find_model, (model, DEFAULT_MODEL, FAST_MODEL))), *auxiliary_files]


def find_model(model: str | os.PathLike[str]) -> Path:
    """Return the ONNX file of `model`: a bundled model's name, a file, or a run directory."""
    if not isinstance(model, str | os.PathLike):
        raise UsageError(f"{format_option('model')} must be a name or a path, got {model!r}")
    if model in list_bundled_models():
        return WEIGHTS_DIRECTORY / f"{model}.onnx"
    path = Path(model)
    if path.is_file():
        return path
    if path.is_dir():
        return find_run_export(path)
    if path.suffix or len(path.parts) > 1:
        raise DepthsalError(f"the model file {path} does not exist")
    raise UsageError(
        f"no weights are bundled for '{model}'; there are {', '.join(list_bundled_models())}. For "
        "the other names in `depthsal models`, run `depthsal train`, and pass its run directory"
    )


def find_refiner(refiner: str | os.PathLike[str] | None) -> Path:
    """Return the path `refiner`, which must exist, or that of the bundled refiner for None."""
    if refiner is not None and not Path(refiner).is_file():
        raise DepthsalError(f"the refiner file {refiner} does not exist")
    return REFINER_PATH if refiner is None else Path(refiner)
