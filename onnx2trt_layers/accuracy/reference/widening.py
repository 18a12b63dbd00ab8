"""Turns a model's other floats into float32."""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnx2trt_layers.frontend.external import ExternalData
from onnx2trt_layers.frontend.protos import Names, all_graphs, all_nodes, all_tensors
from onnx2trt_layers.frontend.tensors import read_tensor

_TYPE_ATTRIBUTES = (
    "to",
    "dtype",
    "output_dtype",
    "output_datatype",
    "precision",
    "softmax_precision",
)
#: Weights with more elements are cast by a node: widened, they might not fit in one message.
_FEW_ELEMENTS = 1024


def widen(proto: onnx.ModelProto, data: ExternalData, codes: Collection[int]) -> None:
    """Edits `proto`. `codes` are the `TensorProto` types to replace."""
    for node in all_nodes(proto):
        for attribute in node.attribute:
            if attribute.name in _TYPE_ATTRIBUTES and attribute.i in codes:
                attribute.i = TensorProto.FLOAT
    for graph in all_graphs(proto):
        for info in (*graph.input, *graph.output, *graph.value_info):
            if info.type.tensor_type.elem_type in codes:
                info.type.tensor_type.elem_type = TensorProto.FLOAT
    cast, names, inputs = set(), Names(proto), {info.name for info in proto.graph.input}
    for tensor in proto.graph.initializer:
        is_large = np.prod(tensor.dims) > _FEW_ELEMENTS
        if tensor.data_type in codes and is_large and tensor.name not in inputs:
            name, tensor.name = tensor.name, names.fresh(f"{tensor.name}/narrow")
            node = helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT)
            proto.graph.node.insert(0, node)
            cast.add(tensor.name)
    for tensor in all_tensors(proto):
        if tensor.data_type in codes and tensor.name not in cast:
            wide = read_tensor(tensor, data).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
