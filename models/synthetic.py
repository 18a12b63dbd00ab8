"""Generated models that are large in one way: by their weights, or by their nodes."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_WIDTH = 4096
LAYER_BYTES = 4 * _WIDTH * _WIDTH


def write_heavy(target: Path, layers: int) -> None:
    """Dense layers of 64 MiB each, with their weights in one file beside `target`."""
    random, data = np.random.default_rng(0), target.with_suffix(".data")
    nodes, weights = [], []
    with data.open("wb") as file:
        for i in range(layers):
            tensor = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[_WIDTH] * 2)
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": data.name, "offset": file.tell(), "length": LAYER_BYTES}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            ((random.random(_WIDTH**2, np.float32) - 0.5) / 16).tofile(file)
            weights.append(tensor)
            nodes.append(helper.make_node("MatMul", [f"t{i}", f"w{i}"], [f"p{i}"]))
            nodes.append(helper.make_node("Tanh", [f"p{i}"], [f"t{i + 1}"]))
    onnx.save(_model(nodes, weights, ["batch", _WIDTH]), target)


def long_chain(nodes: int, dynamic: bool) -> onnx.ModelProto:
    """Residual blocks of ten nodes, with the shape arithmetic that exporters write."""
    random, width = np.random.default_rng(0), 8
    steps, weights = [], [numpy_helper.from_array(np.array([0, 0, 2, -1], np.int64), "heads")]
    for i in range(nodes // 10):
        matrix = random.standard_normal((width, width), np.float32)
        weights += map(numpy_helper.from_array, (matrix, matrix[0]), (f"w{i}", f"b{i}"))
        steps += [
            helper.make_node("Shape", [f"t{i}"], [f"shape{i}"]),
            helper.make_node("MatMul", [f"t{i}", f"w{i}"], [f"product{i}"]),
            helper.make_node("Add", [f"product{i}", f"b{i}"], [f"sum{i}"]),
            helper.make_node("Reshape", [f"sum{i}", "heads"], [f"split{i}"]),
            helper.make_node("Transpose", [f"split{i}"], [f"turned{i}"], perm=[0, 2, 1, 3]),
            helper.make_node("Softmax", [f"turned{i}"], [f"soft{i}"]),
            helper.make_node("Transpose", [f"soft{i}"], [f"back{i}"], perm=[0, 2, 1, 3]),
            helper.make_node("Reshape", [f"back{i}", f"shape{i}"], [f"joined{i}"]),
            helper.make_node("Add", [f"joined{i}", f"t{i}"], [f"residual{i}"]),
            helper.make_node("Tanh", [f"residual{i}"], [f"t{i + 1}"]),
        ]
    return _model(steps, weights, ["batch", "length", width] if dynamic else [2, 5, width])


def _model(
    nodes: list[onnx.NodeProto], weights: list[TensorProto], shape: list[int | str]
) -> onnx.ModelProto:
    first, last = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name in ("t0", nodes[-1].output[0])
    )
    graph = helper.make_graph(nodes, "synthetic", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
