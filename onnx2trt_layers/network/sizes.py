"""Moves sizes between their two forms: `Dim`s in Python and shape tensors in the network."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from onnx2trt_layers.network import dims
from onnx2trt_layers.network.definition import Definition
from onnx2trt_layers.network.dims import Atom, Dim, Shape, Size, Symbol
from onnx2trt_layers.target import faults

MAX_SHAPE_TENSOR_ELEMENTS = 64
_ELEMENTWISE = {"floor_divide": "FLOOR_DIV", "minimum": "MIN", "maximum": "MAX"}


class ShapeTensors:
    def __init__(self, net: Definition) -> None:
        self._net = net
        #: The model inputs whose elements have been read as sizes.
        self.inputs_read: set[str] = set()
        self._axes: dict[Dim, tuple[Any, int]] = {}
        self._elements: dict[Dim, tuple[Any, int]] = {}
        self._symbols: dict[str, list[Symbol]] = {}
        self._shape_tensors: dict[str, Any] = {}
        self._vectors: dict[Shape, Any] = {}

    def remember_axis(self, size: Dim, tensor: Any, axis: int) -> None:
        """Notes a tensor to read `size` from: TensorRT reasons best about sizes it derived."""
        self._axes.setdefault(size, (tensor, axis))

    def sources(self, size: Size) -> frozenset[str]:
        """The model inputs whose elements decide `size`."""
        found = (self._elements.get(symbol.dim) for symbol in dims.symbols_of(size))
        return frozenset().union(*(self._net.sources(entry[0]) for entry in found if entry))

    def element_behind(self, symbol: Symbol) -> tuple[str, int] | None:
        """The name of the vector that holds it, and its place there."""
        entry = self._elements.get(symbol.dim)
        return None if entry is None else (entry[0].name, entry[1])

    def elements(self, tensor: Any, count: int, name: str) -> list[Symbol]:
        """Symbols for the `count` elements of an integer tensor."""
        if tensor.name not in self._symbols:
            symbols = [Symbol(f"{name}[{i}]", *dims.INT64_RANGE) for i in range(count)]
            self._symbols[tensor.name] = symbols
            self.define(symbols, tensor)
        return self._symbols[tensor.name]

    def define(self, symbols: Sequence[Symbol], tensor: Any) -> None:
        """Says that the symbols are the elements of an integer tensor."""
        flat, shape = self._int64(tensor), (len(symbols),)
        if len(tensor.shape) != 1:
            flat = self._net.output_of(self._net.layer("shuffle", flat, reshape_dims=shape))
        self._elements.update({symbol.dim: (flat, i) for i, symbol in enumerate(symbols)})

    def vector(self, sizes: Sequence[Size]) -> Any:
        """A 1-D int64 shape tensor."""
        key = tuple(sizes)
        if key not in self._vectors:
            self._vectors[key] = self._make_vector(key)
        return self._vectors[key]

    def _make_vector(self, sizes: Shape) -> Any:
        net = self._net
        if not any(isinstance(size, Dim) for size in sizes):
            return net.constant_tensor(np.array(sizes, np.int64))
        if len(sizes) > 1:
            parts = [self.vector([size]) for size in sizes]
            return net.output_of(net.layer("concatenation", parts, axis=0))
        (size,) = sizes
        assert isinstance(size, Dim)
        if size in self._elements:
            return self._pick(*self._elements[size])
        if size in self._axes:
            tensor, axis = self._axes[size]
            if tensor.name not in self._shape_tensors:
                self._shape_tensors[tensor.name] = net.output_of(net.layer("shape", tensor))
            return self._pick(self._shape_tensors[tensor.name], axis)
        if (single := dims.split_offset(size)) and single[1] == 0:
            return self._operation(single[0])
        terms = [
            self._fold("PROD", [self.vector([factor]) for factor in _factors(atoms, coefficient)])
            for atoms, coefficient in size.terms.items()
        ]
        return self._fold("SUM", terms)

    def _operation(self, atom: Atom) -> Any:
        args = [self.vector([arg]) for arg in atom.args]
        if atom.op in _ELEMENTWISE:
            return self._fold(_ELEMENTWISE[atom.op], args)
        if atom.op in ("less", "equal"):
            return self._int64(self._fold(atom.op.upper(), args))
        if atom.op == "select":
            return self._choose(*atom.args)
        if all(dims.bounds(arg)[0] > 0 for arg in atom.args):
            return self._fold("MAX", args)
        a, b = atom.args
        return self._choose(dims.equal(a, 1), b, a)

    def _choose(self, condition: Size, a: Size, b: Size) -> Any:
        net = self._net
        if not net.target.has(faults.SELECT_IN_SHAPE):
            truth = self._fold("GREATER", [self.vector([condition]), self.vector([0])])
            return net.output_of(net.layer("select", truth, self.vector([a]), self.vector([b])))
        parts = [
            self._fold("PROD", [self.vector([factor]), self.vector([size])])
            for factor, size in ((condition, a), (1 - condition, b))
        ]
        # The builder's upper limit for a maximum is tighter than for a sum.
        return self._fold("MAX" if min(dims.bounds(a)[0], dims.bounds(b)[0]) >= 0 else "SUM", parts)

    def _fold(self, op: str, tensors: list[Any]) -> Any:
        net = self._net
        operation = getattr(net.trt.ElementWiseOperation, op)
        return reduce(
            lambda a, b: net.output_of(net.layer("elementwise", a, b, operation)), tensors
        )

    def _pick(self, vector: Any, index: int) -> Any:
        if tuple(vector.shape) == (1,):
            return vector
        return self._net.output_of(self._net.layer("gather", vector, self.vector([index]), 0))

    def _int64(self, tensor: Any) -> Any:
        net = self._net
        if tensor.dtype == net.trt.int64:
            return tensor
        return net.output_of(net.layer("cast", tensor, net.trt.int64))


def _factors(atoms: tuple[Atom, ...], coefficient: int) -> list[Size]:
    factors: list[Size] = [atom.dim for atom in atoms]
    return factors if coefficient == 1 and atoms else [*factors, coefficient]
