"""The inputs that a check runs on, each with the reference's outputs."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import islice, product

import numpy as np

from onnx2trt_layers.accuracy.distances import blank, magnitudes
from onnx2trt_layers.accuracy.inputs import shapes
from onnx2trt_layers.accuracy.inputs.caches import own_caches
from onnx2trt_layers.accuracy.inputs.extremes import extreme_inputs
from onnx2trt_layers.accuracy.inputs.seeded import changes_inputs, draw_inputs
from onnx2trt_layers.accuracy.reference.evaluation import ReferenceFailure
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.accuracy.reference.undefined_values import UndefinedValues
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.network import Array, Size, dtypes
from onnx2trt_layers.network.dims import Symbol
from onnx2trt_layers.runtime.bundle_steps import OutOfBounds
from onnx2trt_layers.shapes.input_axes import Point

Arrays = Mapping[str, Array]

#: The styles to try in turn: for a model that rejects its inputs or gives NaN; for one that gives
#: nothing; for one whose integers overflow; and for one that is chaotic.
_VALID, _WAKING = ("signed", "positive", "ones", "zeros"), ("picture", "large")
_GENTLER, _CALMER = ("small", "positive"), ("calm", "picture", "calmer")
#: A small model with a blank output is tried in these styles, each with so many seeds.
_SPEAKING, _MORE_SEEDS = ("signed", "positive", "whole", "large"), 12
#: An output whose largest element is smaller has hardly spoken.
_FAINT = 0.1
#: In elements of all tensors together: a run that is not worth saving, and all extreme runs.
_CHEAP, _FOR_EXTREMES = 2**25, 2**26
#: What only extreme inputs show is a gross fault.
_COARSE = 1e-3
#: ONNX's own evaluator is asked only up to this many nodes, and elements in all tensors.
_EVALUATOR_NODES, _EVALUATOR_ELEMENTS = 200, 2**18
_HUGE = 1e12
ENLARGED, _SEEDED = "on your inputs extended to larger shapes", "on seeded inputs"


@dataclass(frozen=True, eq=False)
class Sample:
    feeds: Arrays
    expected: Arrays
    #: As in `Comparison`.
    variant: str = ""
    #: Where it was drawn, if it is seeded. Others can then take its place.
    point: Point | None = None
    #: By output, a mask of the elements that have no right value, and are not compared.
    ignored: Arrays = field(default_factory=dict)
    #: For a run that only looks for faults, a relative error that needs no look at the noise.
    slack: float = 0
    #: Where `expected` comes from, if not from the usual reference.
    reference: Reference | None = None

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.feeds.items()}

    @property
    def is_given(self) -> bool:
        return self.point is None and not self.variant

    @property
    def is_mostly_ignored(self) -> bool:
        return any(mask.mean() > 0.5 for mask in self.ignored.values())

    def ignoring(self, masks: Arrays) -> "Sample":
        joined = {name: mask | self.ignored.get(name, False) for name, mask in masks.items()}
        return replace(self, ignored={**self.ignored, **joined})


@dataclass(frozen=True)
class Wanted:
    """Shapes to try, with the user's inputs to fill them with, or else a seed."""

    point: Point
    seed: int
    source: Arrays | None = None

    def feeds(self, lowered: Lowered, *, varied: bool = True) -> dict[str, Array]:
        """Plain repeats of one token or image would not show whether positions are mixed up."""
        feeds, random = dict(draw_inputs(lowered, self.point, self.seed)), np.random.default_rng(0)
        for name, array in (self.source or {}).items():
            if name not in feeds or not array.size or name in lowered.axes.values:
                continue
            more = np.subtract(feeds[name].shape, array.shape)
            if not more.any():
                feeds[name] = array
                continue
            filled = np.pad(array, [(0, n) for n in more], "wrap")
            if varied and dtypes.is_float(array.dtype):
                filled = (filled * random.uniform(0.5, 1, filled.shape)).astype(array.dtype)
            elif varied and name in lowered.net.facts.index_limits:
                filled = feeds[name].astype(array.dtype)
            filled[tuple(map(slice, array.shape))] = array
            feeds[name] = filled
        return feeds


def wanted_shapes(lowered: Lowered, given: Sequence[Arrays]) -> Iterator[Wanted]:
    """What is tried beside the `given` inputs, in each profile."""
    budget, seeded, unsampled = shapes.CPU_BUDGET, list[Point](), []
    for ranges in lowered.ranges:
        low, opt, high = ranges.ends
        points = [(opt | lowered.axes.point_of(feeds), feeds) for feeds in given]
        inside = [(p, feeds) for p, feeds in points if all(low[s] <= p[s] <= high[s] for s in p)]
        if not inside and (not given or len(lowered.ranges) > 1):
            new = [point for point in ranges.probes if point not in seeded]
            seeded += new
            yield from (Wanted(point, seed) for seed, point in enumerate(new))
            unsampled.append(ranges)
        elif inside and not lowered.is_staged:  # Repeated boxes would all be ties.
            base, source = min(inside, key=lambda pair: lowered.cost(pair[0]))
            more = shapes.edges(lowered, ranges, [point for point, _ in inside], base, budget)
            yield from (Wanted(point, 0, source) for point in more)
    for ranges in reversed(unsampled):  # The later profiles have the longer axes.
        more = shapes.edges(lowered, ranges, seeded, shapes.modest(ranges), budget)
        yield from (Wanted(point, seed) for seed, point in enumerate(more, len(seeded)))
        seeded += more


def _floats(outputs: Arrays) -> dict[str, Array]:
    return {name: array for name, array in outputs.items() if dtypes.is_float(array.dtype)}


def _near_overflow(outputs: Arrays) -> dict[str, Array]:
    masks = {
        name: ~(np.abs(dtypes.convert(array, dtypes.FLOAT64)) < _HUGE)
        for name, array in _floats(outputs).items()
    }
    return {name: mask for name, mask in masks.items() if mask.any()}


def _quiet_outputs(outputs: Arrays) -> int:
    is_faint = {name: magnitudes(x).max(initial=0) < _FAINT for name, x in _floats(outputs).items()}
    return sum(bool(blank(array) or is_faint.get(name)) for name, array in outputs.items())


class SampleSet:
    """Raises `ReferenceFailure` if it finds no inputs that the reference takes."""

    def __init__(self, lowered: Lowered, reference: Reference, given: Sequence[Arrays]) -> None:
        self.lowered, self.reference, self._is_seeded = lowered, reference, not given
        self._undefined = cache(partial(UndefinedValues, lowered))
        #: Whether some right outputs are those of ONNX's own evaluator.
        self.asked_evaluator = False
        #: The shapes that have been asked for, and those at which no inputs were found.
        self.tried: list[Point] = []
        self.rejected: list[Point] = []
        #: The styles that are still worth a try if the outputs are quiet.
        self._waking, self._styles = list(_WAKING), list(_VALID)
        self.samples, self._largest = [self._given(feeds) for feeds in given], list[Sample]()
        self.tried += map(self.point_of, self.samples)
        #: Those that cost much, and only add rows to a batch. An engine needs no reference there.
        self._batches, failure = list[Wanted](), None
        for each in wanted_shapes(lowered, given):
            try:
                if self._only_adds_rows(each.point):
                    self._batches.append(each)
                else:
                    self.samples.append(self._at(each))
            except ReferenceFailure as error:
                failure = failure or error
                self.rejected.append(each.point)
        for point in (*_declared_sizes(lowered, self.rejected), *self._original_sizes()):
            self.samples += self.at(point)
        if failure is not None and not self.samples:
            raise failure

    def point_of(self, sample: Sample) -> Point:
        return self.lowered.ends[1] | self.lowered.axes.point_of(sample.feeds)

    def cost(self, sample: Sample) -> int:
        return self.lowered.cost(self.point_of(sample))

    def is_cheap(self, point: Point) -> bool:
        return self.lowered.cost(point) <= _CHEAP

    def _only_adds_rows(self, point: Point) -> bool:
        axes = [x.symbol for x in self.lowered.ranges[0].search.axes if x.role != "batch"]
        is_known = any(all(point[s] == other[s] for s in axes) for other in self.tried)
        return is_known and not self.is_cheap(point)

    def add_batches(self) -> list[Sample]:
        """Runs the reference at the larger batches that were put off, and gives those samples."""
        count = len(self.samples)
        while self._batches:
            with suppress(ReferenceFailure):
                self.samples.append(self._at(self._batches.pop(0)))
        return self.samples[count:]

    def one_row(self, batch: Symbol) -> Sample | None:
        return next((each for each in self.samples if self.point_of(each)[batch] == 1), None)

    def at(self, point: Point) -> list[Sample]:
        """Gives one at these shapes, unless the reference rejects all that are tried."""
        source = None if self._is_seeded else self.samples[0].feeds
        with suppress(ReferenceFailure, MemoryError, ValueError):
            return [self._at(Wanted(point, 0, source))]
        return []

    def speaking(self, sample: Sample, silent: Collection[str]) -> Iterator[Sample]:
        """Gives seeded ones of the same shapes, on which some `silent` output is not blank."""
        point = self.point_of(sample)
        tries = [(0, self._styles[0])] * sample.is_given
        if self._is_small(point):
            asks = any(node.op in ("IsNaN", "IsInf") for node in self.lowered.model.graph.nodes)
            tries = [*product(range(_MORE_SEEDS), _SPEAKING), *[(0, "no numbers")] * asks]
        for seed, style in tries:
            feeds = [dict(draw_inputs(self.lowered, point, seed, style))] if silent else []
            other = self._first_bearable(feeds, _SEEDED, point)
            if other and not all(blank(other.expected[name]) for name in silent):
                yield other

    def small(self, budget: float) -> Sample | None:
        """Gives a seeded one that is cheap, but whose axes hold several elements."""
        point = shapes.small_point(self.lowered)
        if not self._is_seeded or self.lowered.cost(point) > budget:
            return None
        known = [each for each in self.samples if each.point == point]
        return next(iter(known or self.at(point)), None)

    def extremes(self) -> Iterator[Sample]:
        """Gives as many kinds of extreme inputs as the model's size allows."""
        lowered, point = self.lowered, shapes.small_point(self.lowered)
        # The cost counts a loop's body once, so with a loop even one run may take very long.
        has_loop = any(each.replayer.structure.loops for each in lowered.networks)
        count = max(_FOR_EXTREMES // max(lowered.cost(point), 1), not has_loop)
        seeds = range(3 if lowered.cost(point) < 2**12 else 1)
        kinds = (kind for seed in seeds for kind in extreme_inputs(lowered, point, seed))
        for kind, ladder in islice(kinds, count):
            typed = map(lowered.signature.in_own_types, ladder)
            if (sample := self._first_bearable(typed, kind)) is not None:
                yield replace(sample, slack=_COARSE)

    def _given(self, feeds: Arrays) -> Sample:
        try:
            return Sample(feeds, self.reference.outputs(feeds))
        except ReferenceFailure as failure:
            if (sample := self.second_opinion(Sample(feeds, {}))) is None:
                raise UsageError(str(failure)) from None
            self.asked_evaluator = True
            return sample

    def _at(self, wanted: Wanted) -> Sample:
        self.tried.append(wanted.point)
        if wanted.source is not None:
            fills = (wanted.feeds(self.lowered, varied=varied) for varied in (True, False))
            if (sample := self._first_bearable(fills, ENLARGED)) is None:
                raise ReferenceFailure("The reference rejects the larger shapes.")
            return sample
        try:
            return self._woken(self._valid(wanted, self.reference), wanted)
        except ReferenceFailure:
            if self._is_small(wanted.point) and self._evaluator is not None:
                with suppress(ReferenceFailure):
                    sample, self.asked_evaluator = self._valid(wanted, self._evaluator), True
                    return replace(sample, reference=self._evaluator)
            raise

    def _drawn(self, wanted: Wanted, style: str, reference: Reference) -> Sample:
        feeds = dict(draw_inputs(self.lowered, wanted.point, wanted.seed, style))
        feeds |= own_caches(self.lowered, wanted.point, reference, feeds)
        expected = reference.outputs(feeds)
        self.lowered.check_sizes(feeds)
        return Sample(feeds, expected, point=wanted.point)

    def _valid(self, wanted: Wanted, reference: Reference) -> Sample:
        first, failure = None, None
        for style in self._styles:
            if first is not None and style == "ones":
                break  # Random inputs with some NaNs still show more than constant ones.
            try:
                sample = self._drawn(wanted, style, reference)
            except (OutOfBounds, ReferenceFailure) as error:
                failure = failure or error
                continue
            if not any(np.isnan(array).any() for array in _floats(sample.expected).values()):
                return sample
            first = first or sample
        if first is None:
            raise ReferenceFailure(
                f"{failure}\n  Give inputs that the model accepts with --inputs."
            )
        return first

    def _woken(self, sample: Sample, wanted: Wanted) -> Sample:
        """Tries once for a style with fewer quiet outputs, which later samples then start with."""
        if not (quiet := _quiet_outputs(sample.expected)):
            return sample
        styles, self._waking = self._waking, []
        for other, style in self._in_styles(wanted, styles):
            if _quiet_outputs(other.expected) < quiet:
                self._styles.insert(0, style)
                return other
        return sample

    def _in_styles(self, wanted: Wanted, styles: Sequence[str]) -> Iterator[tuple[Sample, str]]:
        for style in styles:
            if changes_inputs(self.lowered, style):
                with suppress(OutOfBounds, ReferenceFailure):
                    if not _near_overflow(
                        (other := self._drawn(wanted, style, self.reference)).expected
                    ):
                        yield other, style

    def calmer(self, sample: Sample, is_calm: Callable[[Sample], bool]) -> Sample | None:
        """Finds a seeded one of the same shapes that `is_calm`. Later ones start in its style."""
        if sample.point is None:
            return None
        for other, style in self._in_styles(Wanted(sample.point, 0), _CALMER):
            if is_calm(other):
                self._styles.insert(0, style)
                return other
        return None

    def _first_bearable(
        self, candidates: Iterable[Arrays], variant: str, point: Point | None = None
    ) -> Sample | None:
        """The first that leaves the outputs far from overflowing.

        If none does, as beside a mask of minus infinity, the first counts with its other elements.
        """
        first = None
        for feeds in candidates:
            with suppress(OutOfBounds, ReferenceFailure):
                expected = self.reference.outputs(feeds)
                self.lowered.check_sizes(feeds)
                sample = Sample(feeds, expected, variant, point, _near_overflow(expected))
                if not sample.ignored:
                    return sample
                if first is None or (first.is_mostly_ignored and not sample.is_mostly_ignored):
                    first = sample
        return first

    def for_copy(self, wide: Lowered, samples: Sequence[Sample]) -> "SampleSet":
        """The same inputs for the model in another precision, with its own reference."""
        other = copy(self)
        other.lowered, other.reference, other.samples = wide, Reference(wide.model), []
        other._undefined = cache(partial(UndefinedValues, wide))
        vars(other).pop("_evaluator", None)
        for sample in samples:
            feeds = wide.signature.in_own_types(sample.feeds)
            with suppress(UsageError):
                new = other._given(feeds)
                other.samples.append(replace(new, variant=sample.variant, point=sample.point))
        return other

    def without_undefined(self, sample: Sample) -> Sample | None:
        """`sample` less the elements that ONNX leaves open, if it has any. The user's has fewer."""
        masks = self._undefined(only_levels=sample.is_given).reach(sample.feeds)
        return sample.ignoring(masks) if masks else None

    def gentler(self, sample: Sample) -> Sample | None:
        """One of the same shapes, most of whose outputs ONNX defines."""
        if (point := sample.point) is None:
            return None
        for style in _GENTLER:
            feeds = dict(draw_inputs(self.lowered, point, 0, style))
            if (other := self._first_bearable([feeds], "", point)) is not None:
                other = self.without_undefined(other) or other
                if not other.is_mostly_ignored:
                    return other
        return None

    def largest(self) -> Iterator[Sample]:
        """Gives those at shapes that only an engine is fast enough for."""
        lowered = self.lowered
        for ranges in lowered.ranges if self._is_seeded and not lowered.is_staged else ():
            base, high = shapes.modest(ranges), ranges.ends[2]
            inside = [x for x in self.tried if all(x[s] <= high[s] for s in x)]
            points = shapes.edges(lowered, ranges, inside, base, shapes.GPU_BUDGET)
            joint = shapes.within(lowered, ranges, high, shapes.JOINT_BUDGET)
            for point in filter(None, [*points, joint]):
                if point not in self.tried and not self._only_adds_rows(point):
                    self._largest += self.at(point)
        yield from self._largest

    def second_opinion(self, sample: Sample) -> Sample | None:
        """Gives it with the outputs of ONNX's own evaluator, if those are quickly had."""
        if sample.expected and self.lowered.has_16_bit_tensors:
            return None  # It would overflow in 16 bits just as an engine does.
        if self._is_small(self.point_of(sample)) and (evaluator := self._evaluator):
            with suppress(ReferenceFailure):
                return replace(sample, expected=evaluator.run(sample.feeds), reference=evaluator)
        return None

    def _is_small(self, point: Point) -> bool:
        nodes = sum(1 for _ in self.lowered.model.all_nodes())
        return nodes <= _EVALUATOR_NODES and self.lowered.cost(point) <= _EVALUATOR_ELEMENTS

    @cached_property
    def _evaluator(self) -> Reference | None:
        with suppress(ReferenceFailure):
            return Reference(self.lowered.model, by_evaluator=True)
        return None

    def _original_sizes(self) -> list[Point]:
        """Where the model before the user's passes runs, if they opened an axis."""
        lowered, opened = self.lowered, self.reference.opened
        wanted = {lowered.axes.shapes[name][axis]: n for (name, axis), n in opened.items()}
        return _with_sizes(lowered, wanted)


def _declared_sizes(lowered: Lowered, rejected: Sequence[Point]) -> Iterator[Point]:
    """An input that feeds shapes often holds the sizes that the model declares for an output."""
    declared = [each.shape or () for each in lowered.model.graph.outputs if rejected]
    for sizes in lowered.axes.values.values():
        for shape in declared[:1]:
            for start in range(len(shape) - len(sizes) + 1):
                pairs = zip(sizes, shape[start:], strict=False)
                yield from _with_sizes(lowered, {s: n for s, n in pairs if isinstance(n, int)})


def _with_sizes(lowered: Lowered, wanted: Mapping[Size, int]) -> list[Point]:
    """The usual point with these sizes, if there are any and the ranges hold them."""
    sizes = {symbol: wanted[symbol.dim] for symbol in lowered.probes[0] if symbol.dim in wanted}
    low, _, high = lowered.ends
    inside = sizes and all(low[symbol] <= n <= high[symbol] for symbol, n in sizes.items())
    return [lowered.probes[0] | sizes] if inside else []
