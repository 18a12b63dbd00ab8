"""Nodes that run in onnxruntime: each as a model of its own, and what shapes it gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from onnx2trt_layers.errors import EngineError
from onnx2trt_layers.frontend.graph import Model, Node
from onnx2trt_layers.frontend.tensors import embed_external_data
from onnx2trt_layers.network import Array, DType, Shape, Value, dims
from onnx2trt_layers.network.dims import Evaluator
from onnx2trt_layers.runtime.onnxruntime_stage import Session

_IR_VERSION = 10
#: The unit of the sizes that dynamic axes get in a trial run, and whether its data is all zeros.
_TRIALS = ((8, False), (8, True), (16, False), (32, False))
#: A loop may never end on made-up inputs.
_TRIAL_SECONDS = 3

#: An output's type, and each of its axes as a size; None where the inputs' shapes do not tell it.
Result = tuple[DType, list[dims.Size | None]]


def model_of(model: Model, node: Node, operands: Mapping[str, Value]) -> bytes:
    """A model of one node, which holds those of its operands that are constant."""
    outputs = list(filter(None, node.outputs))
    graph = helper.make_graph(
        [next(each for each in model.proto.graph.node if outputs[0] in each.output)],
        "stage",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), None)
            for name, value in operands.items()
            if value.array is None
        ],
        list(map(helper.make_empty_tensor_value_info, outputs)),
        [numpy_helper.from_array(v.array, n) for n, v in operands.items() if v.array is not None],
    )
    opsets = [helper.make_opsetid(*entry) for entry in ({node.domain: 1} | model.opsets).items()]
    proto = helper.make_model(
        graph, opset_imports=opsets, functions=model.proto.functions, ir_version=_IR_VERSION
    )
    embed_external_data(proto, model.data)
    return bytes(proto.SerializeToString())


def results_of(model: bytes, fed: Mapping[str, Value]) -> list[Result]:
    """Learns them from trial runs. A wrong guess stops a later run at the next engine's inputs."""
    session = Session(model, _TRIAL_SECONDS)
    sizes = list(dict.fromkeys(size for value in fed.values() for size in value.shape))
    runs: list[tuple[Evaluator, list[Any]]] = []
    failure = EngineError("no trial shapes fit")
    for value_of, feeds in _trial_inputs(fed):
        try:
            runs.append((value_of, list(session(feeds).values())))
        except EngineError as error:
            failure = error
        if len(runs) == len(_TRIALS) - 1:
            break
    if not runs:
        raise failure
    if not all(isinstance(output, np.ndarray) for output in runs[0][1]):
        raise EngineError("only tensors can pass from onnxruntime to an engine")

    def explained(index: int, axis: int) -> dims.Size | None:
        found = [(value_of, outputs[index].shape[axis]) for value_of, outputs in runs]
        candidates: Sequence[dims.Size] = [*sizes, found[0][1]]
        return next((c for c in candidates if all(of(c) == size for of, size in found)), None)

    return [
        (output.dtype, [explained(index, axis) for axis in range(output.ndim)])
        for index, output in enumerate(runs[0][1])
    ]


def _trial_inputs(fed: Mapping[str, Value]) -> Iterator[tuple[Evaluator, dict[str, Array]]]:
    known: Shape = tuple(
        size
        for value in fed.values()
        for size in (*value.shape, *(() if value.known is None else value.sizes()))
    )
    symbols = sorted({s for size in known for s in dims.symbols_of(size)}, key=lambda s: s.serial)
    random = np.random.default_rng(0)
    for unit, zeros in _TRIALS:
        value_of = Evaluator({s: max(s.low, unit * (i + 1)) for i, s in enumerate(symbols)})
        feeds = {}
        with suppress(ValueError):  # A negative size: these shapes do not fit the model.
            for name, value in fed.items():
                shape = [value_of(size) or 0 for size in value.shape]
                if value.known is not None:
                    feeds[name] = np.reshape([value_of(size) for size in value.sizes()], shape)
                else:
                    feeds[name] = np.asarray(random.uniform(0, 0 if zeros else 2, shape))
            yield value_of, feeds
