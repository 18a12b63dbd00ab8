"""Quantizes a float model with onnxruntime's quantizer, in the pattern that TensorRT fuses.

That is symmetric int8, weights per channel, a float bias, and Q/DQ only before a layer.
"""

import math
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper
from onnxruntime import quantization

from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import (
    all_nodes,
    all_tensors,
    copy_of,
    label_of,
    opset_versions,
)
from onnx2trt_layers.frontend.tensors import embed_external_data, extent_of, external_tensors
from onnx2trt_layers.limits import MAX_FILE_BYTES
from onnx2trt_layers.network import Array

OPERATORS = ("Conv", "Gemm", "MatMul")
#: By type, the first opset whose Q/DQ nodes take it with a scale for each channel.
_OPSETS: dict[int, int] = {TensorProto.FLOAT: 13, TensorProto.FLOAT16: 19}
_SUFFIX = "_for_int8"
_OPTIONS = {
    "ActivationSymmetric": True,
    "WeightSymmetric": True,
    "QuantizeBias": False,
    "QDQDisableWeightAdjustForInt32Bias": True,
    "OpTypesToExcludeOutputQuantization": OPERATORS,
}


class Quantizer:
    """Calibrates once, and then quantizes any of its `nodes`."""

    def __init__(self, model: Model, samples: Sequence[Mapping[str, Array]]) -> None:
        if (
            sum(extent_of(t, model.data).length for t in external_tensors(model.proto))
            > MAX_FILE_BYTES
        ):
            raise ConversionError(
                "--int8 takes models of up to 2 GiB. Quantize this one beforehand."
            )
        with tempfile.TemporaryDirectory() as folder:
            try:
                self.prepared = _prepared(model, Path(folder, "prepared.onnx"))
                self._types = _weighted_nodes(self.prepared.graph)
                self._ranges = self._calibrated(samples, Path(folder)) if self._types else {}
            except Exception as error:  # onnxruntime's errors have no common base.
                raise ConversionError(
                    f"onnxruntime cannot calibrate the model: {error}\n"
                    "  Convert it without --int8, or quantize it beforehand."
                ) from None
        #: Those whose input has a finite range.
        self.nodes = [
            node.name
            for node in self.prepared.graph.node
            if node.name in self._types
            and np.isfinite(self._ranges[node.input[0] + _SUFFIX].range_value).all()
        ]

    def quantize(self, nodes: Collection[str]) -> bytes:
        int8 = quantization.QuantType.QInt8
        quantizer = quantization.QDQQuantizer(
            self._with_own_inputs(nodes),
            per_channel=True,
            reduce_range=False,
            weight_qType=int8,
            activation_qType=int8,
            tensors_range=self._ranges,
            nodes_to_quantize=list(nodes),
            nodes_to_exclude=[],
            op_types_to_quantize=OPERATORS,
            extra_options=_OPTIONS,
        )
        quantizer.quantize_model()
        quantizer.model.topological_sort()
        return bytes(quantizer.model.model.SerializeToString())

    def _with_own_inputs(self, nodes: Collection[str]) -> onnx.ModelProto:
        """The quantizer rounds a tensor for all its readers, so these nodes read a copy.

        So does a residual sum beside a convolution, which TensorRT can then fuse too.
        """
        proto = copy_of(self.prepared)
        graph, ordered, copied = proto.graph, [], set()
        residual = {n.input[0] for n in graph.node if n.name in nodes and n.op_type == "Conv"}
        for node in graph.node:
            if node.name in nodes and (name := node.input[0]) not in copied:
                copied.add(name)
                own = name + _SUFFIX
                ordered.append(helper.make_node("Identity", [name], [own], own))
                graph.value_info.append(
                    helper.make_tensor_value_info(own, self._types[node.name], None)
                )
            for index, name in enumerate(node.input):
                is_residual = node.op_type == "Add" and name in residual and name in copied
                if is_residual or (node.name in nodes and index == 0):
                    node.input[index] += _SUFFIX
            ordered.append(node)
        del graph.node[:]
        graph.node.extend(ordered)
        return proto

    def _calibrated(self, samples: Sequence[Mapping[str, Array]], folder: Path) -> Any:
        onnx.save(self._with_own_inputs(self._types), folder / "model.onnx")
        calibrator = quantization.create_calibrator(
            folder / "model.onnx",
            OPERATORS,
            str(folder / "augmented.onnx"),
            providers=["CPUExecutionProvider"],
        )
        feeds = map(dict, samples)
        calibrator.collect_data(SimpleNamespace(get_next=lambda: next(feeds, None)))
        return calibrator.compute_data()


def _prepared(model: Model, path: Path) -> onnx.ModelProto:
    """In an opset that has the Q/DQ nodes, and with a name of its own for each node."""
    proto = copy_of(model.proto)
    embed_external_data(proto, model.data)
    graph, proto.ir_version = proto.graph, max(proto.ir_version, 7)
    fed = [info for info in graph.input if info.name not in model.graph.initializers]
    del graph.input[:]
    graph.input.extend(fed)
    _name_nodes(graph)
    is_half = any(tensor.data_type == TensorProto.FLOAT16 for tensor in all_tensors(proto))
    needed = _OPSETS[TensorProto.FLOAT16 if is_half else TensorProto.FLOAT]
    if opset_versions(proto.opset_import).get("", needed) < needed:
        proto = onnx.version_converter.convert_version(proto, needed)
    return proto if is_half else _optimized(proto, path)  # It would widen FP16 for the CPU.


def _optimized(proto: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    """With each weight as an initializer, and normalizations folded in."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(
        proto.SerializeToString(),
        options,
        ["CPUExecutionProvider"],
        disabled_optimizers=["MatMulAddFusion"],  # It would rename the nodes, and add reshapes.
    )
    proto = onnx.load(path)
    used = {"", *(node.domain for node in all_nodes(proto))}
    imports = [entry for entry in proto.opset_import if entry.domain in used]
    del proto.opset_import[:]
    proto.opset_import.extend(imports)
    _name_nodes(proto.graph)
    return proto


def _name_nodes(graph: onnx.GraphProto) -> None:
    taken = set()
    for number, node in enumerate(graph.node):
        node.name = label_of(node) + f"_{number}" * (node.name in taken)
        taken.add(node.name)


def _weighted_nodes(graph: onnx.GraphProto) -> dict[str, int]:
    """Those that multiply a computed tensor by weights, with their type."""
    stored, found = {each.name: each for each in graph.initializer}, {}
    for node in (node for node in graph.node if node.op_type in OPERATORS and not node.domain):
        weights = stored.get(node.input[1])
        if weights is None or node.input[0] in stored or weights.data_type not in _OPSETS:
            continue
        # The quantizer would drop a Gemm's beta.
        is_scaled = any(item.name == "beta" and item.f != 1 for item in node.attribute)
        fits = node.op_type == "Conv" or len(weights.dims) == 2
        if fits and not is_scaled and math.prod(weights.dims):
            found[node.name] = weights.data_type
    return found
