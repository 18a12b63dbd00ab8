"""Finds the tensors that carry the spare sample.

To add it or drop it is a copy in every call, so it passes through all the layers that it can.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from onnx2trt_layers.network import Network, Size, dims
from onnx2trt_layers.network.definition import attribute_of, inputs_of

#: Layers that keep the rows of their first input apart, and those that do so for all inputs.
_ON_FIRST = (
    "CONVOLUTION",
    "DECONVOLUTION",
    "POOLING",
    "PADDING",
    "LRN",
    "ACTIVATION",
    "UNARY",
    "CAST",
    "IDENTITY",
)
_ON_ALL = ("ELEMENTWISE", "PARAMETRIC_RELU", "SELECT")
_SLICEABLE = ("FLOAT", "HALF", "BF16", "INT8", "FP8", "BOOL")


class Carrier(NamedTuple):
    #: Of its first axis, for each sample.
    rows: Size
    #: The inputs of its layer that carry the sample too, each with its rows.
    inputs: dict[int, Size]


class Carriers:
    def __init__(self, net: Network, batch: Size, known: set[dims.Symbol]) -> None:
        """A number of rows may depend on the `known` symbols."""
        self._net, self._batch, self._known = net, batch, known

    def around(self, convolved: Collection[str]) -> dict[str, Carrier]:
        """All that can, before those tensors; and after them, until one would have to add it."""
        able, sources = dict[str, Carrier](), dict[str, set[str]]()
        for name, layer in self._net.producers.items():
            if not (rows := self._rows_of(layer.get_output(0))):
                continue
            if inputs := {0: rows} if name in convolved else self._inputs_for(layer, rows):
                able[name] = Carrier(rows, inputs)
                sources[name] = {layer.get_input(index).name for index in inputs}
        chosen, pending = set(convolved), list(convolved)
        while pending:
            pending += (earlier := (sources[pending.pop()] & able.keys()) - chosen)
            chosen |= earlier
        for name in able:
            if sources[name] <= chosen:
                chosen.add(name)
        return {name: able[name] for name in chosen}

    def _rows_of(self, tensor: Any) -> Size | None:
        """None unless its first axis is a known multiple of the batch.

        A static tensor stays so: its layers have faster kernels, and no remedies for dynamic ones.
        """
        shape = self._net.facts.tensor_shapes.get(tensor.name) or tuple(tensor.shape)
        if (
            min(tensor.shape, default=0) >= 0
            or shape[0] == -1
            or tensor.dtype.name not in _SLICEABLE
        ):
            return None
        rows = dims.floor_divide(shape[0], self._batch)
        is_known = rows * self._batch == shape[0] and dims.symbols_of(rows) <= self._known
        return rows if is_known else None

    def _inputs_for(self, layer: Any, rows: Size) -> dict[int, Size]:
        """Those that must carry it if the result does; none if the layer cannot pass it on."""
        net, fed, result = self._net, inputs_of(layer), layer.get_output(0)
        kind = net.kind_of(layer)
        is_stack = kind == "MATRIX_MULTIPLY" and all(len(x.shape) > 2 for x in fed.values())
        # A product of a fixed batch lacks the barriers that a dynamic one needs.
        if kind in _ON_ALL or (is_stack and result.shape[0] < 0):
            places = [index for index, x in fed.items() if not _serves_all_rows(x, result)]
        elif kind == "CONCATENATION":
            places = list(fed) if layer.axis else []
        else:
            places = [0] if _keeps_rows_apart(layer, kind, fed) else []
        found = {index: own for index in places if (own := self._rows_of(fed[index]))}
        agree = kind == "SHUFFLE" or set(found.values()) == {rows}
        return found if agree and len(found) == len(places) and net.sources(result) else {}


def _serves_all_rows(operand: Any, result: Any) -> bool:
    """Then it serves the spare too. TensorRT fuses more where the shapes of operands agree."""
    return bool(operand.shape[0] == 1 and (result.shape[0] != 1 or min(operand.shape) >= 0))


def _keeps_rows_apart(layer: Any, kind: str, fed: dict[int, Any]) -> bool:
    match kind:
        case "REDUCE" | "SOFTMAX" | "NORMALIZATION":
            return not layer.axes & 1 and all(x.shape[0] == 1 for i, x in fed.items() if i)
        case "QUANTIZE" | "DEQUANTIZE":
            scales = tuple(fed[1].shape)
            return scales in ((), (1,)) or (len(scales) == 1 and layer.axis > 0)
        case "SCALE":
            return bool(layer.channel_axis > 0)
        case "SHUFFLE":
            return bool(layer.first_transpose[0] == layer.second_transpose[0] == 0)
        case "SLICE" if 2 in fed and 3 not in fed:
            is_whole = layer.mode.name == "STRICT_BOUNDS" or (1 not in fed and layer.start[0] == 0)
            return bool(is_whole and layer.stride[0] == 1)
        case "RESIZE":
            return 1 in fed or attribute_of(layer, "shape") is None
        case "MATRIX_MULTIPLY":
            return len(fed[0].shape) == 2 and layer.op0.name == "NONE"
    return kind in _ON_FIRST
