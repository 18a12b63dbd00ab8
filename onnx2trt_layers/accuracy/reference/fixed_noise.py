"""A copy of a model whose random operators read a fixed table, so that two runtimes can agree."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from onnx2trt_layers.accuracy.reference.rewriting import rewrite_nodes
from onnx2trt_layers.frontend.decoding import redecoded
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.new_nodes import Nodes
from onnx2trt_layers.frontend.protos import Names, all_graphs, copy_of
from onnx2trt_layers.network import Array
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
    names = Names(proto)
    for owner in (*all_graphs(proto), *proto.functions):
        rewrite_nodes(owner, names, model.opsets[""], dict.fromkeys(RANDOM, _from_table))
    return proto


def _from_table(nodes: Nodes, node: onnx.NodeProto, given: dict[str, Any]) -> str:
    # By name, so that a node keeps its noise when a pass moves it.
    random, op = np.random.default_rng(list(node.output[0].encode())), nodes.op
    if "Normal" in node.op_type:
        table = random.normal(given.get("mean", 0), given.get("scale", 1), _TABLE_LENGTH)
    else:
        table = random.uniform(given.get("low", 0), given.get("high", 1), _TABLE_LENGTH)
    dtype = given.get("dtype")
    if not node.input:
        result = nodes.number(np.resize(table, given["shape"]))
        return op("Cast", result, to=dtype or TensorProto.FLOAT)
    x = nodes.as_float(node.input[0])
    if node.op_type == "Multinomial":
        rows = op("Reshape", x, nodes.constant([0, 1, -1]))
        rows = op("Tile", rows, nodes.constant([1, given.get("sample_size", 1), 1]))
        scores = op("Add", rows, _noise_like(nodes, rows, -np.log(-np.log(table))))
        return op("Cast", op("ArgMax", scores, axis=2, keepdims=0), to=dtype or TensorProto.INT32)
    result = _noise_like(nodes, x, table)
    if node.op_type == "Bernoulli":
        result = op("Less", result, x)
    if dtype:
        return op("Cast", result, to=dtype)
    # Before CastLike, exporters name every type but float32.
    return op("CastLike", result, node.input[0]) if nodes.opset >= 15 else result


def _noise_like(nodes: Nodes, x: str, table: Array) -> str:
    op, constant = nodes.op, nodes.constant
    if nodes.opset < _FIRST_OPSET_WITH_RANGE:
        return op("Add", op("Sub", x, x), nodes.number(table[0]))
    places = op("Mod", op("Range", constant(0), op("Size", x), constant(1)), constant(len(table)))
    return op("Reshape", op("Gather", nodes.number(table), places), op("Shape", x))
