"""Prepares a copy of the model that the reference accepts, and that means the same."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from onnx import TensorProto, helper

from onnx2trt_layers.accuracy import uint8_products
from onnx2trt_layers.accuracy.reference_attention import attention_rewrites
from onnx2trt_layers.accuracy.reference_diffusion import DIFFUSION_OPERATORS
from onnx2trt_layers.accuracy.reference_fixes import FIXES
from onnx2trt_layers.accuracy.reference_modelopt import modelopt_rewrites
from onnx2trt_layers.accuracy.reference_nms import nms_rewrites
from onnx2trt_layers.accuracy.reference_nodes import Rewrite, rewrite_for, rewrite_nodes
from onnx2trt_layers.accuracy.reference_opset import raise_opset
from onnx2trt_layers.accuracy.reference_sampling import SAMPLING_PLUGINS
from onnx2trt_layers.accuracy.widening import widen
from onnx2trt_layers.frontend.external import ExternalData
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import (
    all_graphs,
    all_nodes,
    copy_of,
    domain_name,
    opset_versions,
    subgraphs,
)
from onnx2trt_layers.frontend.tensors import embed_external_data, extent_of, external_tensors

_NEWEST_SAFE_IR = 10
#: Shape inference cannot read external data, and needs no tensor larger than this.
_SMALL_BYTES = 1024
#: What the nodes that onnxruntime cannot run mean, in the standard operators of opset 20 and later.
_MEANINGS: dict[str, Rewrite] = {
    **DIFFUSION_OPERATORS,
    **SAMPLING_PLUGINS,
    **nms_rewrites(),
}


def reference_copy(model: Model) -> onnx.ModelProto:
    """The model without the untidiness that onnxruntime rejects, and with bfloat16 widened."""
    proto = copy_of(model.proto)
    proto.ir_version = min(max(proto.ir_version, 4), _NEWEST_SAFE_IR)
    proto.graph.name = "model"
    proto = _in_standard_operators(proto)
    rewrites = FIXES | attention_rewrites(in_place=model.updates_cache_in_place)
    rewrites |= modelopt_rewrites(all_graphs(proto), model.data)
    for graph in all_graphs(proto):
        del graph.value_info[:]  # Exporters leave stale shapes there.
        rewrite_nodes(graph, opset_versions(proto.opset_import).get("", 1), rewrites)
        _drop_unused(graph)
    _tidy_nodes(proto)
    widen(proto, model.data, [TensorProto.BFLOAT16])
    embed_external_data(proto, model.data, up_to=_SMALL_BYTES)
    _avoid_saturation(proto)
    return proto


def _in_standard_operators(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A function in the model comes before our meaning of its name, as it does in the engine."""
    own = {(function.domain, function.name) for function in proto.functions}
    foreign = (node for node in all_nodes(proto) if (node.domain, node.op_type) not in own)
    if not any(rewrite_for(node, _MEANINGS) for node in foreign):
        return proto
    if proto.functions:
        proto = onnx.inliner.inline_local_functions(proto)
    for graph in all_graphs(proto):
        _drop_unused(graph)
    opset = raise_opset(proto)
    for graph in all_graphs(proto):
        with suppress(LookupError, TypeError, ValueError):  # onnxruntime names the malformed node.
            rewrite_nodes(graph, opset, _MEANINGS | nms_rewrites(graph))
    return proto


def with_checked_locations(
    proto: onnx.ModelProto, data: ExternalData
) -> tuple[onnx.ModelProto, Path | None]:
    """Points external data at the very files that we read, relative to the folder returned.

    onnxruntime has rules of its own on where data may lie, and follows no link out of a folder.
    """
    if not external_tensors(proto):
        return proto, None
    proto = copy_of(proto)
    extents = [(tensor, extent_of(tensor, data)) for tensor in external_tensors(proto)]
    folder = Path(os.path.commonpath([extent.file.parent for _, extent in extents]))
    for tensor, extent in extents:
        del tensor.external_data[:]
        tensor.external_data.add(key="location", value=extent.file.relative_to(folder).as_posix())
        tensor.external_data.add(key="offset", value=str(extent.offset))
        tensor.external_data.add(key="length", value=str(extent.length))
    return proto, folder


def _drop_unused(graph: onnx.GraphProto) -> None:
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
    _keep(graph.input, [info.name not in stored for info in graph.input])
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


def _avoid_saturation(proto: onnx.ModelProto) -> None:
    graphs = list(filter(uint8_products.has_integer_products, all_graphs(proto)))
    if not graphs:
        return
    typed = proto
    with suppress(onnx.shape_inference.InferenceError, ValueError):
        typed = onnx.shape_inference.infer_shapes(proto)
    types = uint8_products.element_types(list(all_graphs(typed)))
    for graph in graphs:
        uint8_products.make_mixed_products_unsigned(graph, types)
