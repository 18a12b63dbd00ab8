"""Builds the graph attributes of If, Loop and Scan."""

import copy
import inspect

import numpy as np
from onnx import TensorProto, helper

from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.bench.peer import parsed
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.replay import Replay
from tests.support.graphs import Graph
from tests.support.harness import trt


def subgraph(outer, build, types=()):
    """The graph of `build(g, *inputs)`, which gives an output's name or a list of them.

    `types` has a NumPy type and a shape for the first inputs; the rest are left undeclared.
    """
    outer.subgraphs = getattr(outer, "subgraphs", 0) + 1
    g = Graph(outer.opset, outer.subgraphs, f"{outer.prefix}g{outer.subgraphs}_")
    names = [g.prefix + name for name in list(inspect.signature(build).parameters)[1:]]
    results = build(g, *names)
    results = [results] if isinstance(results, str) else results
    outputs = [helper.make_empty_tensor_value_info(g.op("Identity", name)) for name in results]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in zip(names, types, strict=False)
    ]
    inputs += map(helper.make_empty_tensor_value_info, names[len(inputs) :])
    return helper.make_graph(g.nodes, g.prefix, inputs, outputs, g.initializers)


def if_(g, cond, then, otherwise, outputs=None):
    branches = {"then_branch": subgraph(g, then), "else_branch": subgraph(g, otherwise)}
    return g.op("If", cond, outputs=outputs, **branches)


def loop(g, count, cond, initial, build):
    """The outputs of a Loop whose body is `build(g, trip, cond, *carried)`."""
    body = subgraph(g, build, [(np.int64, ()), (np.bool_, ())])
    return g.op("Loop", count, cond, *initial, body=body, outputs=len(body.output) - 1)


def scan(g, inputs, build, **attributes):
    body = subgraph(g, build)
    return g.op("Scan", *inputs, body=body, outputs=len(body.output), **attributes)


def size_of(g, x, axis):
    return g.op("Gather", g.op("Shape", x), axis)


def check_replay_of_parser(model, feeds):
    """The replay of the network that NVIDIA's parser makes must agree with onnxruntime too."""
    reference = Reference(load_model(model))
    typed = copy.deepcopy(model)
    for output in typed.graph.output:
        output.type.tensor_type.elem_type = TensorProto.FLOAT
    with parsed(trt, typed) as definition:
        for feed in feeds:
            replay = Replay(trt, definition)  # The parser renames some inputs.
            replayed = replay.run(dict(zip(replay.structure.inputs, feed.values(), strict=True)))
            for name, right in reference.run(feed).items():
                np.testing.assert_allclose(replayed[name], right, rtol=1e-4, atol=1e-5)
