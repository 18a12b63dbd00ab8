"""A copy of a model whose random operators read a fixed table, so that two runtimes can agree."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnx2trt_layers.frontend.decoding import redecoded
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import all_graphs, copy_of, domain_name, label_of
from onnx2trt_layers.passes.internal_nodes import RANDOM
from onnx2trt_layers.passes.order import apply_passes

#: A prime, so that the noise does not repeat in step with any axis.
_TABLE_LENGTH = 8191
_FIRST_OPSET_WITH_RANGE = 11


def is_random(model: Model) -> bool:
    return any(node.op in RANDOM and not node.domain for node in model.all_nodes())


def with_fixed_noise(model: Model) -> Model:
    original = model.original and replace(model.original, proto=_edited(model.original))
    return apply_passes(replace(redecoded(model, _edited(model)), original=original))


def _edited(model: Model) -> onnx.ModelProto:
    proto = copy_of(model.proto)
    for owner in (*all_graphs(proto), *proto.functions):
        for position, node in reversed(list(enumerate(owner.node))):
            if node.op_type in RANDOM and not domain_name(node.domain) and node.output:
                # By name, so that a node keeps its noise when a pass moves it.
                random = np.random.default_rng(list(node.output[0].encode()))
                nodes = _Replacement(node, model.opsets[""], random).nodes
                del owner.node[position]
                for each in reversed(nodes):
                    owner.node.insert(position, each)
    return proto


class _Replacement:
    def __init__(self, node: onnx.NodeProto, opset: int, random: np.random.Generator) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._node, self._opset = node, opset
        given = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        if "Normal" in node.op_type:
            table = random.normal(given.get("mean", 0), given.get("scale", 1), _TABLE_LENGTH)
        else:
            table = random.uniform(given.get("low", 0), given.get("high", 1), _TABLE_LENGTH)
        if not node.input:
            result = self._constant(np.resize(table, given["shape"]), np.float32)
            result = self._op("Cast", result, to=given.get("dtype", TensorProto.FLOAT))
        else:
            result = self._from_input(table, given)
        self.nodes.append(helper.make_node("Identity", [result], node.output))

    def _from_input(self, table: np.ndarray[Any, Any], given: dict[str, Any]) -> str:
        op, source = self._node.op_type, self._node.input[0]
        x, dtype = self._op("Cast", source, to=TensorProto.FLOAT), given.get("dtype")
        if op == "Multinomial":
            rows = self._op("Reshape", x, self._constant([0, 1, -1]))
            rows = self._op("Tile", rows, self._constant([1, given.get("sample_size", 1), 1]))
            scores = self._op("Add", rows, self._noise_like(rows, -np.log(-np.log(table))))
            result = self._op("ArgMax", scores, axis=2, keepdims=0)
            return self._op("Cast", result, to=dtype or TensorProto.INT32)
        result = self._noise_like(x, table)
        if op == "Bernoulli":
            result = self._op("Less", result, x)
        if dtype:
            return self._op("Cast", result, to=dtype)
        return self._in_type_of(source, result)

    def _in_type_of(self, source: str, result: str) -> str:
        if self._opset >= 15:
            return self._op("CastLike", result, source)
        return result  # Before CastLike, exporters name every type but float32.

    def _noise_like(self, x: str, table: np.ndarray[Any, Any]) -> str:
        if self._opset < _FIRST_OPSET_WITH_RANGE:
            return self._op("Add", self._op("Sub", x, x), self._constant(table[0], np.float32))
        places = self._op("Range", self._constant(0), self._op("Size", x), self._constant(1))
        places = self._op("Mod", places, self._constant(len(table)))
        flat = self._op("Gather", self._constant(table, np.float32), places)
        return self._op("Reshape", flat, self._op("Shape", x))

    def _constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self._op("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def _op(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = f"{self._node.output[0]}/noise/{len(self.nodes)}"
        name = f"{label_of(self._node)}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], name, **attributes))
        return output
