"""Loop: TensorRT's own where shapes stay the same from trip to trip, else unrolled."""

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid, NeedsConstant, Unsupported
from onnx2trt_layers.layers.control.conditional import enforce, same_shape
from onnx2trt_layers.layers.control.loop import MAX_UNROLLED_TRIPS, UNROLL_HINT, Along, Loop
from onnx2trt_layers.layers.movement.slice import stack
from onnx2trt_layers.lowering import Item, Subgraph, converter
from onnx2trt_layers.network import Network, Value, dtypes
from onnx2trt_layers.target import faults

from ._bodies import is_known, keeps_shapes, placeholder, tensors
from ._trip_counts import UNBOUNDED, counted_trips

#: The remedy for `faults.SCALAR_TRIP_COUNTER`. A short vector fails too: its reduction is unrolled,
#: and then reads elements that were already overwritten.
_COUNTER_COPIES = 64


@converter("Loop")
def loop(
    net: Network,
    trip_count: Value | None = None,
    cond: Value | None = None,
    *initial: Item,
    body: Subgraph,
) -> tuple[Item, ...]:
    carried = list(initial)
    if len(body.inputs) != len(carried) + 2 or len(body.outputs) <= len(carried):
        raise Invalid(f"its body does not take and give a condition and {len(carried)} values")
    limit = _limit(net, trip_count)
    going = net.constant(True) if cond is None else _condition(cond)
    if limit.is_all(0) or going.is_all(False):
        first = net.constant(0, dtypes.INT64)
        outputs = body.dry_run(first, net.constant(True), *carried).outputs
        collected = tensors(outputs[len(carried) + 1 :], "a scan output")
        return *carried, *(layers.full(net, (0, *x.shape), 0, x.dtype) for x in collected)
    states = [item for item in carried if isinstance(item, Value)]
    if len(states) < len(carried):
        return _unrolled(body, limit, going, carried)
    trips = counted_trips(net, body, states)
    most = limit if trips is None or trips == UNBOUNDED else layers.minimum(limit, trips)
    length_is_open = trips is None and len(body.outputs) > len(carried) + 1
    if length_is_open or (limit.array is not None and _is_better_unrolled(body, most, states)):
        return _unrolled(body, limit, going, carried)
    if trips is None:
        return _while_loop(body, limit, going, states)
    if most.is_all(UNBOUNDED):
        raise Invalid("it never ends")
    return _for_loop(body, most if going.is_all(True) else layers.select(going, most, 0), states)


def _is_better_unrolled(body: Subgraph, most: Value, states: list[Value]) -> bool:
    is_short = most.array is not None and int(most.array) <= MAX_UNROLLED_TRIPS
    if most.is_all(1) or (is_short and is_known([*states, *body.captured().values()])):
        return True
    inputs = [placeholder(most), most.net.constant(True), *map(placeholder, states)]
    kept = keeps_shapes(body, inputs, states, first_output=1)
    return kept == 0 or (is_short and kept != 1)


def _limit(net: Network, trip_count: Value | None) -> Value:
    if trip_count is None:
        return net.constant(UNBOUNDED, dtypes.INT64)
    if not dtypes.is_integer(trip_count.dtype):
        raise Invalid(f"the trip count must be an integer, not {trip_count.dtype.name}")
    return layers.clip(layers.cast(layers.reshape(trip_count, ()), dtypes.INT64), 0, UNBOUNDED)


def _condition(item: Item) -> Value:
    if not isinstance(item, Value) or item.dtype != dtypes.BOOL:
        raise Invalid(f"the condition must be a bool tensor, not {item}")
    return layers.reshape(item, ())


def _for_loop(body: Subgraph, limit: Value, initial: list[Value]) -> tuple[Value, ...]:
    net = limit.net
    loop = Loop(net)
    loop.run_times(limit)
    states = [loop.carry(value) for value in (net.constant(0, dtypes.INT64), *initial)]
    with loop.body():
        results = tensors(body(states[0], net.constant(True), *states[1:])[1:], "an output")
        for state, new in zip(states, [states[0] + 1, *results], strict=False):
            loop.update(state, new)
    stacked = [
        loop.stack(item, limit.sizes("the length of its scan outputs")[0], Along())
        for item in results[len(initial) :]
    ]
    return *map(loop.last, states[1:]), *stacked


def _while_loop(
    body: Subgraph, limit: Value, going: Value, initial: list[Value]
) -> tuple[Value, ...]:
    net = limit.net
    loop = Loop(net)
    if not net.target.has(faults.TWO_TRIP_LIMITS):  # The count is in the condition anyway.
        loop.run_times(limit)
    zero = [0] * _COUNTER_COPIES if net.target.has(faults.SCALAR_TRIP_COUNTER) else 0
    first = (net.constant(zero, dtypes.INT64), going & (limit > 0), *initial)
    trips, goes_on, *states = (loop.carry(value) for value in first)
    copies = range(trips.rank)
    with loop.body():
        loop.run_while(goes_on)
        cond, *results = body(layers.reduce("MAX", trips, copies), net.constant(True), *states)
        following = trips + 1
        loop.update(trips, following)
        within = layers.cast(_condition(cond) & (following < limit), dtypes.INT32)
        loop.update(goes_on, layers.reduce("MAX", within, copies) > 0)
        for state, new in zip(states, tensors(results, "a carried value"), strict=True):
            loop.update(state, new)
    return tuple(map(loop.last, states))


def _unrolled(body: Subgraph, limit: Value, going: Value, carried: list[Item]) -> tuple[Item, ...]:
    net, rows = limit.net, []
    last = int(limit.constant("the trip count of a loop that carries sequences or may stop early"))
    stacks = len(body.outputs) > len(carried) + 1
    for trip in range(min(last, MAX_UNROLLED_TRIPS)):
        if stacks and going.array is None:
            reason = "the length of its scan outputs depends on when it stops"
            raise NeedsConstant(reason, going.sources)
        cond, *results = body(net.constant(trip, dtypes.INT64), net.constant(True), *carried)
        rows.append(tensors(results[len(carried) :], "a scan output"))
        carried = [_unless_stopped(going, *pair) for pair in zip(results, carried, strict=False)]
        going = going & _condition(cond)
        if going.is_all(False) or trip + 1 == last:
            return *carried, *(stack(column, 0) for column in zip(*rows, strict=True))
    raise Unsupported("a native loop cannot express it, and it has many trips", hint=UNROLL_HINT)


def _unless_stopped(going: Value, new: Item, old: Item) -> Item:
    if going.is_all(True):
        return new
    reason = f"a carried value goes from {old} to {new}, so its shape depends on when it stops"
    if not isinstance(new, Value) or not isinstance(old, Value):
        raise NeedsConstant(reason, going.sources)
    if (agree := same_shape(new.shape, old.shape)) == 0:
        raise NeedsConstant(reason, going.sources)
    enforce(going.net, agree, reason)
    return layers.select(going, layers.reshape(new, old.shape), old)
