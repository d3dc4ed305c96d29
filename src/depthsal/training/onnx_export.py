"""Conversion of a PyTorch module to an ONNX file that is verified against PyTorch."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from depthsal.arrays import Float32Array
from depthsal.errors import DepthsalError
from depthsal.io.demo import read_demo_scene
from depthsal.io.writing.atomic import replace_atomically
from depthsal.networks.contract import Foldable, HasFeatures, Outputs, count_inference_parameters
from depthsal.networks.layers import resize_like
from depthsal.runtime.metadata import (
    FEATURES_OUTPUT,
    METADATA_KEY,
    InputSpec,
    ModelInfo,
    TrainingSet,
)
from depthsal.runtime.preprocessing import MIN_INPUT_SIZE, prepare_inputs
from depthsal.runtime.session import Session
from depthsal.training.compression import WeightType, compress_model

OPSET = 20
"""The first ONNX opset with GELU as a single operator."""
FLOAT32_MAX_ERROR = 1e-3
"""The tolerance between PyTorch and a float32 export, in any pixel of any output."""
QUANTISED_MEAN_ERROR = 0.01
"""The tolerance between PyTorch and a float16 or int8 export, averaged over the main output."""

type Batch = dict[str, Float32Array]
"""Example inputs by name. There are two samples, so that the batch size is traced as dynamic."""
type ErrorFunction = Callable[[Session], list[np.ndarray]]
"""Returns the differences of a model's outputs from PyTorch's, the main output first."""


class Comparison(NamedTuple):
    """The maximum and mean absolute error of an exported model on the demo scene."""

    max_error: float
    mean_error: float


class _Wrapper(nn.Module):
    """Returns the outputs of `network` by their ONNX names, with logits as probabilities."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network


class SaliencyWrapper(_Wrapper):
    def forward(self, rgb: Tensor, depth: Tensor) -> dict[str, Tensor]:
        if isinstance(self.network, HasFeatures):
            outputs, features = self.network.forward_with_features(rgb, depth)
        else:
            outputs, features = to_outputs(self.network(rgb, depth)), None
        logits = outputs.logits
        if not statically_known_true(sym_eq(logits.shape[2:], rgb.shape[2:])):
            logits = resize_like(logits, rgb)
        return {
            "saliency": logits.sigmoid(),
            **{f"side_{i}": side.sigmoid() for i, side in enumerate(outputs.sides, 1)},
            **{f"enhanced_depth_{i}": e for i, e in enumerate(outputs.enhanced, 1)},
            **({} if features is None else {FEATURES_OUTPUT: features}),
        }


class RefinerWrapper(_Wrapper):
    def forward(self, rgb: Tensor, depth: Tensor, coarse: Tensor) -> dict[str, Tensor]:
        return {"alpha": self.network(rgb, depth, coarse).logits.sigmoid()}


class PromptDecoderWrapper(nn.Module):
    def __init__(self, decoder: nn.Module) -> None:
        super().__init__()
        self.decoder = decoder  # the prefix of the ONNX initializer names

    def forward(
        self,
        rgb: Tensor,
        depth: Tensor,
        saliency: Tensor,
        features: Tensor,
        instances: Tensor,
        prompts: Tensor,
    ) -> dict[str, Tensor]:
        outputs = self.decoder(rgb, depth, saliency, features, instances, prompts)
        return {"mask": outputs.logits.sigmoid()}


def to_outputs(result: Tensor | Outputs) -> Outputs:
    return result if isinstance(result, Outputs) else Outputs(result)


def make_model_info(
    network: nn.Module, name: str, spec: InputSpec, datasets: list[TrainingSet], licence: str | None
) -> ModelInfo:
    count, text = count_inference_parameters(network), licence or "not stated"
    return ModelInfo(name=name, parameters=count, inputs=spec, training_data=datasets, licence=text)


def make_demo_batch(input_spec: InputSpec) -> Batch:
    """Return the demo scene, and a mirrored copy without depth, in the format `input_spec`."""
    rgb, depth, _ = prepare_inputs(read_demo_scene(), input_spec)
    return {"rgb": np.stack([rgb, rgb[..., ::-1]]), "depth": np.stack([depth, 0 * depth])}


@torch.no_grad()
def run_module(module: nn.Module, batch: Batch) -> Any:
    return module.eval()(*map(torch.from_numpy, batch.values()))


def _get_dynamic_axes(info: ModelInfo) -> dict[int, Any]:
    """Return the constraints on the height and width of the inputs, if those are not fixed."""
    if info.inputs.resize == "longer-side":
        return {2: Dim.DYNAMIC(min=MIN_INPUT_SIZE), 3: Dim.DYNAMIC(min=MIN_INPUT_SIZE)}
    if multiple := info.size_multiple:
        sizes = info.input_sizes
        multiplier = Dim("count", min=sizes[0] // multiple, max=sizes[-1] // multiple)
        return dict.fromkeys((2, 3), multiple * multiplier)
    return {}


@contextmanager
def _explain_trace_errors() -> Iterator[None]:
    try:
        yield
    except torch.onnx.OnnxExporterError as error:
        raise DepthsalError(
            "torch.onnx.export cannot trace the network. It must not branch on tensor values, and "
            f"must read the batch size as x.shape[0], not len(x). Cause: {error.__cause__ or error}"
        ) from error


class OnnxWriter(NamedTuple):
    """Writes a model to `path`, unless its outputs differ from PyTorch's."""

    path: Path
    weight_type: WeightType

    def write_saliency_network(self, network: nn.Module, info: ModelInfo) -> Comparison:
        """Write `network` with the metadata `info`. A `Foldable` network is modified in place."""
        if isinstance(network, Foldable):
            network.fold_for_export(info.inputs.size)
        return self.write_module(SaliencyWrapper(network), make_demo_batch(info.inputs), info)

    def write_module(self, module: nn.Module, batch: Batch, info: ModelInfo) -> Comparison:
        """Write `module`, which returns its outputs by name, and verify it on `batch`."""
        expected = {name: output.numpy() for name, output in run_module(module, batch).items()}
        model = self.convert_module(module, batch, list(expected), _get_dynamic_axes(info))

        def compute_errors(session: Session) -> list[np.ndarray]:
            actual = session.run(**batch)
            return [actual[name] - expected[name] for name in expected if name != FEATURES_OUTPUT]

        onnx.helper.set_model_props(model, {METADATA_KEY: info.model_dump_json()})
        return self.write_model(model, compute_errors)

    def convert_module(
        self, module: nn.Module, batch: Batch, output_names: list[str], spatial_axes: dict[int, Any]
    ) -> onnx.ModelProto:
        """Trace `module` on `batch`, with a dynamic batch size and dynamic `spatial_axes`."""
        axes = {0: Dim.DYNAMIC, **spatial_axes}
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"), torch.no_grad(), _explain_trace_errors():
            program = torch.onnx.export(
                module.eval(),
                tuple(map(torch.from_numpy, batch.values())),
                input_names=list(batch),
                output_names=output_names,
                opset_version=OPSET,
                dynamic_shapes=(axes, *[dict.fromkeys(axes, Dim.AUTO)] * (len(batch) - 1)),
                verbose=False,
            )
        assert program is not None
        return compress_model(program.model_proto, self.weight_type)

    def write_model(self, model: onnx.ModelProto, compute_errors: ErrorFunction) -> Comparison:
        """Write `model` if the results of `compute_errors` are within tolerance."""
        with replace_atomically(self.path) as temporary_path:
            temporary_path.write_bytes(model.SerializeToString())
            errors = [np.abs(error) for error in compute_errors(Session(temporary_path))]
            maximum, mean = float(np.max([e.max() for e in errors])), float(errors[0].mean())
            is_exact = self.weight_type == "float32"
            if not (maximum <= FLOAT32_MAX_ERROR if is_exact else mean <= QUANTISED_MEAN_ERROR):
                raise DepthsalError(
                    f"nothing was written: with {self.weight_type} weights, the ONNX model differs "
                    f"from PyTorch by up to {maximum:.2g}, and by {mean:.2g} on average"
                )
        return Comparison(maximum, mean)
