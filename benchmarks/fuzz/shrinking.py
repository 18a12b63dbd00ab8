"""Makes a failing graph as small as it can be while it still fails."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import onnx

from benchmarks.fuzz.drafts import Case


def shrunk(case: Case, fails: Callable[[Case], bool], seconds: float) -> Case:
    deadline, tried = time.monotonic() + seconds, set()
    while True:
        for candidate in sorted(_smaller(case), key=_size):
            key = candidate.model.SerializeToString(), candidate.precision
            if time.monotonic() > deadline:
                return case
            if key not in tried and fails(candidate):
                case = candidate
                break
            tried.add(key)
        else:
            return case


def _size(case: Case) -> float:
    """Half of ten nodes is likelier to fail than one of them, so tiny cases are not tried first."""
    return abs(len(case.live_nodes) - 4.5)


def _smaller(case: Case) -> Iterator[Case]:
    nodes = case.live_nodes
    for dropped in case.outputs if len(case.outputs) > 1 else ():
        yield replace(case, outputs=[dropped])
        yield replace(case, outputs=[name for name in case.outputs if name != dropped])
    for node in nodes:
        name, others = node.output[0], [other for other in nodes if other is not node]
        if name in case.outputs or case.tensors[name].arrays[0].dtype == np.int64:
            continue  # A size cannot become an input.
        yield replace(case, outputs=[name])
        yield replace(case, nodes=others)
        source = case.tensors.get(node.input[0])
        if source and (source.shape, source.code) == (
            case.tensors[name].shape,
            case.tensors[name].code,
        ):
            yield replace(case, nodes=[_reading(other, name, source.name) for other in others])
    if case.precision:
        yield replace(case, precision=None)


def _reading(node: onnx.NodeProto, old: str, new: str) -> onnx.NodeProto:
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = [new if name == old else name for name in node.input]
    return copy
