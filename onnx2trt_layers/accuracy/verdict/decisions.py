"""Finds where a model turns floats into choices, so that a last-bit error makes a whole step."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.compiler.stages.decisions import decisive_tensors, selects
from onnx2trt_layers.frontend.graph import Node
from onnx2trt_layers.lowering.sensitivity import COMPARISONS
from onnx2trt_layers.network import Array, dims, dtypes
from onnx2trt_layers.passes.internal_nodes import data_tensors
from onnx2trt_layers.passes.masks_to_select import selected_rows
from onnx2trt_layers.quantization.levels import known_levels, known_scaled
from onnx2trt_layers.shapes.input_axes import Point, evaluate

RANKINGS = ("ArgMax", "ArgMin", "TopK")
RESIZES = ("Resize", "Upsample")
_ROUNDINGS = ("Floor", "Ceil", "Round", "Sign")
#: They keep the order of their elements, so the decision can be read off their result.
_SHOWING = ("Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "DequantizeLinear")
#: A model that is judged in parts is cut at so many tensors, with so many elements, at most.
_MOST_PARTS, _MOST_ELEMENTS = 200, 2**26


@dataclass(frozen=True)
class Decision:
    node: Node
    result: str
    #: The computed floats behind it.
    floats: tuple[str, ...]

    @property
    def quantizes(self) -> bool:
        return _quantizes(self.node)


def _quantizes(node: Node) -> bool:
    if node.op in RESIZES:  # Of whole numbers, it rounds what it interpolates.
        return str(node.attributes.get("mode", "nearest")) != "nearest"
    return node.op.startswith("QLinear") or node.op.endswith(("QuantizeLinear", "QGemm"))


class Decisions:
    """Those of one conversion's main graph."""

    def __init__(self, lowered: Lowered) -> None:
        graph, self._lowered, self._values = lowered.model.graph, lowered, lowered.net.values
        made = {name for node in lowered.model.proto.graph.node for name in node.output}
        #: The tensors that the reference and the conversion both have, and can give out.
        self.types = {
            name: x.dtype
            for name, x in self._values.items()
            if x.rank <= 8 and (x.dtype.kind in "biuf" or x.dtype == dtypes.BFLOAT16)
        }
        self._inner = (made & self.types.keys()) - selected_rows(graph)
        self.of_data = data_tensors(graph, (declared.name for declared in graph.inputs))
        self._noisy = self._reached_by_rounding() - selected_rows(graph)
        chooses = any(map(selects, graph.nodes))
        #: The floats that a suppression or a size is chosen from. They stand for its decisions.
        self.selected_from = lowered.decisive or decisive_tensors(graph, self.types) * chooses
        self.selected_from = [name for name in self.selected_from if name in self._inner]
        self.by_result = {each.result: each for node in graph.nodes for each in self._of(node)}
        #: As in `Compared`. Another ranking swaps whole values, which a noisy run must repeat.
        self.tie_reach = 0.25 * any(x.node.op not in RANKINGS for x in self.by_result.values())
        self._producers = {name: node for node in graph.nodes for name in node.outputs}
        #: By output, the decision that it shows.
        self.shown_in = {x.name: found for x in graph.outputs if (found := self._behind(x.name))}

    def _reached_by_rounding(self) -> set[str]:
        """Masks and positions that are made of whole numbers alone are exact."""
        graph, values = self._lowered.model.graph, self._values
        inputs = [x for x in graph.inputs if x.dtype is not None and x.name in values]
        sources = {x.name for x in inputs if values[x.name].dtype not in ("i4", "i8", bool)}
        for node in graph.nodes:
            constants = (values[x].array for x in node.inputs if x in values)
            if any(x is not None and x.size > 1 and x.dtype.kind not in "ib" for x in constants):
                sources.update(self.of_data.intersection(node.outputs))
        return data_tensors(graph, sources)

    def _of(self, node: Node) -> Iterator[Decision]:
        is_float = {x: dtypes.is_float(self.types[x]) for x in node.inputs if x in self.types}
        floats = tuple(x for x in node.inputs if is_float.get(x) and x in self._noisy)
        if _quantizes(node):
            decides = not self._noisy.isdisjoint(node.inputs)
        else:
            kinds = (*RANKINGS, *_ROUNDINGS, *COMPARISONS, "Cast", "CastLike")
            decides = node.op in kinds and not {*floats} <= {*self.selected_from}
        if decides and all(x in self.types for x in node.inputs if x):
            for name in filter(self._inner.__contains__, node.outputs):
                if node.op in _ROUNDINGS or not dtypes.is_float(self.types[name]):
                    yield Decision(node, name, floats)

    def _behind(self, name: str) -> Decision | None:
        while name not in self.by_result:
            node = self._producers.get(name)
            if node is None or node.op not in _SHOWING or not node.inputs:
                return None
            if node.op == "DequantizeLinear" and self.step(name) is None:
                return None
            name = node.inputs[0]
        return self.by_result[name]

    def of_tensor(self, name: str) -> Decision | None:
        """Gives the decision that a tensor is the result of, or that it shows."""
        return self.by_result.get(name) or self.shown_in.get(name)

    def step(self, name: str) -> Array | None:
        """Gives the distance between neighbouring values of a tensor, if it is quantized."""
        if (value := self._values.get(name)) is None or known_levels(value) is not None:
            return None if value is None else np.ones(())
        scaled = known_scaled(value)
        if scaled is None or scaled.scale.array is None or dtypes.is_float(scaled.levels.dtype):
            return None
        return np.abs(scaled.scale.array) if scaled.scale.array.all() else None

    def read_off(self, outputs: Mapping[str, Array], point: Point) -> dict[str, Array]:
        """Gives the results of the decisions that the outputs show."""
        results, value_of = dict[str, Array](), dims.Evaluator(point)
        for name, decision in ((n, x) for n, x in self.shown_in.items() if n in outputs):
            array, shape = (
                outputs[name],
                [value_of(n) or 0 for n in self._values[decision.result].shape],
            )
            scaled = None if name == decision.result else known_scaled(self._values[name])
            if scaled and scaled.scale.array is not None and scaled.levels.zero.array is not None:
                array = np.rint(array / scaled.scale.array + scaled.levels.zero.array)
            if name == decision.result or math.prod(shape) == array.size:
                array = array if name == decision.result else array.reshape(shape)
                results.setdefault(
                    decision.result, dtypes.convert(array, self.types[decision.result])
                )
        return results

    def floats(self) -> list[str]:
        """Gives the float tensors that are computed from data, in the graph's order."""
        names = (x for node in self._lowered.model.graph.nodes for x in node.outputs)
        usable = self._inner & self.of_data
        return [x for x in names if x in usable and dtypes.is_float(self.types[x])]

    def parts(self, point: Point) -> list[str]:
        """Gives floats, spread over the model, at which to cut it."""
        outputs = {declared.name for declared in self._lowered.model.graph.outputs}
        shapes = {x: self._values[x].shape for x in self.floats() if x not in outputs}
        sizes = {x: math.prod(shape) for x, shape in evaluate(shapes, point).items()}
        for step in range(len(sizes) // _MOST_PARTS + 1, len(sizes) + 1):
            if sum(sizes[x] for x in [*sizes][::-step]) <= _MOST_ELEMENTS:
                return [*sizes][::-step][::-1]
        return []
