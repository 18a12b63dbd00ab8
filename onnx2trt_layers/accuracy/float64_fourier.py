"""Has the reference compute Fourier transforms in float64.

In float32, onnxruntime is off by 1e-4 unless the length is a power of two.
"""

from onnx import GraphProto, TensorProto, helper

from onnx2trt_layers.frontend.protos import domain_name

_FLOAT_INPUTS = {"DFT": (0,), "STFT": (0, 2)}


def widen_transforms(graph: GraphProto) -> None:
    for position, node in reversed(list(enumerate(graph.node))):
        is_transform = not domain_name(node.domain) and node.op_type in _FLOAT_INPUTS
        if not (is_transform and node.input and node.output):
            continue
        signal, result = node.input[0], node.output[0]
        node.output[0] = f"{result}/float64"
        narrowing = helper.make_node("CastLike", [node.output[0], signal], [result])
        graph.node.insert(position + 1, narrowing)
        for index, name in enumerate(node.input):
            if name and index in _FLOAT_INPUTS[node.op_type]:
                wide = node.input[index] = f"{result}/float64/{index}"
                widening = helper.make_node("Cast", [name], [wide], to=TensorProto.DOUBLE)
                graph.node.insert(position, widening)
