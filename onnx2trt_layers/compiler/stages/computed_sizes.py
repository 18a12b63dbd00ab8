"""Bounds the sizes that a model computes from its inputs' shapes in floats, as in a resize to fit.

A later stage needs a range for each of its inputs. Such a size has no formula, and need not grow
with the inputs, so it is replayed at many shapes.
"""

import random
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.network import dims
from onnx2trt_layers.shapes.input_axes import Point, evaluate

_DRAWS = 24
#: The draws may miss the very largest size.
_SLACK = 1 / 16


def ends_with_computed_sizes(whole: Lowered) -> list[Point]:
    """The min, opt and max of the inputs' axes, and of such sizes."""
    sizes, (low, opt, high) = whole.net.sizes, (dict(end) for end in whole.ends)
    lengths = {size for _, shape in whole.net.facts.tensors.values() for size in shape}
    symbols = {symbol for size in lengths for symbol in dims.symbols_of(size)} - opt.keys()
    places = {
        s: at for s in symbols if (at := sizes.element_behind(s)) and not sizes.sources(s.dim)
    }
    if not places:
        return [low, opt, high]
    from onnx2trt_layers.replay.kernel import ReplayError  # Few models need the replay here.

    runs: list[Point] = []
    for point in _points(whole):
        shapes, values = evaluate(whole.axes.shapes, point), evaluate(whole.axes.values, point)
        feeds = {
            port.name: np.resize(np.array(values.get(port.name, 0), port.dtype), shapes[port.name])
            for port in whole.signature.inputs
        }
        with suppress(ReplayError):
            vectors = {name for name, _ in places.values()}
            tensors = whole.replayer.run(whole.signature.to_tensors(feeds), outputs=vectors)
            found = {symbol: int(tensors[name][index]) for symbol, (name, index) in places.items()}
            value_of = dims.Evaluator(point | found)
            if not runs or all(value_of(need) != 0 for need in whole.net.facts.requirements):
                runs.append(found)
    for symbol in places if runs else ():
        seen = [run[symbol] for run in runs]
        low[symbol], opt[symbol], high[symbol] = min(seen), seen[0], max(seen)
        if min(seen) < max(seen):
            low[symbol] = min(*seen, 1)
            high[symbol] += int(abs(max(seen)) * _SLACK) + 1
    return [low, opt, high]


def _points(whole: Lowered) -> Iterator[Point]:
    """The opt comes first."""
    low, opt, high = whole.ends
    yield from (opt, low, high)
    chooser, free = random.Random(0), [a.symbol for a in whole.axes.axes if a.role != "batch"]
    for _ in range(_DRAWS):
        yield opt | {s: low[s] + round((high[s] - low[s]) * chooser.random() ** 2) for s in free}
