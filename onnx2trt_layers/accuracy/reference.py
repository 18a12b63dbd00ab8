"""The right values: onnxruntime's, or ONNX's own evaluator's for what onnxruntime cannot load."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import AttributeProto, TensorProto, numpy_helper

from onnx2trt_layers.accuracy import unsigned
from onnx2trt_layers.errors import Error
from onnx2trt_layers.frontend.decoding import domain_name
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.tensors import read_tensor
from onnx2trt_layers.network import Array, dtypes

Run = Callable[[dict[str, Array]], list[Any]]

_NEWEST_SAFE_IR = 10


class ReferenceFailure(Error):
    """The reference cannot load the model, or rejects these inputs."""


class Reference:
    def __init__(self, model: Model) -> None:
        self._output_types = _output_types(model.proto)
        proto = _tidy_copy(model)
        try:
            self._run = _onnxruntime(proto, model)
            self.name = f"onnxruntime {onnxruntime.__version__}"
        except Exception as error:  # onnxruntime's errors have no common base.
            try:
                self._run = _onnx_evaluator(proto, model)
            except Exception:
                raise ReferenceFailure(f"onnxruntime cannot load the model: {error}") from None
            self.name = f"onnx {onnx.__version__}'s evaluator (onnxruntime cannot load the model)"

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        wide = {
            name: array.astype(np.float32) if array.dtype == dtypes.BFLOAT16 else array
            for name, array in feeds.items()
        }
        try:
            with np.errstate(all="ignore"):
                results = map(np.asarray, self._run(wide))
        except Exception as error:
            raise ReferenceFailure(f"{self.name} rejects the inputs: {error}") from None
        return {
            name: result.astype(dtypes.BFLOAT16) if code == TensorProto.BFLOAT16 else result
            for (name, code), result in zip(self._output_types, results, strict=True)
        }


def _output_types(proto: onnx.ModelProto) -> list[tuple[str, int]]:
    if not all(info.type.tensor_type.elem_type for info in proto.graph.output):
        with suppress(onnx.shape_inference.InferenceError, ValueError):
            proto = onnx.shape_inference.infer_shapes(proto)
    return [(info.name, info.type.tensor_type.elem_type) for info in proto.graph.output]


def _onnxruntime(proto: onnx.ModelProto, model: Model) -> Run:
    for declared in (*model.graph.inputs, *model.graph.outputs):
        dtype = declared.dtype
        if dtype is not None and dtype != dtypes.BFLOAT16 and dtype.type.__module__ != "numpy":
            raise ReferenceFailure(f"it cannot exchange {dtype.name} arrays with Python")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if model.path is not None:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(model.path.absolute().parent))
    session = onnxruntime.InferenceSession(
        proto.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0
    )
    return lambda feeds: list(session.run(None, feeds))


def _onnx_evaluator(proto: onnx.ModelProto, model: Model) -> Run:
    from onnx.reference import ReferenceEvaluator  # Slow to import, and seldom needed.

    if model.path is not None:
        onnx.load_external_data_for_model(proto, str(model.path.parent))
    evaluator = ReferenceEvaluator(proto)
    return lambda feeds: list(evaluator.run(None, feeds))


def _tidy_copy(model: Model) -> onnx.ModelProto:
    """The model without the untidiness that onnxruntime rejects, and with bfloat16 widened."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    proto.ir_version = min(max(proto.ir_version, 4), _NEWEST_SAFE_IR)
    for entry in proto.opset_import:
        entry.domain = domain_name(entry.domain)
    folder = None if model.path is None else model.path.parent
    for graph in _graphs(proto.graph):
        del graph.value_info[:]  # Exporters leave stale shapes there.
        for info in (*graph.input, *graph.output):
            if info.type.tensor_type.elem_type == TensorProto.BFLOAT16:
                info.type.tensor_type.elem_type = TensorProto.FLOAT
        tensors = list(graph.initializer)
        names = set()
        for node in graph.node:
            node.name, node.domain = (
                "" if node.name in names else node.name,
                domain_name(node.domain),
            )
            names.add(node.name)
            for attribute in node.attribute:
                tensors += [attribute.t] if attribute.type == AttributeProto.TENSOR else []
                if attribute.name in ("to", "dtype") and attribute.i == TensorProto.BFLOAT16:
                    attribute.i = TensorProto.FLOAT
                if attribute.name == "accuracy_level":  # It only permits lossy shortcuts.
                    attribute.i = 0
        for tensor in tensors:
            if tensor.data_type == TensorProto.BFLOAT16:
                wide = read_tensor(tensor, folder).astype(np.float32)
                tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
    _avoid_saturation(proto)
    return proto


def _avoid_saturation(proto: onnx.ModelProto) -> None:
    graphs = list(filter(unsigned.has_integer_products, _graphs(proto.graph)))
    if not graphs:
        return
    typed = proto
    with suppress(onnx.shape_inference.InferenceError, ValueError):
        typed = onnx.shape_inference.infer_shapes(proto)
    types = unsigned.element_types(list(_graphs(typed.graph)))
    for graph in graphs:
        unsigned.make_mixed_products_unsigned(graph, types)


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from _graphs(attribute.g)
