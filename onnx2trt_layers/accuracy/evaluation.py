"""Runs a model in onnxruntime, or in ONNX's own evaluator if onnxruntime cannot load it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto

from onnx2trt_layers.accuracy.reference_attention import NEEDS_ONE_SAMPLE, sample_by_sample
from onnx2trt_layers.accuracy.reference_model import reference_copy, with_checked_locations
from onnx2trt_layers.errors import Error
from onnx2trt_layers.frontend.decoding import decode_declared
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import all_graphs
from onnx2trt_layers.frontend.tensors import embed_external_data
from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.network.dtypes import BFLOAT16, FLOAT32

#: Threads lose ScatterND's updates of repeated indices, and give each LSTM row a scale of its own.
_ONE_THREAD = ("ScatterND", "DynamicQuantizeLSTM")


_EVALUATOR = f"onnx {onnx.__version__}'s evaluator"

Run = Callable[[dict[str, Array]], list[Any]]


class ReferenceFailure(Error):
    """The reference cannot load the model, or rejects these inputs."""


class Evaluation:
    def __init__(self, model: Model, *, by_evaluator: bool = False) -> None:
        self._inputs = {info.name: decode_declared(info).dtype for info in model.proto.graph.input}
        self._output_types = _output_types(model.proto)
        proto = reference_copy(model)
        if by_evaluator:
            try:
                self._run, self.name = _onnx_evaluator(proto, model), _EVALUATOR
            except Exception as error:
                raise ReferenceFailure(f"{_EVALUATOR} cannot load the model: {error}") from None
            return
        try:
            self._run = _onnxruntime(proto, model)
            self.name = f"onnxruntime {onnxruntime.__version__}"
        except Exception as error:  # onnxruntime's errors have no common base.
            try:
                self._run = _onnx_evaluator(proto, model)
            except Exception:
                raise ReferenceFailure(f"onnxruntime cannot load the model: {error}") from None
            self.name = f"{_EVALUATOR} (onnxruntime cannot load the model)"

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        wide = {}
        for name, dtype in self._inputs.items():
            if name in feeds and dtype is not None:
                wide[name] = dtypes.convert(feeds[name], FLOAT32 if dtype == BFLOAT16 else dtype)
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
    if any(node.op_type in _ONE_THREAD for graph in all_graphs(proto) for node in graph.node):
        options.intra_op_num_threads = 1
    proto, folder = with_checked_locations(proto, model.data)
    if folder is not None:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(folder))
    session = onnxruntime.InferenceSession(
        proto.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0
    )

    def run(feeds: dict[str, Array]) -> list[Any]:
        try:
            return list(session.run(None, feeds))
        except Exception as error:
            if NEEDS_ONE_SAMPLE not in str(error):
                raise
        return sample_by_sample(partial(session.run, None), feeds)

    return run


def _onnx_evaluator(proto: onnx.ModelProto, model: Model) -> Run:
    from onnx.reference import ReferenceEvaluator  # Slow to import, and seldom needed.

    embed_external_data(proto, model.data)
    evaluator = ReferenceEvaluator(proto)
    return lambda feeds: list(evaluator.run(None, feeds))
