"""Conversion of int8 matrix products to float, for devices that have no int8 kernel.

ONNX Runtime would otherwise silently copy the operands of each product to the CPU and back.
"""

import onnx
from onnx import TensorProto
from onnx.helper import make_node


def dequantize_matmuls(content: bytes) -> bytes:
    """Undo the dynamic quantization of the serialized model `content`. Weights stay rounded."""
    model = onnx.load_from_string(content)
    graph = model.graph
    producers = {name: node for node in graph.node for name in node.output}
    consumers = {name: node for node in graph.node for name in node.input}
    replacements = {}
    for matmul in [node for node in graph.node if node.op_type == "MatMulInteger"]:
        # x → DynamicQuantizeLinear → MatMulInteger → Cast → Mul by (x's scale × the weights')
        rescale = consumers[consumers[matmul.output[0]].output[0]]
        x, scale = producers[matmul.input[0]].input[0], producers[rescale.input[1]].input[1]
        quantized, zero_point, centred, weight = (f"{matmul.output[0]}.{i}" for i in range(4))
        replacements[rescale.output[0]] = [  # all but the MatMul are constant-folded on loading
            make_node("Cast", [matmul.input[1]], [quantized], to=TensorProto.FLOAT),
            make_node("Cast", [matmul.input[3]], [zero_point], to=TensorProto.FLOAT),
            make_node("Sub", [quantized, zero_point], [centred]),
            make_node("Mul", [centred, scale], [weight]),
            make_node("MatMul", [x, weight], list(rescale.output)),
        ]
    nodes = [new for node in graph.node for new in replacements.get(node.output[0], [node])]
    graph.ClearField("node")
    graph.node.extend(nodes)
    _remove_unused_nodes(graph)
    return model.SerializeToString()


def _remove_unused_nodes(graph: onnx.GraphProto) -> None:
    required = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if required.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            required.update(graph.node[index].input)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in required:
            del graph.initializer[index]
