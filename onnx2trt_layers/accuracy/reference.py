"""The right values: onnxruntime's, or ONNX's own evaluator's for what onnxruntime cannot load."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto

from onnx2trt_layers.accuracy.reference_model import reference_copy, with_checked_locations
from onnx2trt_layers.errors import Error
from onnx2trt_layers.frontend.graph import Declared, Model
from onnx2trt_layers.frontend.protos import all_graphs, copy_of
from onnx2trt_layers.frontend.tensors import embed_external_data
from onnx2trt_layers.network import Array, dtypes

#: Threads lose ScatterND's updates of repeated indices, and give each LSTM row a scale of its own.
_ONE_THREAD = ("ScatterND", "DynamicQuantizeLSTM")

Run = Callable[[dict[str, Array]], list[Any]]


class ReferenceFailure(Error):
    """The reference cannot load the model, or rejects these inputs."""


class Reference:
    """Takes each output from the model as it was before the user's passes, where that can be."""

    def __init__(self, model: Model) -> None:
        outputs = list(model.proto.graph.output)
        self._names = [info.name for info in outputs]
        self._sessions: list[_Session] = []
        #: Why some outputs come from the model as the user's passes left it, if they do.
        self.after_passes: str | None = None
        if model.original is not None:
            outputs = self._take_from_original(model.original, model, outputs)
        if outputs:
            self._sessions.append(_Session(_giving(model, outputs) if self._sessions else model))
        self.name = self._sessions[0].name
        if self.after_passes:
            self.name += f" (after your passes{' in part' * (len(self._sessions) > 1)})"
        elif model.original is not None:
            self.name += " (before your passes)"

    def _take_from_original(
        self, original: Model, model: Model, outputs: list[onnx.ValueInfoProto]
    ) -> list[onnx.ValueInfoProto]:
        """Gives the outputs that are left."""
        fed = {declared.name: declared for declared in model.graph.inputs}
        for declared in original.graph.inputs:
            if not _accepts(declared, fed.get(declared.name)):
                self.after_passes = f"they change the input '{declared.name}'"
                return outputs
        graph = original.proto.graph
        known = {name for node in graph.node for name in node.output}
        known.update(each.name for each in (*graph.input, *graph.initializer))
        old, new = ([i for i in outputs if (i.name in known) == side] for side in (True, False))
        if old:
            try:
                self._sessions.append(_Session(_giving(original, old)))
            except ReferenceFailure as failure:
                self.after_passes = f"before them, {failure}"
                return outputs
        if new:
            self.after_passes = f"they add the output '{new[0].name}'"
        return new

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        results = {name: x for each in self._sessions for name, x in each.run(feeds).items()}
        return {name: results[name] for name in self._names}


def _accepts(old: Declared, new: Declared | None) -> bool:
    """Whether every array that fits `new` fits `old`."""
    if new is None or new.dtype != old.dtype:
        return False
    if old.shape is None or new.shape is None:
        return old.shape is None
    axes = zip(old.shape, new.shape, strict=False)
    return len(old.shape) == len(new.shape) and all(
        a == b or not isinstance(a, int) for a, b in axes
    )


def _giving(model: Model, outputs: Sequence[onnx.ValueInfoProto]) -> Model:
    proto, own = copy_of(model.proto), {info.name: info for info in model.proto.graph.output}
    del proto.graph.output[:]
    proto.graph.output.extend(own.get(info.name, info) for info in outputs)
    return replace(model, proto=proto)


class _Session:
    def __init__(self, model: Model) -> None:
        self._inputs = {info.name for info in model.proto.graph.input}
        self._output_types = _output_types(model.proto)
        proto = reference_copy(model)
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
            if name in self._inputs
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
    if any(node.op_type in _ONE_THREAD for graph in all_graphs(proto) for node in graph.node):
        options.intra_op_num_threads = 1
    proto, folder = with_checked_locations(proto, model.data)
    if folder is not None:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(folder))
    session = onnxruntime.InferenceSession(
        proto.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0
    )
    return lambda feeds: list(session.run(None, feeds))


def _onnx_evaluator(proto: onnx.ModelProto, model: Model) -> Run:
    from onnx.reference import ReferenceEvaluator  # Slow to import, and seldom needed.

    embed_external_data(proto, model.data)
    evaluator = ReferenceEvaluator(proto)
    return lambda feeds: list(evaluator.run(None, feeds))
