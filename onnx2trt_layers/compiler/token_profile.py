"""A further profile for single tokens, in a model that keeps a key-value cache."""

from collections.abc import Sequence
from contextlib import suppress

from onnx2trt_layers.compiler.input_axes import Point
from onnx2trt_layers.compiler.lowered import Lowered, lower
from onnx2trt_layers.compiler.stages.staged import Staged
from onnx2trt_layers.errors import ConversionError, UsageError
from onnx2trt_layers.network import Size
from onnx2trt_layers.network.dims import Evaluator, Symbol
from onnx2trt_layers.runtime.profiles import ShapeRequest

NOTE = (
    "Profile 0 takes prompts, and profile 1 runs single tokens faster. --no-static-profile leaves "
    "that out."
)


def for_single_tokens(lowered: Lowered, asked: ShapeRequest) -> Lowered | None:
    """The model for one new token. None if that is no special case."""
    if isinstance(lowered, Staged) or (tokens := token_axis(lowered)) is None:
        return None
    search, (low, opt, high) = lowered.ranges[0].search, lowered.ends
    if not low[tokens] == 1 < high[tokens]:
        return None
    caches = _axes(lowered, "cache")
    totals = {
        total: cache
        for total in _axes(lowered, "length", "value")
        for cache in caches
        if _is_sum(lowered.ends, total.dim, cache, tokens)
    }

    def with_one_token(end: Point) -> Point | None:
        point = end | {tokens: 1} | {total: end[cache] + 1 for total, cache in totals.items()}
        return search.nearest(point, {symbol: (size, size) for symbol, size in point.items()})

    # The cache may fill the room that the longest prompt took, unless the user has bounded it.
    bounded = lowered.axes.bounded_by(asked)
    longest = high | {c: high[c] + high[tokens] - 1 for c in caches if c.dim not in bounded}
    ends = with_one_token(low), with_one_token(opt), with_one_token(longest) or with_one_token(high)
    if all(ends):
        request = ShapeRequest.matching(lowered.axes.profile(list(filter(None, ends))))
        with suppress(ConversionError, UsageError):
            return lower(lowered.net.target, lowered.model, request, (), lowered.net.settings)
    return None


def token_axis(lowered: Lowered) -> Symbol | None:
    """The one that an operator names, or by which a cache grows from an input to an output."""
    sizes = {size for port in lowered.signature.outputs for size in port.shape}
    points, caches = [*lowered.ends, *lowered.probes], _axes(lowered, "cache")
    found = [
        length
        for length in _axes(lowered, "length")
        if length.dim in lowered.net.facts.new_tokens
        or any(_is_sum(points, size, cache, length) for size in sizes for cache in caches)
    ]
    return found[0] if len(found) == 1 else None


def _axes(lowered: Lowered, *roles: str) -> list[Symbol]:
    return [axis.symbol for axis in lowered.ranges[0].search.axes if axis.role in roles]


def _is_sum(points: Sequence[Point], size: Size, a: Symbol, b: Symbol) -> bool:
    return size != b.dim and all(Evaluator(p)(size) == p[a] + p[b] for p in points)
