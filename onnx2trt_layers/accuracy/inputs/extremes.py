"""Inputs that reach what ordinary noise does not: limits, overflow, epsilons and thresholds."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from onnx2trt_layers.accuracy.inputs.seeded import draw_inputs, is_plain_data
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.lowering.sensitivity import COMPARISONS
from onnx2trt_layers.network import Array, DType, dtypes
from onnx2trt_layers.shapes.input_axes import Point

Arrays = dict[str, Array]
Change = Callable[[Array], Array]

_COMPARING = {"Clip", "Min", "Max", "ThresholdedRelu", "Shrink", *COMPARISONS}
#: Where signs change, and where roundings tie or step.
_ALWAYS = (0.0, 0.5, 1.0, 2.5, -0.5, -1.0, -1.5)
#: Larger thresholds only stand for "no limit".
_LARGEST = 6e4
#: In elements. In a model that costs more, biases cover zeros and one NaN reaches every output.
_SHALLOW = 2**18


def extreme_inputs(
    lowered: Lowered, point: Point, seed: int
) -> Iterator[tuple[str, Iterator[Arrays]]]:
    """For each kind, its name and ever milder inputs: take the first that the model can bear."""
    random, facts = np.random.default_rng(seed), lowered.net.facts
    signed = dict(draw_inputs(lowered, point, seed))
    floats = [
        name
        for name, array in signed.items()
        if dtypes.is_float(array.dtype) and name not in facts.rates | facts.zeros
    ]

    def ladder(*changes: Change) -> Iterator[Arrays]:
        for sign in (np.asarray, np.abs):
            for change in changes:
                yield signed | {
                    name: dtypes.convert(
                        np.asarray(sign(change(signed[name].astype("f8")))), signed[name].dtype
                    )
                    for name in floats
                }

    def mixed(most: float, x: Array) -> Array:
        return np.asarray(x * 10 ** random.uniform(-2, most, x.shape))

    def around(thresholds: Array, x: Array) -> Array:
        nudges = random.choice([0, 0, -0.01, 0.01, -0.3, 0.3], x.shape)
        picked = random.choice(thresholds, x.shape)
        return np.where(random.random(x.shape) < 0.7, picked + nudges * (np.abs(picked) + 0.1), x)

    if floats:
        yield "on large values", ladder(*(partial(np.multiply, n) for n in (1000, 30, 5)))
        yield "on values of many sizes", ladder(partial(mixed, 1.7), partial(mixed, 0.5))
        yield "on small values", ladder(partial(np.multiply, 1e-3), partial(np.multiply, 0.05))
        yield "on negative values", islice(ladder(lambda x: -np.abs(x) - 0.1), 1)
        own = _thresholds(lowered.model, dtypes.is_float)
        yield (
            "around thresholds",
            ladder(*(partial(around, np.array(t)) for t in ([*own, *own, *_ALWAYS], own) if t)),
        )
        if lowered.cost(point) < _SHALLOW:
            first = floats[0]  # Later ones may be scales, for which zero is not valid.
            yield "on zeros", iter([signed | {first: np.zeros_like(signed[first])}])
            if len(floats) > 1:  # A root of one input makes the other samples positive in all.
                yield "on both signs", iter([signed])
    integers = {
        name: array
        for name, array in signed.items()
        if dtypes.is_integer(array.dtype) and array.size > 1 and is_plain_data(lowered, name)
    }
    if integers and (limits := _thresholds(lowered.model, dtypes.is_integer)):
        near = np.add.outer(limits, [-1, 0, 1]).ravel()
        for name, array in integers.items():
            picked = random.choice(near, array.shape).clip(*dtypes.integer_range(array.dtype))
            integers[name] = dtypes.convert(picked, array.dtype)
        yield "around integer thresholds", iter([signed | integers])
    backwards = dict(draw_inputs(lowered, point, seed, "backwards"))
    indices = [
        name for name in signed if name in facts.index_limits and (backwards[name] < 0).any()
    ]
    if indices:  # One of them may be an index only after some arithmetic.
        chosen = [indices, *([name] for name in indices if len(indices) > 1)]
        yield "on negative indices", (signed | {n: backwards[n] for n in names} for names in chosen)


def _thresholds(model: Model, is_wanted: Callable[[DType], bool]) -> list[float]:
    """Read from the model, as a faulty network may have lost one."""
    graphs = [model.graph, *(graph for node in model.all_nodes() for graph in node.subgraphs())]
    stored = {name: read for graph in graphs for name, read in graph.initializers.items()}
    made = {
        n.outputs[0]: n.attributes for n in model.all_nodes() if n.op == "Constant" and n.outputs
    }
    found: list[object] = []
    for node in (node for node in model.all_nodes() if node.op in _COMPARING):
        found += node.attributes.values()
        found += (stored[name]() for name in node.inputs if name in stored)
        found += (value for name in node.inputs for value in made.get(name, {}).values())
    arrays = (np.asarray(item) for item in found if isinstance(item, float | np.ndarray))
    numbers = (float(n) for array in arrays if is_wanted(array.dtype) for n in array.flat[:4])
    return sorted({number for number in numbers if abs(number) < _LARGEST})
