"""Gathers the evidence about one set of inputs, as much of it as the doubt calls for."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import ml_dtypes
import numpy as np

from onnx2trt_layers.accuracy.distances import distance, magnitudes, norm
from onnx2trt_layers.accuracy.inputs.sample_set import Sample
from onnx2trt_layers.accuracy.reference.arithmetic import Arithmetic
from onnx2trt_layers.accuracy.reference.evaluation import ReferenceFailure
from onnx2trt_layers.accuracy.reference.noisy_copy import Noise
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.accuracy.verdict.compared import NEAR_MISS, NONE, Compared, Decided
from onnx2trt_layers.accuracy.verdict.decisions import Decision, Decisions
from onnx2trt_layers.accuracy.verdict.noise import MARGIN, Moves
from onnx2trt_layers.accuracy.verdict.rules import CHAOTIC, judged
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
from onnx2trt_layers.accuracy_report import OutputError
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.network import Array, dtypes

Arrays = Mapping[str, Array]
Errors = dict[str, OutputError]
#: Runs a copy of the network or engine that gives out these tensors too; None if it cannot.
Show = Callable[[list[str]], Arrays | None]

#: The numbers of noisy runs to take in turn, while elements are left unexplained; for inputs whose
#: tensors together have more elements than `_COSTLY`, the second. Only near misses get the last.
_RUNS, _FEW_RUNS, _COSTLY = (0, 3, 8, 32), (0, 1, 2, 4, 8, 16, 32), 2**22
#: Every second later run has so many times the noise, to cross kinks and ties that lie near.
_LOUD = 4
#: A sample with more slack than this gets more noise too.
_FP32_SLACK = 2e-5
#: So many large tensors are judged side by side.
_THREADS = 4
#: Through a deep 16-bit engine, as T5's decoder, a few of many errors lie so much further out.
_HEAVY_TAILS = 2
#: Thinning leaves an output about so many elements. Dozens of noisy runs must fit into memory.
_HUGE, _FEWEST_COLUMNS = 2**21, 64


class Judge:
    """Judges one network, and engines like it."""

    def __init__(self, lowered: Lowered, reference: Reference, tolerance: Tolerance) -> None:
        self.lowered, self.reference, self.tolerance = lowered, reference, tolerance
        self.decisions, self.arithmetic = Decisions(lowered), Arithmetic(lowered)
        self.outputs = [port.name for port in lowered.signature.outputs]


@dataclass
class _Evidence:
    """The reference's tensors while some are held, and its noisy runs so far."""

    held: Arrays
    expected: Arrays
    run: Callable[[int, float], Arrays]
    runs: list[tuple[Arrays, float]]

    def grow(self, count: int) -> None:
        for seed in range(len(self.runs), count):
            gain, run = _LOUD if seed > 2 and seed % 2 else 1, {}
            with suppress(ReferenceFailure):  # Noise may lead an index off its axis.
                run = dict(self.run(seed, gain))
            self.runs.append((run, gain))

    def moves(self, name: str, is_costly: bool, margin: float) -> Moves:
        shape = self.expected[name].shape
        runs = [(run[name], gain) for run, gain in self.runs if name in run]
        runs = [run for run in runs if run[0].shape == shape]
        return Moves(self.expected[name], runs, is_costly, margin)


class Trial:
    """One sample, for the runs of a network on the CPU or else of its engine."""

    def __init__(
        self,
        judge: Judge,
        sample: Sample,
        *,
        on_gpu: bool,
        is_stored: bool = False,
        is_further: bool = False,
    ) -> None:
        """A further sample is there for its shapes, after one that has passed.

        Its huge outputs of floats are judged in every few of their columns.
        """
        self._judge, self._on_gpu, self._is_stored = judge, on_gpu, is_stored
        self._decisions, lowered = judge.decisions, judge.lowered
        whole = {*self._decisions.shown_in, *self._decisions.selected_from}
        self._strides = {
            name: min(x.size // _HUGE, x.shape[-1] // _FEWEST_COLUMNS) | 1
            for name, x in sample.expected.items()
            if is_further and x.size > _HUGE and dtypes.is_float(x.dtype) and name not in whole
        }
        expected, ignored = self._thinned(sample.expected), self._thinned(sample.ignored)
        self._sample = replace(sample, expected=expected, ignored=ignored)
        self._point = lowered.ends[1] | lowered.axes.point_of(sample.feeds)
        self._is_costly = lowered.cost(self._point) > _COSTLY
        self._runs = _FEW_RUNS if self._is_costly else _RUNS
        is_wild = on_gpu and is_further and lowered.narrow_type and judge.arithmetic.is_deep
        self._margin = MARGIN * (_HEAVY_TAILS if is_wild else 1)
        self._kept: dict[object, _Evidence] = {}

    def judge(self, given: Arrays, show: Show, *, in_parts: bool = False) -> Errors:
        """Judges the outputs in `given`. Of the tensors inside the model it lists the wrong ones.

        `in_parts` cuts the model, so that each part is judged on the inputs that it really got.
        """
        decisions, outputs = self._decisions, self._judge.outputs
        seen = {name: given[name] for name in (*outputs, *decisions.selected_from) if name in given}
        seen = self._thinned(seen)
        shown = decisions.read_off(seen, self._point)
        needed = [name for name in decisions.selected_from if name not in seen]
        needed += decisions.parts(self._point) if in_parts else ()
        hidden = [name for name in decisions.by_result if name not in shown]
        hidden *= not self._judge.tolerance.is_set
        if not needed:
            errors = self.explain(seen, patient=in_parts or not (hidden or self._sample.slack))
            if not hidden or _all_pass(errors.values()):
                return self._listed(errors, seen)
        copy = (shows := show(needed + hidden)) and self._thinned(shows)
        inner = {name: copy[name] for name in needed + hidden if copy and name in copy}
        is_like = copy is not None and _mostly_same([(seen[x], copy[x]) for x in outputs])
        errors = self.explain(inner | seen, is_like_copy=is_like)
        is_copy_wrong = not _all_pass(errors[name] for name in inner)
        if is_copy_wrong and (self._sample.ignored or (self._on_gpu and not is_like)):
            return self._listed(self.explain(seen, is_like_copy=False), seen)
        # A constant output says nothing of whether a stored engine is like the copy.
        is_blank = any(errors[name].doubt not in (None, CHAOTIC) for name in outputs)
        return self._listed(errors, seen if self._is_stored and is_blank else inner | seen)

    def _thinned(self, tensors: Arrays) -> dict[str, Array]:
        return {
            name: x[..., :: self._strides[name]].copy() if name in self._strides and x.ndim else x
            for name, x in tensors.items()
        }

    def _listed(self, errors: Errors, tensors: Arrays) -> Errors:
        """An output that shows nothing is vouched for, if the floats before it show enough."""
        outputs = self._judge.outputs
        floats = [x for x in tensors if x not in outputs and x not in self._decisions.by_result]
        speaking = [name for name in floats if errors[name].doubt is None]
        listed = {x: errors[x] for x in (*outputs, *errors) if x in outputs or not errors[x].passed}
        if len(speaking) > sum(errors[name].doubt == CHAOTIC for name in floats):
            last = magnitudes(tensors[speaking[-1]])
            slight = norm(last) / last.size**0.5 / 100  # As where a sum cancels.
            for name, error in listed.items():
                if error.doubt and (error.doubt != CHAOTIC or error.max_abs < slight):
                    listed[name] = replace(error, is_vouched_for=True)
        return listed

    def explain(
        self,
        actual: Arrays,
        *,
        patient: bool = True,
        is_like_copy: bool | None = None,
        given: Arrays | None = None,
    ) -> Errors:
        """Judges these tensors, each with the reference going on from the ones before it.

        `is_like_copy` is set if some come from a copy. `given` are held without being judged.
        """
        decisions, outputs = self._decisions, self._judge.outputs
        shown = {} if given else decisions.read_off(actual, self._point)
        inner = {
            n: x for n, x in actual.items() if n not in outputs or n in decisions.selected_from
        }
        if self._judge.tolerance.is_set:
            shown = {}
        try:
            held = self._evidence({**shown, **inner, **(given or {})}, actual, frozen=not given)
        except ReferenceFailure:  # A wrong index, which is judged all the same.
            held = self._evidence({}, actual, frozen=True)
        free, is_near, pending = None, True, list(actual)
        errors: Errors = {}

        def verdicts(*, is_final: bool) -> list[tuple[OutputError | None, bool]]:
            evidence = {**shown, **actual}, held, free, bool(is_like_copy), is_final
            with ThreadPoolExecutor(_THREADS) as pool:
                each = pool.map if self._is_costly else map
                return [*each(partial(self._verdict, *evidence), pending)]

        for step, count in enumerate(self._runs[: None if patient else 4]):
            if count and all(self._is_hopeless(name, actual, held) for name in pending):
                break
            if step > (4 if patient else 2) and not is_near:
                break
            held.grow(count)
            if is_like_copy is not None and count > self._runs[1] and {*pending} & {*outputs}:
                free = self._evidence(
                    {}, {n: actual[n] for n in outputs if n in actual}, frozen=False
                )
                free.grow(count)
            found = verdicts(is_final=False)
            errors |= {error.name: error for error, _ in found if error and error.passed}
            pending = [name for name in pending if name not in errors]
            is_near = all(is_close for _, is_close in found)
        errors |= {error.name: error for error, _ in verdicts(is_final=True) if error}
        return {name: errors[name] for name in actual}

    def _verdict(
        self,
        actual: Arrays,
        held: _Evidence,
        free: _Evidence | None,
        is_like_copy: bool,
        is_final: bool,
        name: str,
    ) -> tuple[OutputError | None, bool]:
        """Also tells whether the tensor passes or nearly does."""
        tensor = self._compared(name, actual, held)
        if free is not None and name in self._judge.outputs:
            reach = self._decisions.tie_reach if is_like_copy else None
            tensor = replace(tensor, free=self._compared(name, actual, free), tie_reach=reach)
        unheld = self._sample.expected.get(name, tensor.expected)
        error = judged(tensor, unheld, self._decisions.step(name), is_final=is_final)
        return error, bool(error and error.passed) or _nearly_passes(tensor)

    def _is_hopeless(self, name: str, actual: Arrays, evidence: _Evidence) -> bool:
        is_tolerated = self._judge.tolerance.is_set and name in self._judge.outputs
        return is_tolerated or actual[name].shape != evidence.expected[name].shape

    def _evidence(self, held: Arrays, actual: Arrays, *, frozen: bool) -> _Evidence:
        """With `frozen`, the noisy runs make the decisions of the plain one."""
        key = frozen, *actual, *((name, hash(array.tobytes())) for name, array in held.items())
        if key in self._kept:
            return self._kept[key]
        decisions, sample = self._decisions, self._sample
        reference = sample.reference or self._judge.reference
        judged = [each for name in actual if (each := decisions.of_tensor(name))]
        names = [*actual, *(x for each in judged for x in (each.result, *each.floats))]
        operands = [x for each in judged for x in each.node.inputs if x]
        others = [x for x in (*decisions.by_result, *decisions.selected_from) if x not in held]
        types = {name: decisions.types.get(name) for name in (*names, *operands, *others * frozen)}
        expected = sample.expected
        if held or types.keys() - expected.keys():
            expected = self._thinned(reference.run(sample.feeds, types, held))
        fixed = {**held, **{name: expected[name] for name in others * frozen}}
        loudness = max(sample.slack / _FP32_SLACK, 1)

        def run(seed: int, gain: float) -> Arrays:
            noise = Noise(self._judge.arithmetic, self._point, self._on_gpu, seed, gain * loudness)
            wanted = {name: types[name] for name in names}
            return self._thinned(reference.run(sample.feeds, wanted, fixed, noise))

        self._kept = dict([*self._kept.items()][-2:])
        return self._kept.setdefault(key, _Evidence(held, expected, run, []))

    def _compared(self, name: str, actual: Arrays, evidence: _Evidence) -> Compared:
        judge, sample, expected = self._judge, self._sample, evidence.expected[name]
        unheld = sample.expected.get(name, expected) if evidence.held else expected
        dtype = judge.arithmetic.half_of(name) or expected.dtype
        dtype = dtypes.FLOAT32 if dtype == dtypes.FLOAT64 else dtype
        dtype = dtypes.FLOAT16 if name in judge.arithmetic.rounded_sums else dtype
        is_tolerated = judge.tolerance.is_set and name in judge.outputs
        decision = self._decisions.of_tensor(name)
        made = None if decision is None or is_tolerated else actual.get(decision.result)
        undefined = sample.ignored.get(name, NONE)
        return Compared(
            name,
            actual[name],
            expected,
            unheld if unheld.shape == expected.shape else None,
            evidence.moves(name, self._is_costly, self._margin),
            dtype,
            None if decision is None or made is None else self._decided(decision, made, evidence),
            undefined if undefined.shape in ((), expected.shape) else NONE,
            judge.tolerance.allowance(expected, dtype) if is_tolerated else None,
            sample.slack,
            stride=self._strides.get(name, 1),
        )

    def _decided(self, decision: Decision, actual: Array, evidence: _Evidence) -> Decided | None:
        node, expected = decision.node, evidence.expected
        if actual.shape != expected[decision.result].shape:
            return None
        known = {**expected, **evidence.held}
        allowances = {
            x: evidence.moves(x, self._is_costly, self._margin).allowance * (x not in evidence.held)
            for x in decision.floats
        }
        rounding = self._judge.arithmetic.of(node.label, node.op, [*node.inputs], decision.result)
        for name in decision.floats if rounding.half else ():
            if self._judge.arithmetic.half_of(name) is None:  # The node itself rounds it.
                step = float(ml_dtypes.finfo(rounding.half).eps) * magnitudes(known[name])
                allowances[name] = allowances[name] + step
        steps = rounding._replace(is_product=bool(rounding.half)).steps(self._point, self._on_gpu)
        return Decided(
            decision,
            actual,
            expected[decision.result],
            {name: known[name] for name in node.inputs if name},
            allowances,
            MARGIN * steps * 2**-24 * decision.quantizes,
            rounding.half is not None,
            partial(self._judge.reference.run_node, decision.result),
        )


def _nearly_passes(tensor: Compared) -> bool:
    fits = tensor.actual.shape == tensor.expected.shape
    return fits and bool((tensor.error <= NEAR_MISS * tensor.allowance).all())


def _all_pass(errors: Iterable[OutputError]) -> bool:
    return all(error.passed for error in errors)


def _mostly_same(pairs: list[tuple[Array, Array]]) -> bool:
    same = sum(np.count_nonzero(distance(a, b) == 0) for a, b in pairs if a.shape == b.shape)
    return bool(2 * same >= sum(b.size for _, b in pairs))
