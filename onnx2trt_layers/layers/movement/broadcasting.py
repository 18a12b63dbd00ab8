"""NumPy's broadcasting rules over symbolic shapes, and turning operands into values."""

from collections.abc import Sequence
from itertools import zip_longest

from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.network import Network, Operand, Shape, Size, Value, dims


def broadcast_shape(net: Network, *shapes: Sequence[Size]) -> Shape:
    result: list[Size] = []
    for sizes in zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1):
        merged, *others = sizes
        for size in others:
            if size != merged and 1 not in (size, merged):
                fits = dims.equal(merged, size) + dims.equal(merged, 1) + dims.equal(size, 1)
                listed = " and ".join(str(list(shape)) for shape in shapes)
                net.require(dims.less(0, fits), f"the shapes {listed} do not broadcast")
                if _is_clipped(size, merged) or _is_clipped(merged, size):
                    net.prefer(dims.equal(merged, size), "the positions outgrow their table")
            merged = dims.broadcast(merged, size)
        result.append(merged)
    return tuple(reversed(result))


def _is_clipped(rows: Size, length: Size) -> bool:
    """Whether `rows` is `length` until a table ends. Its last row then broadcasts by accident."""
    symbols = dims.symbols_of(rows)
    if not (symbols > dims.symbols_of(length) and any(map(_is_limit, dims.atoms_of(rows)))):
        return False
    value_of = dims.Evaluator(dict.fromkeys(symbols, 2))
    return value_of(rows) == value_of(length) != 1


def _is_limit(atom: dims.Atom) -> bool:
    return atom.op == "minimum" and any(isinstance(n, int) and n > 1 for n in atom.args)


def require_broadcast(
    net: Network, shape: Sequence[Size], target: Sequence[Size], reason: str
) -> None:
    """Makes sure that `shape` broadcasts to `target`, and not the other way round."""
    net.require(int(len(shape) <= len(target)), reason)
    for size, wanted in zip(reversed(shape), reversed(target), strict=False):
        net.require(dims.maximum(dims.equal(size, wanted), dims.equal(size, 1)), reason)


def same_type(*operands: Operand) -> list[Value]:
    """The operands as values of one type, which plain numbers take from the others."""
    model = next(operand for operand in operands if isinstance(operand, Value))
    values = [
        operand if isinstance(operand, Value) else model.net.constant(operand, model.dtype)
        for operand in operands
    ]
    if any(value.dtype != model.dtype for value in values):
        names = " and ".join(dict.fromkeys(value.dtype.name for value in values))
        raise Invalid(f"the operands must have one type, but are {names}")
    return values
