"""Adds the spare sample to the finished network, so it holds whichever builders made the layers."""

from functools import cache, reduce
from typing import Any

from onnx2trt_layers.layers.spare_sample.carriers import Carriers
from onnx2trt_layers.network import Dim, Network, Shape, Size, dims
from onnx2trt_layers.network.definition import attribute_of, inputs_of
from onnx2trt_layers.network.sizes import ShapeTensors

#: The input that holds the shape of the result.
_SHAPE_INPUT = {"SLICE": 2, "RESIZE": 1, "SHUFFLE": 1}


def with_spare_sample(net: Network, outputs: list[Any]) -> list[Any]:
    """Gives the tensors that take the place of the network's `outputs`."""
    shapes = net.facts.tensor_shapes
    pending = [name for name in net.facts.convolved_images if _may_be_one_pixel(shapes[name])]
    while pending:
        batch = shapes[pending[0]][0]
        convolved = {name: shapes[name][2:] for name in pending if shapes[name][0] == batch}
        with net.labelled(net.producers[pending[0]].metadata):
            outputs = _Rewiring(net, batch, convolved).apply(outputs)
        pending = [name for name in pending if name not in convolved]
    return outputs


def _may_be_one_pixel(shape: Shape) -> bool:
    batch, _, *sides = shape
    is_dynamic = any(isinstance(size, Dim) for size in sides)
    return is_dynamic and all(dims.equal(size, 1) != 0 for size in (batch, *sides))


def _early_sizes(net: Network, batch: Size) -> tuple[ShapeTensors, set[dims.Symbol]]:
    """Reads only the inputs and the batch, as the shapes of later tensors depend on the result."""
    shapes = (batch, *(size for value in net.inputs.values() for size in value.shape))
    sizes, known = ShapeTensors(net), {s for size in shapes for s in dims.symbols_of(size)}
    known.update(*net.facts.size_inputs.values())
    for symbol in sorted(known, key=lambda symbol: symbol.serial):
        sizes.define([symbol], net.sizes.vector([symbol.dim]))
    return sizes, known


class _Rewiring:
    def __init__(self, net: Network, batch: Size, convolved: dict[str, Shape]) -> None:
        """`convolved` has the sides of the tensors that convolutions of this `batch` give."""
        self._net, self._batch = net, batch
        self._layers = net.added_layers()
        self._sizes, known = _early_sizes(net, batch)
        self._carriers = Carriers(net, batch, known).around(convolved)
        conditions = (
            dims.product(dims.equal(size, 1) for size in sides if dims.symbols_of(size) <= known)
            for sides in convolved.values()
        )
        is_tiny = reduce(dims.maximum, dict.fromkeys(conditions))
        # TensorRT's upper limit for a maximum is that of the batch. For a sum it would be higher.
        self._samples = dims.maximum(batch, 2 * dims.minimum(batch, is_tiny))

    def apply(self, outputs: list[Any]) -> list[Any]:
        net, add, drop = self._net, cache(self._add_to), cache(self._drop_from)
        for layer in self._layers:
            carrier = self._carriers.get(layer.get_output(0).name)
            carried = carrier.inputs if carrier else {}
            with net.labelled(layer.metadata):
                for index, x in inputs_of(layer).items():
                    if index in carried and x.name not in self._carriers:
                        layer.set_input(index, add(x, carried[index]))
                    elif index not in carried and x.name in self._carriers:
                        layer.set_input(index, drop(x))
                if carrier:
                    self._make_room(layer, self._samples * carrier.rows)
        shapes = net.facts.tensor_shapes
        for name in self._carriers.keys() & shapes.keys():  # Another batch may follow.
            shapes[name] = (self._samples * self._carriers[name].rows, *shapes[name][1:])
        replaced = [drop(x) if x.name in self._carriers else x for x in outputs]
        for old, new in zip(outputs, replaced, strict=True):  # All, so that they keep their order.
            net.definition.unmark_output(old)
            net.definition.mark_output(new)
        return replaced

    def _make_room(self, layer: Any, first: Size) -> None:
        """In a layer that is told the shape of its result."""
        kind, fed = self._net.kind_of(layer), inputs_of(layer)
        if (index := _SHAPE_INPUT.get(kind, -1)) in fed:
            layer.set_input(index, self._with_first(fed[index], first))
        elif kind == "SHUFFLE" and (sizes := attribute_of(layer, "reshape_dims")) and sizes[0] > 0:
            layer.set_input(1, self._sizes.vector([first, *tuple(sizes)[1:]]))

    def _add_to(self, x: Any, rows: Size) -> Any:
        if rows != 1:
            return self._sliced(x, self._samples * rows, mode=self._net.trt.SampleMode.WRAP)
        steps = [dims.less(1, self._batch), *[1] * (len(x.shape) - 1)]
        return self._sliced(x, self._samples, {3: self._sizes.vector(steps)})

    def _drop_from(self, x: Any) -> Any:
        with self._net.labelled(self._net.producers[x.name].metadata):
            return self._sliced(x, self._batch * self._carriers[x.name].rows)

    def _sliced(self, x: Any, first: Size, inputs: Any = (), **settings: Any) -> Any:
        inputs = {2: self._with_first(self._layer("shape", x), first), **dict(inputs)}
        zeros, ones = [0] * len(x.shape), [1] * len(x.shape)
        return self._layer("slice", x, zeros, ones, ones, inputs=inputs, **settings)

    def _with_first(self, shape: Any, first: Size) -> Any:
        rest = self._layer("slice", shape, [1], [shape.shape[0] - 1], [1])
        return self._layer("concatenation", [self._sizes.vector([first]), rest], axis=0)

    def _layer(self, kind: str, *args: Any, **settings: Any) -> Any:
        return self._net.output_of(self._net.layer(kind, *args, **settings))
