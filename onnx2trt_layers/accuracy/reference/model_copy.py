"""Prepares a copy of the model that the reference accepts, and that means the same."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from onnx import TensorProto, helper

from onnx2trt_layers.accuracy.reference.attention import attention_rewrites
from onnx2trt_layers.accuracy.reference.diffusion import DIFFUSION_OPERATORS
from onnx2trt_layers.accuracy.reference.fixes import FIXES
from onnx2trt_layers.accuracy.reference.modelopt import modelopt_rewrites
from onnx2trt_layers.accuracy.reference.nms import nms_rewrites
from onnx2trt_layers.accuracy.reference.opset import raise_opset
from onnx2trt_layers.accuracy.reference.rewriting import Rewrite, rewrite_for, rewrite_nodes
from onnx2trt_layers.accuracy.reference.sampling import SAMPLING_PLUGINS
from onnx2trt_layers.accuracy.reference.uint8_products import avoid_saturation
from onnx2trt_layers.accuracy.reference.widening import widen
from onnx2trt_layers.frontend.external import ExternalData
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import (
    Names,
    all_graphs,
    all_nodes,
    domain_name,
    opset_versions,
    subgraphs,
)
from onnx2trt_layers.frontend.tensors import embed_external_data, extent_of, external_tensors

_NEWEST_SAFE_IR = 10
#: Shape inference cannot read external data, and needs no tensor larger than this.
_SMALL_BYTES = 1024
_FED_TYPES, _FED_ELEMENTS = (TensorProto.FLOAT, TensorProto.FLOAT16), 2**14
#: What the nodes that onnxruntime cannot run mean, in the standard operators of opset 20 and later.
_MEANINGS: dict[str, Rewrite] = {
    **DIFFUSION_OPERATORS,
    **SAMPLING_PLUGINS,
    **nms_rewrites(),
}


def without_weights(model: Model) -> onnx.ModelProto:
    """Copies the model, with its large float weights as inputs.

    onnxruntime then reads the very arrays that the conversion holds, so that a further copy of the
    model costs no memory and loads at once.
    """
    source, proto = model.proto, onnx.ModelProto()
    packed = {name for node in all_nodes(source) if domain_name(node.domain) for name in node.input}
    for field in ("opset_import", "functions"):
        getattr(proto, field).extend(getattr(source, field))
    for field in ("node", "output", "sparse_initializer"):
        getattr(proto.graph, field).extend(getattr(source.graph, field))
    stored = {tensor.name: tensor for tensor in source.graph.initializer}
    proto.graph.input.extend(info for info in source.graph.input if info.name not in stored)
    for name, tensor in stored.items():
        is_large = tensor.data_type in _FED_TYPES and math.prod(tensor.dims) >= _FED_ELEMENTS
        if is_large and name not in packed and name in model.graph.initializers:
            proto.graph.input.append(
                helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
            )
        else:
            proto.graph.initializer.append(tensor)
    proto.ir_version, proto.graph.name = min(max(source.ir_version, 4), _NEWEST_SAFE_IR), "model"
    return proto


def reference_copy(proto: onnx.ModelProto, model: Model) -> onnx.ModelProto:
    """Edits a copy of `model`: less the untidiness that onnxruntime rejects, bfloat16 widened."""
    for graph in all_graphs(proto):
        del graph.value_info[:]  # Exporters leave stale shapes there.
        _drop_unused(graph, with_inputs=graph is proto.graph)
    proto = _in_standard_operators(proto)
    rewrites = FIXES | attention_rewrites(in_place=model.updates_cache_in_place)
    rewrites |= modelopt_rewrites(all_graphs(proto), model.data)
    names, opset = Names(proto), opset_versions(proto.opset_import).get("", 1)
    for graph in all_graphs(proto):
        rewrite_nodes(graph, names, opset, rewrites)
    _tidy_nodes(proto)
    widen(proto, model.data, [TensorProto.BFLOAT16])
    embed_external_data(proto, model.data, up_to=_SMALL_BYTES)
    avoid_saturation(proto, names)
    return proto


def _in_standard_operators(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A function in the model comes before our meaning of its name, as it does in the engine."""
    own = {(function.domain, function.name) for function in proto.functions}
    foreign = (node for node in all_nodes(proto) if (node.domain, node.op_type) not in own)
    if not any(rewrite_for(node, _MEANINGS) for node in foreign):
        return proto
    if proto.functions:
        proto = onnx.inliner.inline_local_functions(proto)
    opset = raise_opset(proto, names := Names(proto))
    for graph in all_graphs(proto):
        with suppress(LookupError, TypeError, ValueError):  # onnxruntime names the malformed node.
            rewrite_nodes(graph, names, opset, _MEANINGS | nms_rewrites(graph))
    return proto


def check_locations(proto: onnx.ModelProto, data: ExternalData) -> Path | None:
    """Points external data at the very files that we read, relative to the folder returned.

    onnxruntime has rules of its own on where data may lie, and follows no link out of a folder.
    """
    if not external_tensors(proto):
        return None
    extents = [(tensor, extent_of(tensor, data)) for tensor in external_tensors(proto)]
    folder = Path(os.path.commonpath([extent.file.parent for _, extent in extents]))
    for tensor, extent in extents:
        del tensor.external_data[:]
        tensor.external_data.add(key="location", value=extent.file.relative_to(folder).as_posix())
        tensor.external_data.add(key="offset", value=str(extent.offset))
        tensor.external_data.add(key="length", value=str(extent.length))
    return folder


def _drop_unused(graph: onnx.GraphProto, *, with_inputs: bool) -> None:
    """What no output needs may be broken or unknown: the conversion never looked at it."""
    producers = {name: node for node in graph.node for name in node.output if name}
    needed, pending = set(), [info.name for info in graph.output]
    while pending:
        if (name := pending.pop()) and name not in needed:
            needed.add(name)
            if node := producers.get(name):
                pending += node.input
                for inner in subgraphs([node]):
                    pending += (name for each in inner.node for name in each.input)
                    pending += (info.name for info in inner.output)
    stored = {tensor.name for tensor in graph.initializer}
    _keep(graph.node, [not needed.isdisjoint(node.output) for node in graph.node])
    _keep(
        graph.input,
        [x.name in needed if with_inputs else x.name not in stored for x in graph.input],
    )
    _keep(graph.initializer, [tensor.name in needed for tensor in graph.initializer])


def _keep(messages: Any, wanted: list[bool]) -> None:
    for index in reversed(range(len(wanted))):
        if not wanted[index]:
            del messages[index]


def _tidy_nodes(proto: onnx.ModelProto) -> None:
    opsets, names = opset_versions(proto.opset_import), set()
    for node in all_nodes(proto):
        node.name, node.domain = "" if node.name in names else node.name, domain_name(node.domain)
        names.add(node.name)
        if node.domain:
            opsets.setdefault(node.domain, 1)
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":  # It only permits lossy shortcuts.
                attribute.i = 0
    del proto.opset_import[:]
    proto.opset_import.extend(helper.make_opsetid(*entry) for entry in opsets.items())
