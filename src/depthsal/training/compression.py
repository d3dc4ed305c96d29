"""Size reduction of ONNX models: weight quantisation and removal of debug information."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

WeightType = Literal["float32", "float16", "int8"]
MIN_COMPRESSED_ELEMENTS = 1024
"""Tensors with fewer elements stay in float32: they are small and often sensitive to rounding."""
MIN_INT8_MATMUL_ELEMENTS = 100_000
_REDUCTION_AXES = {"Conv": (1, 2, 3), "MatMul": (-2,)}
"""The weight axes that one output of an operator sums over, starting with the input channels."""


def compress_model(model: onnx.ModelProto, weight_type: WeightType) -> onnx.ModelProto:
    """Return `model` with `weight_type` weights and no stack traces, which contain local paths."""
    graph = model.graph
    for element in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        element.ClearField("metadata_props")
        element.ClearField("doc_string")
    graph.ClearField("value_info")
    if weight_type == "int8":
        model = _quantise_matmuls(model)
    if weight_type != "float32":
        _quantise_initializers(model.graph, weight_type)
    model.graph.ClearField("value_info")
    return model


def _quantise_matmuls(model: onnx.ModelProto) -> onnx.ModelProto:
    """Quantise the large matrix products of `model` dynamically, which also makes them far faster.

    Weights have 7 bits, because x86 processors without VNNI saturate on sums of 8-bit products.
    """
    large = {t.name for t in model.graph.initializer if np.prod(t.dims) >= MIN_INT8_MATMUL_ELEMENTS}
    nodes = [n.name for n in model.graph.node if n.op_type == "MatMul" and n.input[1] in large]
    if not nodes:
        return model
    logging.disable(logging.WARNING)  # it advises optimising first, which the exporter has done
    try:
        with TemporaryDirectory() as directory:
            path = Path(directory, "int8.onnx")
            options = {"per_channel": True, "reduce_range": True, "nodes_to_quantize": nodes}
            quantize_dynamic(model, path, ["MatMul"], **options)
            return onnx.load(path)
    finally:
        logging.disable(logging.NOTSET)


def _quantise_initializers(graph: onnx.GraphProto, weight_type: WeightType) -> None:
    """Store the large tensors of `graph` in fewer bits. ONNX Runtime converts them back at load.

    With int8, only dense convolutions and matrices use 8 bits, with a scale per output channel.
    """
    weight_nodes = (node for node in graph.node if node.op_type in _REDUCTION_AXES)
    axes = {node.input[1]: _REDUCTION_AXES[node.op_type] for node in weight_nodes}
    decode_nodes = []
    for tensor in list(graph.initializer):
        values, name = numpy_helper.to_array(tensor), tensor.name
        if values.dtype != np.float32 or values.size < MIN_COMPRESSED_ELEMENTS:
            continue
        stored_name = f"{name}.stored"
        if weight_type == "int8" and name in axes and values.shape[axes[name][0]] >= 64:
            scale = np.abs(values).max(axes[name], keepdims=True).clip(min=1e-12) / 127
            quantised = (values / scale).round().astype(np.int8)
            tensor.CopyFrom(numpy_helper.from_array(quantised, stored_name))
            graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
            decode_nodes += [
                helper.make_node("Cast", [stored_name], [f"{name}.steps"], to=TensorProto.FLOAT),
                helper.make_node("Mul", [f"{name}.steps", f"{name}.scale"], [name]),
            ]
        elif np.abs(values).max() < np.finfo(np.float16).max:
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), stored_name))
            decode_nodes += [helper.make_node("Cast", [stored_name], [name], to=TensorProto.FLOAT)]
    for node in reversed(decode_nodes):
        graph.node.insert(0, node)
