"""Chooses shape ranges that the model accepts, from the requirements its conversion recorded."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace

from onnx2trt_layers.errors import ConversionError, UsageError
from onnx2trt_layers.network import Dim, Network, Size, dims
from onnx2trt_layers.network.dims import Evaluator, Symbol
from onnx2trt_layers.network.facts import Facts
from onnx2trt_layers.runtime.profiles import spell
from onnx2trt_layers.shapes.input_axes import Axis, InputAxes, Point, evaluate
from onnx2trt_layers.shapes.moves import Limits, moves
from onnx2trt_layers.shapes.roles import DEFAULT_RANGES

#: A default range is cut until no dynamic tensor has more elements than this.
LARGEST_DEFAULT_TENSOR = 2**28
#: What a model is certainly for may take this much: a batch of two, or the size in its files.
LARGEST_NEEDED_TENSOR = 2**30
#: The check includes the largest shapes when all tensors together stay under this.
CHEAP_TO_CHECK = 2**26
#: A model whose sizes depend on data is checked at shapes that keep them all under about this.
SLOW_TO_CHECK = 2**28

_LENGTH_SPAN, _ROUNDING_BITS = 256, 5
#: For an input that chooses a branch: above the codes that models know, as sampling rates.
_OTHER_CODE = 2**18
_AUDIO_TO_CHECK, _SIDE_TO_CHECK = 8000, DEFAULT_RANGES["image"][1]
_ENDS = ("min", "opt", "max")


@dataclass(frozen=True)
class Ranges:
    #: The min, opt and max.
    ends: Sequence[Point]
    #: Where to check accuracy.
    probes: list[Point]
    #: For finding further points that the model accepts.
    search: RangeSearch
    #: The max if memory were no object.
    wanted: Point


class RangeSearch:
    def __init__(self, inputs: InputAxes, net: Network, accepts: Callable[[Point], bool]) -> None:
        """`accepts` is a slow second opinion, for when the requirements do not say everything."""
        facts, self._opt_is_given = net.facts, net.settings.static_profile
        self._inputs, self._facts, self._accepts = inputs, facts, accepts
        self.axes = _with_tied_batches(inputs.axes, facts)
        self._longest: Point = {}
        self._wanted: Point = {}
        free = {axis.symbol for axis in self.axes}
        symbols = {condition: dims.symbols_of(condition) for condition in facts.requirements}
        for condition, requirement in facts.requirements.items():
            if requirement.soft and self._user_breaks(condition):
                del symbols[condition]
        self._conditions = {condition: used for condition, used in symbols.items() if used <= free}
        self.is_complete = not facts.incomplete and len(self._conditions) == len(symbols)
        volumes = [(dims.product(shape), count) for shape, count in Counter(facts.shapes).items()]
        self.fixed_cost = sum(
            volume * count for volume, count in volumes if isinstance(volume, int)
        )
        #: The size of each dynamic shape, with the number of tensors that have that shape.
        self._volumes = [(volume, count) for volume, count in volumes if isinstance(volume, Dim)]

    def _user_breaks(self, condition: Dim) -> bool:
        given = {a.symbol: [n for n in (*a.wishes, *a.seen) if n is not None] for a in self.axes}
        ends = [{s: pick(sizes) for s, sizes in given.items() if sizes} for pick in (min, max)]
        for column in itertools.zip_longest(*((*a.wishes, *a.seen) for a in self.axes)):
            ends.append({s: n for s, n in zip(given, column, strict=True) if n is not None})
        return any(Evaluator(end)(condition) == 0 for end in ends)

    def choose(self) -> Ranges:
        try:
            return self._choose()
        except UsageError:  # Wishes for some axes may leave no room for what is only preferred.
            requirements = self._facts.requirements
            hard = {c: used for c, used in self._conditions.items() if not requirements[c].soft}
            if len(hard) == len(self._conditions):
                raise
            self._conditions = hard
            return self._choose()

    def _choose(self) -> Ranges:
        opt = self._rounded(self._settle(1, {axis.symbol: _opt_limits(axis) for axis in self.axes}))
        low = self._settle(0, {a.symbol: _min_limits(a, opt[a.symbol]) for a in self.axes}, opt)
        # A model that needs hundreds of steps for one frame, as for raw audio, is fed many more.
        self._longest = {
            a.symbol: low[a.symbol] * _LENGTH_SPAN
            for a in self.axes
            if a.role in ("length", "encoded", "audio") and a.wishes[0] is None
        }
        high = self._settle(2, {a.symbol: _max_limits(a, opt[a.symbol]) for a in self.axes}, opt)
        usual = self._affordable(low, opt)
        # A pair of such large samples is slow on a CPU, and an engine's batches need no reference.
        probes = [usual, low, self._uneven(low, usual, high)]
        high = self._with_pairs(high)
        if self.cost(high) <= CHEAP_TO_CHECK:
            probes.append(high)
        probes = [point for i, point in enumerate(probes) if point not in probes[:i]]
        return Ranges((low, opt, high), probes, self, self._wanted)

    def _rounded(self, opt: Point) -> Point:
        """Strides give neighbouring sizes one result, as for Whisper's 2,999 and 3,000 frames.

        The search stops at the nearest of them, and the model is for the roundest.
        """
        for axis in self.axes:
            size, highest = opt[axis.symbol], _opt_limits(axis)[1]
            if size > _default(axis, 1) > 1:
                rounder = (-(-size // 2**bits) * 2**bits for bits in range(_ROUNDING_BITS, 0, -1))
                near = (n for n in rounder if size < n <= min(highest, size * 9 // 8))
                opt = next(filter(self.takes, (opt | {axis.symbol: n} for n in near)), opt)
        return opt

    def _with_pairs(self, high: Point) -> Point:
        """Memory must not fix a batch at 1: a diffusion model's guidance, for one, needs 2."""
        batches = (a.symbol for a in self.axes if a.role == "batch" and a.wishes[2] is None)
        pairs = high | {s: 2 for s in batches if high[s] == 1 < self._wanted[s]}
        fits = pairs != high and self.peak(pairs) <= LARGEST_NEEDED_TENSOR and self.takes(pairs)
        return pairs if fits else high

    def _affordable(self, low: Point, opt: Point) -> Point:
        """Gives the sizes to check in place of an opt that we chose, and that is slow to run."""
        target = dict(opt)
        for axis in self.axes if not self._opt_is_given and self.cost(opt) > CHEAP_TO_CHECK else ():
            if axis.hint.typical or axis.role == "audio":
                target[axis.symbol] = _AUDIO_TO_CHECK if axis.role == "audio" else _SIDE_TO_CHECK
        if any(axis.role == "data" for axis in self.axes):  # Speech models stretch their inputs.
            factor = min(SLOW_TO_CHECK / max(self.cost(opt), 1), 1)
            target = self._scaled(target, factor, batch=False)
        elif target == opt:
            return opt
        limits = {symbol: (low[symbol], opt[symbol]) for symbol in opt}
        point = self.nearest(_clamp(target, limits), limits)
        return point if point is not None and self.takes(point) else opt

    def cost(self, point: Point) -> int:
        """The elements of all dynamic tensors together."""
        return sum(size * count for size, count in self._sizes(point))

    def peak(self, point: Point) -> int:
        """The elements of the largest dynamic tensor."""
        return max((size for size, _ in self._sizes(point)), default=0)

    def takes(self, point: Point) -> bool:
        return next(self._violated(point), None) is None and (
            self.is_complete or self._accepts(point)
        )

    def obstacle(self, point: Point) -> str | None:
        """Gives the first node that is known to reject these sizes."""
        return next((self._facts.requirements[c].node for c in self._violated(point)), None)

    def max_as_lengths(self, free: Sequence[Axis], opt: Point, high: Point) -> Point:
        """The maximum of the `free` axes, if an encoder's steps were a length like any other."""
        other = copy(self)
        other.axes = [replace(a, role="length") if a.role == "encoded" else a for a in self.axes]
        limits = {symbol: (size, size) for symbol, size in high.items()}
        limits |= {a.symbol: (max([opt[a.symbol], *a.seen]), dims.LARGEST_AXIS) for a in free}
        return other._settle(2, limits, high)

    def _sizes(self, point: Point) -> list[tuple[int, int]]:
        value_of = Evaluator(point)
        return [(value_of(volume) or 0, count) for volume, count in self._volumes]

    def _settle(self, end: int, limits: Limits, fallback: Point | None = None) -> Point:
        """The accepted point nearest to the default for this end."""
        target = _clamp({axis.symbol: _default(axis, end) for axis in self.axes}, limits)
        if end == 2:
            target = _clamp({s: max(n, self._longest.get(s, n)) for s, n in target.items()}, limits)
        if end > 0:
            self._wanted = self._balanced(target, limits)
            target = self._within_budget(self._wanted, limits)
        chosen_by_user = all(low == high for low, high in limits.values())
        tried: list[Point] = []
        for attempt in self._attempts(target, end, fallback):
            attempt = _clamp(attempt, limits)
            point = None if attempt in tried else self.nearest(attempt, limits)
            if point is not None and point not in tried:
                if self.is_complete or chosen_by_user or point == fallback or self._accepts(point):
                    return point
                tried.append(point)
            tried.append(attempt)
        raise self._failure(end, target)

    def _attempts(self, target: Point, end: int, fallback: Point | None) -> Iterator[Point]:
        growing = [2.0**n for n in range(1, 10)]
        factors = growing if end == 0 else [1 / f for f in growing] + growing[:2] * (end == 1)
        other_branches = {a.symbol: _OTHER_CODE for a in self.axes if a.is_switch and end == 2}
        for factor in [1, *factors]:
            yield (scaled := self._scaled(target, factor, batch=False))
            yield scaled | other_branches
        if fallback is not None:
            yield fallback

    def _scaled(self, point: Point, factor: float, *, batch: bool) -> Point:
        scaled = {
            axis.symbol: max(int(point[axis.symbol] * factor), 1)
            for axis in self.axes
            if (axis.role == "batch") == batch and point[axis.symbol] > 0 and not axis.is_switch
        }
        return point | scaled

    def _balanced(self, target: Point, limits: Limits) -> Point:
        """As `nearest`. Of lengths in a fixed ratio, the longer grows and the shorter stays."""
        point = self.nearest(target, limits) or target
        for symbol in (axis.symbol for axis in self.axes if axis.role in ("length", "rows")):
            if point[symbol] * 4 < target[symbol]:
                held = {**limits, symbol: (target[symbol], target[symbol])}
                point = self.nearest(point | {symbol: target[symbol]}, held) or point
        return point

    def _within_budget(self, target: Point, limits: Limits) -> Point:
        """Halves the batch, and the axes of the tensors that are too large."""
        hinted = {a.symbol: a.hint.typical for a in self.axes if a.hint.typical}
        for batch in (True, True, *[False, True] * 8):
            value_of, peak = Evaluator(target), self.peak(target)
            large = (v for v, _ in self._volumes if (value_of(v) or 0) > LARGEST_DEFAULT_TENSOR)
            if not (culprits := self._tied_to(set().union(*map(dims.symbols_of, large)))):
                break
            halved = self._scaled(target, 0.5, batch=batch)
            for symbol, size in hinted.items() if peak <= LARGEST_NEEDED_TENSOR else ():
                halved[symbol] = max(halved[symbol], min(size, target[symbol]))
            target = _clamp(halved if batch else target | {s: halved[s] for s in culprits}, limits)
        return target

    def _tied_to(self, symbols: set[Symbol]) -> set[Symbol]:
        """Gives them with the axes that conditions link them to, other than through a batch."""
        batches = {axis.symbol for axis in self.axes if axis.role == "batch"}
        links = {frozenset(used - batches) for used in self._conditions.values()}
        while more := set().union(*(link for link in links if link & symbols)) - symbols:
            symbols = symbols | more
        return symbols & {axis.symbol for axis in self.axes}

    def _uneven(self, low: Point, opt: Point, high: Point) -> Point:
        """A point whose axes all differ, which shows up any two that were confused."""
        limits = {symbol: (low[symbol], high[symbol]) for symbol in opt}
        target = {
            axis.symbol: 2
            if axis.role == "batch"
            else max(
                opt[axis.symbol] * (6 - index % 4) // 14 + 1,
                2 if axis.role == "value" else 3 + index,
            )
            for index, axis in enumerate(self.axes)
        }
        point = self.nearest(_clamp(target, limits), limits)
        return point if point is not None and self.takes(point) else opt

    def _violated(self, point: Point) -> Iterator[Dim]:
        value_of = Evaluator(point)
        return (condition for condition in self._conditions if not value_of(condition))

    def nearest(self, target: Point, limits: Limits) -> Point | None:
        """Moves axes as little as it can until every requirement holds."""
        point = dict(target)
        order = {condition: index for index, condition in enumerate(self._conditions)}
        while (broken := next(self._violated(point), None)) is not None:
            for moved in moves(point, broken, self._conditions[broken], limits):
                if Evaluator(moved)(broken):
                    later = next(self._violated(moved), None)
                    if later is None or order[later] > order[broken]:
                        point = moved
                        break
            else:
                return None
        return point

    def _failure(self, end: int, target: Point) -> Exception:
        sizes = evaluate({**self._inputs.shapes, **self._inputs.values}, target)
        shown = ",".join(f"{name}:{spell(shape)}" for name, shape in sizes.items())
        broken = next(self._violated(target), None)
        cause = ""
        if broken is not None:
            requirement = self._facts.requirements[broken]
            cause = f": at node '{requirement.node}', {requirement.reason}"
        if any(axis.wishes != (None,) * 3 or axis.seen for axis in self.axes):
            return UsageError(f"The model does not accept the {_ENDS[end]} shapes {shown}{cause}.")
        return ConversionError(
            f"Found no shapes that the model accepts (tried {shown} first){cause}. "
            "If you know some, give them with --shapes or --inputs; else export the model again."
        )


def _with_tied_batches(axes: list[Axis], facts: Facts) -> list[Axis]:
    """An axis that the model matches with a batch axis is one too, wherever it lies."""
    pairs = [pair for condition in facts.requirements for pair in _compared(condition)]
    batches: set[Size] = {axis.symbol.dim for axis in axes if axis.role == "batch"}
    for _ in axes:
        batches = batches.union(*(pair for pair in pairs if pair & batches))
    return [replace(axis, role="batch") if axis.symbol.dim in batches else axis for axis in axes]


def _compared(condition: Size) -> Iterator[set[Size]]:
    """The pairs of dynamic sizes that a condition tests for equality."""
    for atom in itertools.chain(*condition.terms) if isinstance(condition, Dim) else ():
        if atom.op == "equal" and all(isinstance(size, Dim) for size in atom.args):
            yield set(atom.args)
        elif atom.op in ("less", "minimum"):
            for argument in atom.args:
                yield from _compared(argument)


def _clamp(point: Point, limits: Limits) -> Point:
    return {symbol: min(max(point[symbol], low), high) for symbol, (low, high) in limits.items()}


def _default(axis: Axis, end: int) -> int:
    if axis.is_switch:
        return max((*axis.expected, 1)) if end else 0
    if axis.seen and (end == 1 or axis.role == "value"):
        return axis.seen[0]
    if axis.expected and axis.expected[0] > DEFAULT_RANGES["value"][2]:  # A code, not a size.
        return axis.expected[-1 if end else 0]
    return (axis.hint.least, axis.hint.typical, None)[end] or DEFAULT_RANGES[axis.role][end]


def _opt_limits(axis: Axis) -> tuple[int, int]:
    low, opt, high = axis.wishes
    if opt is None and axis.seen:
        opt = axis.seen[0]
    if opt is not None:
        return opt, opt
    high = dims.LARGEST_AXIS if high is None else high
    return min(_floor(axis), high) if low is None else low, high


def _min_limits(axis: Axis, opt: int) -> tuple[int, int]:
    if (wish := axis.wishes[0]) is not None:
        return wish, wish
    high = min([opt, *axis.seen])
    return min(_floor(axis), high), high


def _max_limits(axis: Axis, opt: int) -> tuple[int, int]:
    if (wish := axis.wishes[2]) is not None:
        return wish, wish
    return max([opt, *axis.seen]), dims.LARGEST_AXIS


def _floor(axis: Axis) -> int:
    return 0 if axis.role == "value" else max(axis.symbol.low, int(axis.role != "cache"))
