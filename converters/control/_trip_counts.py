"""Finds out whether a Loop's condition only counts, which makes its length a size."""

from onnx2trt_layers.lowering import Item, Subgraph
from onnx2trt_layers.lowering.refusals import Refused
from onnx2trt_layers.network import Network, Size, Value, dims, dtypes
from onnx2trt_layers.network.dims import Symbol

from ._bodies import placeholder

UNBOUNDED = dims.LARGEST_AXIS


def counted_trips(net: Network, body: Subgraph, carried: list[Value]) -> Size | None:
    """The trips of a loop that starts, until its body stops it; None if that depends on data.

    It holds only if the carried values keep their shapes.
    """
    trip = Symbol("trip")
    inputs = [placeholder(item) for item in carried]
    counters = {
        index: (item, start, Symbol("counter").dim)
        for index, item in enumerate(carried)
        if (start := _number(item)) is not None
    }

    def dry_run(numbers: dict[int, Size]) -> list[Item]:
        staged = list(inputs)
        for index, number in numbers.items():
            like = counters[index][0]
            staged[index] = net.constant([number] if like.rank else number, like.dtype)
        return body.dry_run(net.constant(trip.dim), net.constant(True), *staged).outputs

    try:
        cond, *outputs = dry_run({index: symbol for index, (_, _, symbol) in counters.items()})
        steady = {}
        for index, (_, start, symbol) in counters.items():
            new = _number(outputs[index])
            if new is not None and isinstance(step := new - symbol, int):
                steady[index] = start + step * trip.dim
        if counters and _number(cond) != 1:
            cond = dry_run(steady)[0]
    except Refused:
        return None
    goes_on = _number(cond)
    repeats = None if goes_on is None else _repeats(goes_on, trip)
    outer = _outer_symbols([*carried, *body.captured().values()])
    if repeats is None or not dims.symbols_of(repeats) <= outer:
        return None
    return UNBOUNDED if repeats == UNBOUNDED else repeats + 1


def _number(item: Item) -> Size | None:
    """The one element of a whole or boolean value that needs no tensor."""
    if not isinstance(item, Value) or item.known is None or item.shape not in ((), (1,)):
        return None
    return item.sizes()[0] if item.dtype in (dtypes.INT32, dtypes.INT64, dtypes.BOOL) else None


def _repeats(condition: Size, trip: Symbol) -> Size | None:
    """The first trip, counting from 0, at which `condition` is 0."""
    if trip not in dims.symbols_of(condition):
        return dims.select(condition, UNBOUNDED, 0)
    for negated, positive in ((False, condition), (True, 1 - condition)):
        atom, offset = dims.split_offset(positive) or (trip, 1)
        if offset or atom.op not in ("less", "minimum"):
            continue
        a, b = atom.args
        if atom.op == "less":
            return _until_spent(a - b + 1 if negated else b - a, trip)
        first, second = _repeats(a, trip), _repeats(b, trip)
        if not negated and first is not None and second is not None:
            return dims.minimum(first, second)
    return None


def _until_spent(margin: Size, trip: Symbol) -> Size | None:
    """The first trip at which `margin`, if it falls steadily, is no longer positive."""
    step = 0 if isinstance(margin, int) else -margin.terms.get((trip,), 0)
    start = margin + step * trip.dim
    if step <= 0 or trip in dims.symbols_of(start):
        return None
    return dims.ceil_divide(dims.maximum(start, 0), step)


def _outer_symbols(items: list[Item]) -> set[Symbol]:
    found: set[Symbol] = set()
    for item in items:
        if isinstance(item, list):
            found |= _outer_symbols(item)
        elif item is not None:
            elements = [] if item.known is None or item.array is not None else item.sizes()
            found = found.union(*map(dims.symbols_of, (*item.shape, *elements)))
    return found
