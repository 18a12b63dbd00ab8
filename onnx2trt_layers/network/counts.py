"""Sizes that depend on data, within one engine. No shape can hold them, but they have a bound."""

from collections.abc import Iterable

from onnx2trt_layers.errors import Unsupported
from onnx2trt_layers.network import dims
from onnx2trt_layers.network.dims import Atom, Size, Symbol


class Count(Symbol):
    """A number from 0 to `capacity`, which is an ordinary size."""

    __slots__ = ("capacity",)

    def __init__(self, name: str, capacity: Size) -> None:
        super().__init__(name, 0, max(min(dims.bounds(capacity)[1], dims.LARGEST_AXIS), 1))
        self.capacity = capacity


def is_counted(*sizes: Size) -> bool:
    symbols = (s for size in sizes if not isinstance(size, int) for s in dims.symbols_of(size))
    return any(isinstance(symbol, Count) for symbol in symbols)


def capacity(size: Size) -> Size:
    """An ordinary size that `size` never exceeds. It is `size` itself if that is ordinary."""
    return _ends(size)[1]


def capacities(shape: Iterable[Size]) -> list[Size]:
    return list(map(capacity, shape))


def _ends(size: Size) -> tuple[Size, Size]:
    if isinstance(size, int) or not is_counted(size):
        return size, size
    low: Size = 0
    high: Size = 0
    for atoms, factor in size.terms.items():
        ends = [_ends_of_atom(atom) for atom in atoms]
        if len(ends) > 1 and any(atom.low < 0 for atom in atoms):
            raise _unbounded(size)
        least, most = (dims.product([factor, *(end[i] for end in ends)]) for i in (0, 1))
        low, high = (low + least, high + most) if factor > 0 else (low + most, high + least)
    return low, high


def _ends_of_atom(atom: Atom) -> tuple[Size, Size]:
    if isinstance(atom, Count):
        return 0, atom.capacity
    if not is_counted(atom.dim):
        return atom.dim, atom.dim
    if atom.op in ("less", "equal"):
        return 0, 1
    (a, b), (c, d) = map(_ends, atom.args[-2:])
    if atom.op == "floor_divide":
        if isinstance(c, int) and c == d:
            return a // c, b // c
        if atom.low < 0:
            raise _unbounded(atom.dim)
        return 0, b // dims.maximum(c, 1)
    lower = dims.maximum if atom.op == "maximum" else dims.minimum
    upper = dims.minimum if atom.op == "minimum" else dims.maximum
    return lower(a, c), upper(b, d)


def _unbounded(size: Size) -> Unsupported:
    return Unsupported(f"the size {size} depends on data, and no bound is known for it")
