"""Puts Q/DQ nodes into a float model, in the pattern that TensorRT fuses.

That is symmetric int8, weights per channel, a float bias, and Q/DQ only before a layer.
"""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import (
    Names,
    all_nodes,
    all_tensors,
    copy_of,
    label_of,
    opset_versions,
    read_names,
    replace_all,
)
from onnx2trt_layers.frontend.tensors import embed_external_data, extent_of, external_tensors
from onnx2trt_layers.limits import MAX_FILE_BYTES
from onnx2trt_layers.network import Array
from onnx2trt_layers.passes.split_products import PRODUCTS

#: By type, the first opset whose Q/DQ nodes take it with a scale for each channel.
_OPSETS: dict[int, int] = {TensorProto.FLOAT: 13, TensorProto.FLOAT16: 19}
_CPU = ["CPUExecutionProvider"]
_LARGEST_LEVEL = 127


class Quantizer:
    """Calibrates once, and then quantizes any of its `nodes`."""

    def __init__(self, model: Model, samples: Sequence[Mapping[str, Array]]) -> None:
        extents = (extent_of(tensor, model.data) for tensor in external_tensors(model.proto))
        if sum(extent.length for extent in extents) > MAX_FILE_BYTES:
            raise ConversionError(
                "--int8 takes models of up to 2 GiB. Quantize this one beforehand."
            )
        try:
            self.prepared = _prepared(model)
            self._stored = {each.name: each for each in self.prepared.graph.initializer}
            weighted = list(filter(self._has_weights, self.prepared.graph.node))
            self._peaks = _peaks(self.prepared, {node.input[0] for node in weighted}, samples)
        except Exception as error:  # onnxruntime's errors have no common base.
            raise ConversionError(
                f"onnxruntime cannot calibrate the model: {error}\n"
                "  Convert it without --int8, or quantize it beforehand."
            ) from None
        self.nodes = [node.name for node in weighted if np.isfinite(self._peaks[node.input[0]])]

    def _has_weights(self, node: onnx.NodeProto) -> bool:
        """Tells whether the node multiplies a computed tensor by finite float weights."""
        if node.op_type not in PRODUCTS or node.domain or node.input[0] in self._stored:
            return False
        if (stored := self._stored.get(node.input[1])) is None or stored.data_type not in _OPSETS:
            return False
        weights = numpy_helper.to_array(stored)
        fits = weights.size and (node.op_type == "Conv" or weights.ndim == 2)
        return bool(fits and np.isfinite(weights).all())

    def quantize(self, nodes: Collection[str]) -> onnx.ModelProto:
        """Gives a copy in which these nodes read rounded operands, and the others the floats."""
        proto, chosen = copy_of(self.prepared), set(nodes)
        graph, names, ordered = proto.graph, Names(proto), []

        def store(stem: str, array: Array) -> str:
            graph.initializer.append(numpy_helper.from_array(array, name := names.fresh(stem)))
            return name

        def add(op: str, stem: str, inputs: list[str], **attributes: Any) -> str:
            name = names.fresh(stem)
            ordered.append(helper.make_node(op, inputs, [name], name, **attributes))
            return name

        def parameters(name: str, scale: Array) -> list[str]:
            zero = np.zeros(scale.shape, np.int8)
            return [store(f"{name}_scale", scale), store(f"{name}_zero_point", zero)]

        @cache
        def rounded_input(name: str) -> str:
            given = parameters(name, _scale(self._peaks[name]))
            levels = add("QuantizeLinear", f"{name}_quantized", [name, *given])
            return add("DequantizeLinear", f"{name}_dequantized", [levels, *given])

        @cache
        def rounded_weights(name: str, axis: int) -> str:
            levels, scale = _levels(numpy_helper.to_array(self._stored[name]), axis)
            inputs = [store(f"{name}_quantized", levels), *parameters(name, scale)]
            return add("DequantizeLinear", f"{name}_dequantized", inputs, axis=axis)

        convolved = set()
        for node in graph.node:
            if node.name in chosen:
                x, weights = node.input[:2]
                convolved.update([x] if node.op_type == "Conv" else [])
                node.input[:2] = rounded_input(x), rounded_weights(weights, _channel_axis(node))
            elif node.op_type == "Add":  # TensorRT fuses a residual sum only if it is rounded too.
                node.input[:] = [rounded_input(x) if x in convolved else x for x in node.input]
            ordered.append(node)
        replace_all(graph.node, ordered)
        read = read_names(graph)
        replace_all(graph.initializer, [each for each in graph.initializer if each.name in read])
        return proto


def _channel_axis(node: onnx.NodeProto) -> int:
    """Gives the axis of the node's weights that its output channels run along."""
    is_transposed = any(item.name == "transB" and item.i for item in node.attribute)
    return 0 if node.op_type == "Conv" or is_transposed else 1


def _scale(peak: Array) -> Array:
    """Gives the scales that reach these magnitudes. None is zero or subnormal."""
    scale = np.maximum(peak.astype(np.float64) / _LARGEST_LEVEL, np.finfo(peak.dtype).tiny)
    return np.where(peak > 0, scale, 1).astype(peak.dtype)


def _levels(weights: Array, axis: int) -> tuple[Array, Array]:
    """Rounds weights to int8, and gives them with a scale for each index of `axis`."""
    others = tuple(each for each in range(weights.ndim) if each != axis)
    scale = _scale(np.abs(weights).max(others, keepdims=True))
    levels = np.rint(weights.astype(np.float32) / scale).clip(-_LARGEST_LEVEL, _LARGEST_LEVEL)
    return levels.astype(np.int8), scale.ravel()


def _peaks(
    model: onnx.ModelProto, tensors: Collection[str], samples: Sequence[Mapping[str, Array]]
) -> dict[str, Array]:
    """Measures the largest magnitude that each of the tensors has on the samples."""
    if not tensors:
        return {}
    proto, names = copy_of(model), Names(model)
    del proto.graph.output[:]
    for tensor in tensors:
        magnitudes, peak = names.fresh("magnitudes"), names.fresh("peak")
        proto.graph.node.append(helper.make_node("Abs", [tensor], [magnitudes]))
        proto.graph.node.append(helper.make_node("ReduceMax", [magnitudes], [peak], keepdims=0))
        proto.graph.output.add(name=peak)
    options = _options(onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL)
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, _CPU)
    runs = zip(*(session.run(None, dict(sample)) for sample in samples), strict=True)
    return {tensor: np.max(peaks, initial=0) for tensor, peaks in zip(tensors, runs, strict=True)}


def _prepared(model: Model) -> onnx.ModelProto:
    """Copies the model into an opset that has the Q/DQ nodes, with a name for each node."""
    proto = copy_of(model.proto)
    embed_external_data(proto, model.data)
    graph, proto.ir_version = proto.graph, max(proto.ir_version, 7)
    replace_all(graph.input, [x for x in graph.input if x.name not in model.graph.initializers])
    _name_nodes(proto)
    is_half = any(tensor.data_type == TensorProto.FLOAT16 for tensor in all_tensors(proto))
    needed = _OPSETS[TensorProto.FLOAT16 if is_half else TensorProto.FLOAT]
    if opset_versions(proto.opset_import).get("", needed) < needed:
        proto = onnx.version_converter.convert_version(proto, needed)
    return proto if is_half else _optimized(proto)  # It would widen FP16 for the CPU.


def _optimized(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Has onnxruntime turn each weight into an initializer, and fold normalizations in."""
    options = _options(onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC)
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "optimized.onnx"))
        onnxruntime.InferenceSession(
            proto.SerializeToString(),
            options,
            _CPU,
            disabled_optimizers=["MatMulAddFusion"],  # It would rename the nodes, and add reshapes.
        )
        proto = onnx.load(options.optimized_model_filepath)
    used = {"", *(node.domain for node in all_nodes(proto))}
    replace_all(proto.opset_import, [entry for entry in proto.opset_import if entry.domain in used])
    _name_nodes(proto)
    return proto


def _options(optimization: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.graph_optimization_level = 4, optimization
    return options


def _name_nodes(proto: onnx.ModelProto) -> None:
    """Gives each node of the main graph a name of its own."""
    names, seen = Names(proto), set()
    for node in proto.graph.node:
        if not node.name or node.name in seen:
            node.name = names.fresh(label_of(node))
        seen.add(node.name)
