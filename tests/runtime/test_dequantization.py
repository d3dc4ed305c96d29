"""Conversion of quantized models for devices other than the CPU."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from depthsal import Predictor
from depthsal.errors import UsageError
from depthsal.speed import load_demo_frame


@pytest.fixture
def cuda_graphs(monkeypatch):
    """A `cuda` device that records the graphs that it receives, and runs them on the CPU."""
    graphs, providers = [], ["CUDAExecutionProvider", "CPUExecutionProvider"]

    class FakeCudaSession(onnxruntime.InferenceSession):
        def __init__(self, content, options, requested_providers):
            if requested_providers == providers:
                graphs.append(onnx.load_from_string(content))
            super().__init__(content, options, providers[1:])

        def get_providers(self):
            return providers

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setattr(onnxruntime, "InferenceSession", FakeCudaSession)
    return graphs


def test_gpu_session_gets_float_matmuls_with_similar_map(cuda_graphs):
    on_gpu, on_cpu = (Predictor(device=d)(*load_demo_frame()).saliency for d in ("cuda", "cpu"))
    (model,) = cuda_graphs
    onnx.checker.check_model(model)
    operators = {node.op_type for node in model.graph.node}
    assert operators.isdisjoint({"MatMulInteger", "DynamicQuantizeLinear"})
    assert 0 < np.abs(on_gpu - on_cpu).mean() < 0.01


def test_onnx_package_is_required_only_for_quantized_model(cuda_graphs, monkeypatch):
    monkeypatch.setitem(sys.modules, "depthsal.runtime.dequantization", None)
    Predictor("fast", device="cuda")
    assert len(cuda_graphs) == 1
    with pytest.raises(UsageError, match="pip install onnx"):
        Predictor("accurate", device="cuda")
