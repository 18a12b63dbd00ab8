"""A further profile for single tokens, in a model that keeps a key-value cache."""

from collections.abc import Sequence

from onnx2trt_layers.network import Size
from onnx2trt_layers.network.dims import Evaluator, Symbol
from onnx2trt_layers.runtime.profiles import Profile, ShapeRequest
from onnx2trt_layers.shapes.input_axes import Point
from onnx2trt_layers.shapes.ranged_network import RangedNetwork


def for_single_tokens(survey: RangedNetwork, asked: ShapeRequest) -> Profile | None:
    """Gives the profile for one new token, or None if that is no special case."""
    if (tokens := token_axis(survey)) is None:
        return None
    search, (low, opt, high) = survey.ranges[0].search, survey.ends
    if not low[tokens] == 1 < high[tokens]:
        return None
    caches = _axes(survey, "cache")
    totals = {
        total: cache
        for total in _axes(survey, "length", "value")
        for cache in caches
        if _is_sum(survey.ends, total.dim, cache, tokens)
    }

    def with_one_token(end: Point) -> Point | None:
        point = end | {tokens: 1} | {total: end[cache] + 1 for total, cache in totals.items()}
        return search.nearest(point, {symbol: (size, size) for symbol, size in point.items()})

    # The cache may fill the room that the longest prompt took, unless the user has bounded it.
    bounded = survey.axes.bounded_by(asked)
    longest = high | {c: high[c] + high[tokens] - 1 for c in caches if c.dim not in bounded}
    ends = with_one_token(low), with_one_token(opt), with_one_token(longest) or with_one_token(high)
    return survey.axes.profile(list(filter(None, ends))) if all(ends) else None


def token_axis(survey: RangedNetwork) -> Symbol | None:
    """The one that an operator names, or by which a cache grows from an input to an output."""
    sizes = {size for port in survey.signature.outputs for size in port.shape}
    points, caches = [*survey.ends, *survey.probes], _axes(survey, "cache")
    found = [
        length
        for length in _axes(survey, "length")
        if length.dim in survey.net.facts.new_tokens
        or any(_is_sum(points, size, cache, length) for size in sizes for cache in caches)
    ]
    return found[0] if len(found) == 1 else None


def _axes(survey: RangedNetwork, *roles: str) -> list[Symbol]:
    return [axis.symbol for axis in survey.ranges[0].search.axes if axis.role in roles]


def _is_sum(points: Sequence[Point], size: Size, a: Symbol, b: Symbol) -> bool:
    return size != b.dim and all(Evaluator(p)(size) == p[a] + p[b] for p in points)
