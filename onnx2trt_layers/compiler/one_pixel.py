"""Finds the inputs at which a convolution gives one pixel, for `faults.KERNEL_OF_ONE_PIXEL`."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

from onnx2trt_layers.network import Network, Shape, Size, dims
from onnx2trt_layers.network.dims import Evaluator, Symbol
from onnx2trt_layers.runtime.one_pixel import Limit
from onnx2trt_layers.runtime.profiles import Profile


def one_pixel_limits(net: Network, profiles: Sequence[Profile]) -> list[list[Limit]]:
    """Gives a list for each such case. It comes about when the inputs keep all of its limits."""
    dynamic = [profile.shapes | profile.values for profile in profiles if not profile.is_static]
    if not (dynamic and net.facts.convolved_pixels):
        return []
    places, spans = dict(_places(net)), {}
    for symbol, (name, index) in places.items():
        ranges = [each[name] for each in dynamic]
        low, high = min(x.min[index] for x in ranges), max(x.max[index] for x in ranges)
        spans[symbol] = range(low, high + 1)
    cases = (_limits(sizes, spans) for sizes in set(net.facts.convolved_pixels))
    found = [limits for limits in cases if limits is not None]
    widest = {
        tuple(sorted(Limit(*places[symbol], size) for symbol, size in limits.items()))
        for limits in found
        if not any(other != limits and _lies_in(limits, other) for other in found)
    }
    return list(map(list, sorted(widest)))


def _places(net: Network) -> Iterator[tuple[Symbol, tuple[str, int]]]:
    """Gives for each free size an input, and the axis or the element that holds it."""
    for name, value in net.inputs.items():
        for axis, size in enumerate(value.shape):
            yield from ((s, (name, axis)) for s in dims.symbols_of(size) if s.dim == size)
    for name, symbols in net.facts.size_inputs.items():
        yield from ((symbol, (name, index)) for index, symbol in enumerate(symbols))


def _limits(sizes: Shape, spans: dict[Symbol, range]) -> dict[Symbol, int] | None:
    """Gives how far each free size can grow until one of `sizes` is over 1; None if one is."""
    low = {symbol: span.start for symbol, span in spans.items()}

    def largest(symbol: Symbol, own: list[Size]) -> int:
        def most(number: int) -> int:
            return max(Evaluator(low | {symbol: number})(size) or 0 for size in own)

        return low[symbol] + bisect_right(spans[symbol], 1, key=most) - 1

    if any((Evaluator(low)(size) or 0) > 1 for size in sizes):
        return None
    readers = {s: [size for size in sizes if s in dims.symbols_of(size)] for s in spans}
    return {symbol: largest(symbol, own) for symbol, own in readers.items() if own}


def _lies_in(inner: dict[Symbol, int], outer: dict[Symbol, int]) -> bool:
    return all(symbol in inner and inner[symbol] <= size for symbol, size in outer.items())
