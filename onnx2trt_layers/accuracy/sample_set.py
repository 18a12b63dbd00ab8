"""The inputs that a check runs on, each with the reference's outputs."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from onnx2trt_layers.accuracy import sample_shapes
from onnx2trt_layers.accuracy.evaluation import ReferenceFailure
from onnx2trt_layers.accuracy.reference import Reference
from onnx2trt_layers.accuracy.samples import draw_inputs
from onnx2trt_layers.accuracy.seeded_caches import own_caches
from onnx2trt_layers.accuracy.undefined_values import UndefinedValues
from onnx2trt_layers.compiler.input_axes import Point
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.compiler.stages.staged import Staged
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.network import Array, Size, dtypes
from onnx2trt_layers.runtime.bundle_steps import OutOfBounds

_log = logging.getLogger(__name__)

Arrays = Mapping[str, Array]

_GENTLER_STYLES = ("small", "positive")
#: ONNX's own evaluator is asked only up to this many nodes, and elements in all tensors.
_EVALUATOR_NODES, _EVALUATOR_ELEMENTS = 200, 2**18
_HUGE = 1e12
ENLARGED = "on your inputs extended to larger shapes"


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
    budget, seeded = sample_shapes.CPU_BUDGET, list[Point]()
    for ranges in lowered.ranges:
        low, opt, high = ranges.ends
        points = [(opt | lowered.axes.point_of(feeds), feeds) for feeds in given]
        inside = [(p, feeds) for p, feeds in points if all(low[s] <= p[s] <= high[s] for s in p)]
        if not inside and (not given or len(lowered.ranges) > 1):
            more = sample_shapes.edges(
                lowered, ranges, ranges.probes, sample_shapes.smallest(ranges), budget
            )
            new = [point for point in (*ranges.probes, *more) if point not in seeded]
            seeded += new
            yield from (Wanted(point, seed) for seed, point in enumerate(new))
        elif inside and not isinstance(lowered, Staged):  # Repeated boxes would all be ties.
            base, source = min(inside, key=lambda pair: lowered.cost(pair[0]))
            more = sample_shapes.edges(
                lowered, ranges, [point for point, _ in inside], base, budget
            )
            yield from (Wanted(point, 0, source) for point in more)


def make_sample(
    lowered: Lowered, point: Point, reference: Reference, seed: int
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Inputs at these shapes, and the reference's outputs for them."""
    first, failure = None, None
    for style in ("signed", "positive", "ones", "zeros"):
        if first is not None and style == "ones":
            break  # Random inputs with some NaNs still show more than constant ones.
        feeds = dict(draw_inputs(lowered, point, seed, style))
        feeds |= own_caches(lowered, point, reference, feeds)
        try:
            expected = reference.run(feeds)
            lowered.check_sizes(feeds)
        except (OutOfBounds, ReferenceFailure) as error:
            failure = failure or error
            continue
        if not any(np.isnan(array).any() for array in _floats(expected).values()):
            return feeds, expected
        first = first or (feeds, expected)
    if first is None:
        raise ReferenceFailure(f"{failure}\n  Give inputs that the model accepts with --inputs.")
    return first


def _floats(outputs: Arrays) -> dict[str, Array]:
    return {name: array for name, array in outputs.items() if dtypes.is_float(array.dtype)}


def _near_overflow(outputs: Arrays) -> dict[str, Array]:
    masks = {
        name: ~(np.abs(dtypes.convert(array, dtypes.FLOAT64)) < _HUGE)
        for name, array in _floats(outputs).items()
    }
    return {name: mask for name, mask in masks.items() if mask.any()}


class SampleSet:
    """Raises `ReferenceFailure` if it finds no inputs that the reference takes."""

    def __init__(self, lowered: Lowered, reference: Reference, given: Sequence[Arrays]) -> None:
        self._lowered, self.reference = lowered, reference
        self.is_seeded = not given
        #: Whether some right outputs are those of ONNX's own evaluator.
        self.asked_evaluator = False
        #: The shapes at which no inputs were found.
        self.rejected: list[Point] = []
        self.samples = [self._given(feeds) for feeds in given]
        wanted, failure = list(wanted_shapes(lowered, given)), None
        for number, each in enumerate(wanted, 1):
            _log.info("Running the reference (%d of %d)", number, len(wanted))
            try:
                self.samples += self._at(each)
            except ReferenceFailure as error:
                failure = failure or error
                self.rejected.append(each.point)
        for point in (*_declared_sizes(lowered, self.rejected), *self._original_sizes()):
            with suppress(ReferenceFailure):
                self.samples += self._at(Wanted(point, 0))
        if failure is not None and not self.samples:
            raise failure

    def _given(self, feeds: Arrays) -> Sample:
        try:
            return Sample(feeds, self.reference.run(feeds))
        except ReferenceFailure as failure:
            if (expected := self.second_opinion(feeds)) is None:
                raise UsageError(str(failure)) from None
            self.asked_evaluator = True
            return Sample(feeds, expected)

    def _at(self, wanted: Wanted) -> list[Sample]:
        lowered, point = self._lowered, wanted.point
        if wanted.source is not None:
            fills = (wanted.feeds(lowered, varied=varied) for varied in (True, False))
            if (sample := self.first_bearable(fills, ENLARGED)) is None:
                raise ReferenceFailure("The reference rejects the larger shapes.")
            return [sample]
        try:
            return [Sample(*make_sample(lowered, point, self.reference, wanted.seed), point=point)]
        except ReferenceFailure:
            if self._is_small(point) and self._evaluator is not None:
                with suppress(ReferenceFailure):
                    found = make_sample(lowered, point, self._evaluator, wanted.seed)
                    self.asked_evaluator = True
                    return [Sample(*found, point=point)]
            raise

    def first_bearable(
        self, candidates: Iterable[Arrays], variant: str, point: Point | None = None
    ) -> Sample | None:
        """The first that leaves the outputs far from overflowing.

        If none does, as beside a mask of minus infinity, the first counts with its other elements.
        """
        first = None
        for feeds in candidates:
            with suppress(OutOfBounds, ReferenceFailure):
                expected = self.reference.run(feeds)
                self._lowered.check_sizes(feeds)
                sample = Sample(feeds, expected, variant, point, _near_overflow(expected))
                if not sample.ignored:
                    return sample
                if first is None or (first.is_mostly_ignored and not sample.is_mostly_ignored):
                    first = sample
        return first

    def for_copy(self, wide: Lowered) -> "SampleSet":
        """The same inputs for the model in another precision, with its own reference."""
        other = copy(self)
        other._lowered, other.reference, other.samples = wide, Reference(wide.model), []
        for cached in ("_evaluator", "_undefined"):
            vars(other).pop(cached, None)
        for sample in self.samples:
            feeds = wide.signature.in_own_types(sample.feeds)
            with suppress(UsageError):
                other.samples.append(
                    replace(sample, feeds=feeds, expected=other._given(feeds).expected)
                )
        return other

    def without_undefined(self, sample: Sample) -> Sample | None:
        """`sample` less the elements that ONNX leaves open, if it has any and is not the user's."""
        masks = {} if sample.is_given else self._undefined.reach(sample.feeds)
        return sample.ignoring(masks) if masks else None

    def gentler(self, sample: Sample) -> Sample | None:
        """One of the same shapes, most of whose outputs ONNX defines."""
        if (point := sample.point) is None:
            return None
        for style in _GENTLER_STYLES:
            feeds = dict(draw_inputs(self._lowered, point, 0, style))
            if (other := self.first_bearable([feeds], "", point)) is not None:
                other = self.without_undefined(other) or other
                if not other.is_mostly_ignored:
                    return other
        return None

    def largest(self) -> Iterator[Sample]:
        """At shapes that only an engine is fast enough for."""
        lowered, tried = self._lowered, [each.point for each in self.samples if each.point]
        for ranges in lowered.ranges if self.is_seeded and not isinstance(lowered, Staged) else ():
            base, high = sample_shapes.smallest(ranges), ranges.ends[2]
            points = sample_shapes.edges(lowered, ranges, tried, base, sample_shapes.GPU_BUDGET)
            joint = sample_shapes.within(lowered, ranges, high, sample_shapes.JOINT_BUDGET)
            for point in filter(None, [*points, joint]):
                if point not in (*tried, *self.rejected):
                    tried.append(point)
                    _log.info("Running the reference at larger shapes")
                    with suppress(ReferenceFailure, MemoryError):
                        yield Sample(*make_sample(lowered, point, self.reference, 0), point=point)

    def second_opinion(self, feeds: Arrays) -> Arrays | None:
        """What ONNX's own evaluator gives, if that is quickly had."""
        point = self._lowered.ends[1] | self._lowered.axes.point_of(feeds)
        if self._is_small(point) and self._evaluator is not None:
            with suppress(ReferenceFailure):
                return self._evaluator.run(feeds)
        return None

    def _is_small(self, point: Point) -> bool:
        nodes = sum(1 for _ in self._lowered.model.all_nodes())
        return nodes <= _EVALUATOR_NODES and self._lowered.cost(point) <= _EVALUATOR_ELEMENTS

    @cached_property
    def _evaluator(self) -> Reference | None:
        with suppress(ReferenceFailure):
            return Reference(self._lowered.model, by_evaluator=True)
        return None

    @cached_property
    def _undefined(self) -> UndefinedValues:
        return UndefinedValues(self._lowered)

    def _original_sizes(self) -> list[Point]:
        """Where the model before the user's passes runs, if they opened an axis."""
        lowered, opened = self._lowered, self.reference.opened
        wanted = {lowered.axes.shapes[name][axis]: n for (name, axis), n in opened.items()}
        return _with_sizes(lowered, wanted)


def _declared_sizes(lowered: Lowered, rejected: Sequence[Point]) -> Iterator[Point]:
    """An input that feeds shapes often holds the sizes that the model declares for an output."""
    shapes = [declared.shape or () for declared in lowered.model.graph.outputs if rejected]
    for sizes in lowered.axes.values.values():
        for shape in shapes[:1]:
            for start in range(len(shape) - len(sizes) + 1):
                pairs = zip(sizes, shape[start:], strict=False)
                yield from _with_sizes(lowered, {s: n for s, n in pairs if isinstance(n, int)})


def _with_sizes(lowered: Lowered, wanted: Mapping[Size, int]) -> list[Point]:
    """The usual point with these sizes, if there are any and the ranges hold them."""
    sizes = {symbol: wanted[symbol.dim] for symbol in lowered.probes[0] if symbol.dim in wanted}
    low, _, high = lowered.ends
    inside = sizes and all(low[symbol] <= n <= high[symbol] for symbol, n in sizes.items())
    return [lowered.probes[0] | sizes] if inside else []
