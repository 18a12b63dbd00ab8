"""Finds a wrongly mapped node by giving each node the reference's own inputs.

The network is simulated without rounding its results. So in 16 bits only the rounding of a node's
weights may move its output, and a fault shows that the noise of a whole run would hide. A large
model's later blocks repeat its first ones, and are left to the engine's run.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from onnx2trt_layers.accuracy.distances import as_floats, relative_l2
from onnx2trt_layers.accuracy.inputs.sample_set import Sample
from onnx2trt_layers.accuracy.verdict.trial import Judge, Trial
from onnx2trt_layers.accuracy_report import OutputError
from onnx2trt_layers.frontend.graph import Node
from onnx2trt_layers.lowering.precision import computed
from onnx2trt_layers.network import Array, dims, dtypes

#: By the node's type, a relative error that is worth a closer look.
_SUSPECT = {dtypes.FLOAT16: 2e-3, dtypes.BFLOAT16: 1e-2, None: 1e-4}
#: The nodes that are compared give this many elements together.
_MOST_ELEMENTS = 2**26
#: A mask's numbers differ in 16 bits, and mean the same.
_MASKED = -1e4


def wrong_node(judge: Judge, sample: Sample) -> tuple[Node, OutputError] | None:
    """Gives the first node that computes something else, and the error of its output."""
    lowered, tensors = judge.lowered, _first_tensors(judge, sample.feeds)
    if not tensors:
        return None
    right = judge.reference.run(sample.feeds, {x: judge.decisions.types[x] for x in tensors})
    suspects: dict[str, Array] = {}

    def swap(name: str, result: Array) -> Array:
        expected = as_floats(right[name])
        if result.shape[:1] == (2,) and expected.shape[:1] == (1,):  # It has a spare sample.
            return swap(name, result[:1]).repeat(2, axis=0)
        if result.shape != expected.shape:
            return result
        both = [np.maximum(array, _MASKED) for array in (result, expected)]
        if _SUSPECT[judge.arithmetic.half_of(name)] < relative_l2(*both) < np.inf:
            suspects[name] = np.where(both[0] == both[1], expected, result)
        return dtypes.convert(expected, dtypes.FLOAT32)

    # A node that passes a tensor on shares it with the one before.
    hooks = {tensor: partial(swap, name) for name, tensor in reversed(tensors.items())}
    feeds = lowered.signature.to_tensors(sample.feeds)
    lowered.replayer.run(feeds, _ends(judge, tensors), hooks, rounding=False)
    for node in lowered.model.graph.nodes:
        for name in filter(suspects.__contains__, node.outputs):
            found = {name: dtypes.convert(suspects[name], right[name].dtype)}
            others = {other: array for other, array in right.items() if other != name}
            error = Trial(judge, sample, on_gpu=False).explain(found, given=others)[name]
            if not error.passed:
                return node, error
    return None


def _first_tensors(judge: Judge, feeds: Mapping[str, Array]) -> dict[str, str]:
    """For the first floats that layers compute from the inputs, the network's names for them."""
    lowered, found, room = judge.lowered, {}, _MOST_ELEMENTS
    size_of = dims.Evaluator(lowered.axes.point_of(feeds))
    for name in judge.decisions.floats():
        value = computed(lowered.net.values[name])
        if value.array is None and value.has_tensor and (size := size_of(value.size)):
            if (room := room - size) < 0:
                break
            found[name] = value.tensor.name
    return found


def _ends(judge: Judge, tensors: Mapping[str, str]) -> list[str]:
    """Those that no later one of them needs."""
    needed, ends = set[str](), list[str]()
    for node in reversed(judge.lowered.model.graph.nodes):
        ends += (tensors[x] for x in node.outputs if x in tensors and x not in needed)
        if any(x in tensors or x in needed for x in node.outputs):
            needed.update(node.reads)
    return ends
