"""PyTorch networks, and the modules of their papers."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from depthsal.networks.contract import Outputs
    from depthsal.networks.cpfp import CPFP, ContrastEnhancedNet, FluidPyramid, enhance_features
    from depthsal.networks.icnet import (
        ConvNormAct,
        DepthWeightedCombination,
        ICNet,
        InformationConversion,
        compute_correlations,
    )
    from depthsal.networks.multiscale import build_multiscale_encoder
    from depthsal.training.checkpoint import load

__all__ = [
    "CPFP",
    "ContrastEnhancedNet",
    "ConvNormAct",
    "DepthWeightedCombination",
    "FluidPyramid",
    "ICNet",
    "InformationConversion",
    "Outputs",
    "build_multiscale_encoder",
    "compute_correlations",
    "enhance_features",
    "load",
]

# The public names are imported lazily, so that `variants` can be imported without PyTorch.
_MODULE_BY_NAME = {
    "CPFP": "networks.cpfp",
    "ContrastEnhancedNet": "networks.cpfp",
    "ConvNormAct": "networks.icnet",
    "DepthWeightedCombination": "networks.icnet",
    "FluidPyramid": "networks.cpfp",
    "ICNet": "networks.icnet",
    "InformationConversion": "networks.icnet",
    "Outputs": "networks.contract",
    "build_multiscale_encoder": "networks.multiscale",
    "compute_correlations": "networks.icnet",
    "enhance_features": "networks.cpfp",
    "load": "training.checkpoint",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"depthsal.{_MODULE_BY_NAME[name]}:{name}")
