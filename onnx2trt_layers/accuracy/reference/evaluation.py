"""Runs a model in onnxruntime, or in ONNX's own evaluator if onnxruntime cannot load it."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto

from onnx2trt_layers.accuracy.reference.attention import NEEDS_ONE_SAMPLE, sample_by_sample
from onnx2trt_layers.accuracy.reference.model_copy import check_locations, reference_copy
from onnx2trt_layers.errors import Error
from onnx2trt_layers.frontend.decoding import decode_declared
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import all_nodes, copy_of, element_types
from onnx2trt_layers.frontend.tensors import embed_external_data
from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.network.dtypes import BFLOAT16, FLOAT32

_MOST_THREADS = 16
_EVALUATOR = f"onnx {onnx.__version__}'s evaluator"

Run = Callable[[dict[str, Array]], list[Any]]


class ReferenceFailure(Error):
    """The reference cannot load the model, or rejects these inputs."""


class Evaluation:
    """A loaded copy of `model`, from `without_weights`, that may have been edited since."""

    def __init__(self, proto: onnx.ModelProto, model: Model, *, by_evaluator: bool = False) -> None:
        inputs = {info.name: decode_declared(info).dtype for info in proto.graph.input}
        codes = {info.name: info.type.tensor_type.elem_type for info in proto.graph.output}
        if not all(codes.values()):
            codes = {name: code for name, code in element_types(proto).items() if name in codes}
        self._outputs = [(info.name, codes.get(info.name)) for info in proto.graph.output]
        self._weights, proto = model.graph.initializers, reference_copy(proto, model)
        self._inputs = {info.name: inputs[info.name] for info in proto.graph.input}
        self.name, failure = _EVALUATOR, None
        if not by_evaluator:
            try:
                self._run = _onnxruntime(proto, model)
                self.name = f"onnxruntime {onnxruntime.__version__}"
                return
            except Exception as error:  # onnxruntime's errors have no common base.
                failure = f"onnxruntime cannot load the model: {error}"
                self.name += " (onnxruntime cannot load the model)"
        try:
            self._run = _onnx_evaluator(proto, model)
        except Exception as error:
            raise ReferenceFailure(failure or f"{self.name} cannot load it: {error}") from None

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        given, weights = {}, {}
        for name, dtype in self._inputs.items():
            if name in feeds and dtype is not None:
                given[name] = dtypes.convert(feeds[name], FLOAT32 if dtype == BFLOAT16 else dtype)
            elif name in self._weights:
                weights[name] = np.require(self._weights[name](), requirements="A")
        try:
            with np.errstate(all="ignore"):
                results = map(np.asarray, self._run_batch(given, weights))
        except Exception as error:
            raise ReferenceFailure(f"{self.name} rejects the inputs: {error}") from None
        return {
            name: result.astype(BFLOAT16) if code == TensorProto.BFLOAT16 else result
            for (name, code), result in zip(self._outputs, results, strict=True)
        }

    def _run_batch(self, given: dict[str, Array], weights: dict[str, Array]) -> list[Any]:
        try:
            return self._run(given | weights)
        except Exception as error:
            if NEEDS_ONE_SAMPLE not in str(error):
                raise
        return sample_by_sample(lambda feeds: self._run(feeds | weights), given)


def _onnxruntime(proto: onnx.ModelProto, model: Model) -> Run:
    for info in (*proto.graph.input, *proto.graph.output):
        if (dtype := decode_declared(info).dtype) is not None and dtype.type.__module__ != "numpy":
            raise ReferenceFailure(f"it cannot exchange {dtype.name} arrays with Python")
    options, each_run = onnxruntime.SessionOptions(), onnxruntime.RunOptions()
    options.log_severity_level = each_run.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # In the nodes' own order each tensor is freed soon, and no idle session keeps its memory.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.enable_mem_pattern = False
    options.enable_mem_reuse = False  # Planning it takes 20 s for a noisy copy of 8,000 nodes.
    each_run.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    if any(map(_needs_one_thread, all_nodes(proto))):
        options.intra_op_num_threads = 1
    elif hasattr(os, "sched_getaffinity"):  # It would take the cores that are not ours too.
        options.intra_op_num_threads = min(len(os.sched_getaffinity(0)), _MOST_THREADS)
    if (folder := check_locations(proto := copy_of(proto), model.data)) is not None:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(folder))
    session = onnxruntime.InferenceSession(
        proto.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0
    )
    return lambda feeds: list(session.run(None, feeds, each_run))


def _needs_one_thread(node: onnx.NodeProto) -> bool:
    """Threads lose a scatter's sums at repeated indices, and give each LSTM row its own scale."""
    reduces = any(each.name == "reduction" and each.s != b"none" for each in node.attribute)
    return node.op_type == "DynamicQuantizeLSTM" or (node.op_type == "ScatterND" and reduces)


def _onnx_evaluator(proto: onnx.ModelProto, model: Model) -> Run:
    from onnx.reference import ReferenceEvaluator  # Slow to import, and seldom needed.

    embed_external_data(proto, model.data)
    evaluator = ReferenceEvaluator(proto)
    return lambda feeds: list(evaluator.run(None, feeds))
