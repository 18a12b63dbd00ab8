"""Runs the layers that the outputs need, following conditionals and loops."""

from __future__ import annotations

import itertools
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.replay.chains import LARGE, POINTWISE, Chain
from onnx2trt_layers.replay.kernel import Layer, ReplayError, kernels, working
from onnx2trt_layers.replay.rounding import rounded_to_float16
from onnx2trt_layers.replay.structure import Loop, Step, Structure

_log = logging.getLogger(__name__)

MAX_LOOP_TRIPS = 1_000_000
_PROGRESS_SECONDS = 5
_LONGEST_CHAIN = 40
#: Their results need no rounding.
_MOVES = ("CONSTANT", "SHUFFLE", "SLICE", "CONCATENATION", "GATHER", "SELECT")

#: Sees the result of one layer, and gives the result to go on with.
Hook = Callable[[Array], Array]


class Replay:
    def __init__(
        self, trt: Any, definition: Any, unreadable: Mapping[tuple[str, str], Array] | None = None
    ) -> None:
        """`unreadable` has the weights, such as bfloat16 ones, that TensorRT cannot give back."""
        self.structure = Structure(trt, definition)
        self.unreadable = unreadable or {}

    def run(
        self,
        inputs: Mapping[str, Array],
        outputs: Iterable[str] | None = None,
        hooks: Mapping[str, Hook] | None = None,
        *,
        rounding: bool = True,
    ) -> dict[str, Array]:
        """The network's outputs, or the named tensors, by name. `hooks` go by tensor names too.

        Without `rounding`, results of 16 bits keep the precision of float32.
        """
        structure = self.structure
        wanted = list(structure.outputs if outputs is None else outputs)
        for name, shape in structure.inputs.items():
            if not _fits(inputs[name].shape, shape):
                raise ReplayError(f"'{name}' has the shape {inputs[name].shape}, not {shape}")
        fed = {name: working(inputs[name]) for name in structure.inputs}
        run = _Run(self, fed, wanted, hooks or {}, rounding)
        with np.errstate(all="ignore"):
            for step in structure.assertions:
                if not np.all(run.value(step.inputs[0])):
                    raise ReplayError(f"an assertion fails: {step.layer.message}")
            return {
                name: np.array(dtypes.convert(run.value(name), structure.dtypes[name]))
                for name in wanted
            }


def _fits(shape: tuple[int, ...], declared: tuple[int, ...]) -> bool:
    return len(shape) == len(declared) and all(
        d in (-1, n) for n, d in zip(shape, declared, strict=True)
    )


class _Run:
    def __init__(
        self,
        replay: Replay,
        values: dict[str, Array],
        kept: list[str],
        hooks: Mapping[str, Hook],
        rounding: bool,
    ) -> None:
        self._replay, self._structure = replay, replay.structure
        self._values, self._hooks, self._rounding = values, hooks, rounding
        self._kept = set(kept)
        self._uses = Counter([*self._structure.reads, *kept])
        self._done, self._told = 0, time.monotonic()

    def value(self, name: str) -> Array:
        """Evaluates on demand, with a stack of its own: networks are deeper than Python's."""
        pending = [name]
        while pending:
            if pending[-1] in self._values:
                pending.pop()
                continue
            step = self._structure.producers[pending[-1]]
            if missing := [need for need in self._needs(step) if need not in self._values]:
                pending += reversed(missing)
            else:
                self._execute(step)
        return self._values[name]

    def _needs(self, step: Step) -> list[str]:
        if step.kind == "LOOP_OUTPUT":
            return []
        if step.kind == "CONDITIONAL_OUTPUT":
            condition = self._structure.conditions[step.owner]
            if condition not in self._values:
                return [condition]
            return [step.inputs[0 if self._values[condition] else 1]]
        return [name for name in step.inputs if name]

    def _execute(self, step: Step) -> None:
        if step.kind == "LOOP_OUTPUT":
            self._run_loop(self._structure.loops[step.owner])
        elif step.kind in ("CONDITIONAL_INPUT", "CONDITIONAL_OUTPUT"):
            self._values[step.outputs[0]] = self._values[self._needs(step)[0]]
        else:
            self._run_kernel(step)
            if step.outputs[0] not in self._structure.varying:  # Else it will run again.
                self._release(step)
                self._show_progress()

    def _show_progress(self) -> None:
        self._done += 1
        if (now := time.monotonic()) > self._told + _PROGRESS_SECONDS:
            self._told = now
            _log.debug("Simulated %d of %d layers", self._done, len(self._structure.steps))

    def _release(self, step: Step) -> None:
        for name in filter(None, step.inputs):
            self._uses[name] -= 1
            if not self._uses[name]:
                del self._values[name]

    def _run_kernel(self, step: Step) -> None:
        if (kernel := kernels().get(step.kind)) is None:
            raise ReplayError(f"layer '{step.name}': {step.kind} layers cannot be replayed")
        compute = partial(kernel.function, Layer(step.layer, self._replay.unreadable))
        operands = [self._values.get(name) for name in step.inputs]
        try:
            results = self._chained(step, compute, operands) or self._whole(step, compute, operands)
        except (ReplayError, IndexError, ValueError) as error:
            raise ReplayError(f"layer '{step.name}': {error}") from error
        for name, result in zip(step.outputs, results, strict=True):
            if not _fits(result.shape, expected := self._structure.shapes[name]):
                raise ReplayError(
                    f"layer '{step.name}' gives {result.shape}, TensorRT says {expected}"
                )
            self._values[name] = result

    def _chained(self, step: Step, compute: Callable[..., Any], operands: list[Any]) -> list[Any]:
        """Gives the result of a pointwise layer on large tensors, as a `Chain` if it may wait."""
        name = step.outputs[0]
        if step.kind not in POINTWISE or self._hooks:
            return []
        if math.prod(shape := np.broadcast_shapes(*(x.shape for x in operands))) < LARGE:
            return []
        chain = Chain(lambda *xs: self._typed(step, name, compute(*xs)), operands, shape)
        may_wait = name in self._structure.only_read_pointwise and name not in self._kept
        return [chain if may_wait and chain.length < _LONGEST_CHAIN else chain.array()]

    def _whole(self, step: Step, compute: Callable[..., Any], operands: list[Any]) -> list[Array]:
        results = compute(*(x.array() if isinstance(x, Chain) else x for x in operands))
        pairs = zip(step.outputs, results if isinstance(results, tuple) else [results], strict=True)
        return [self._typed(step, name, np.asarray(result)) for name, result in pairs]

    def _typed(self, step: Step, name: str, array: Array) -> Array:
        dtype = self._structure.dtypes[name]
        if name in self._hooks:
            array = self._hooks[name](array)
        if dtype in dtypes.HALVES and not self._rounding:
            dtype = dtypes.FLOAT32
        elif dtype == dtypes.FLOAT16:
            is_moved = name not in self._hooks and step.kind in _MOVES
            array, dtype = array if is_moved else rounded_to_float16(array), dtypes.FLOAT32
        return working(dtypes.convert(array, dtype))

    def _run_loop(self, loop: Loop) -> None:
        count = int(self.value(loop.count)) if loop.count else None
        state = {step.outputs[0]: self.value(step.inputs[0]) for step in loop.recurrences}
        stacking = [step for step in loop.outputs if step.layer.kind.name != "LAST_VALUE"]
        collected: dict[str, list[Array]] = {step.name: [] for step in stacking}
        scanned = {step.outputs[0]: self._iterated(step, count) for step in loop.iterators}
        for trip in itertools.count():
            self._forget(loop.varying)
            self._values.update(state)
            if (count is not None and trip >= count) or (
                loop.condition and not self.value(loop.condition)
            ):
                break
            if trip == MAX_LOOP_TRIPS or any(trip >= len(items) for items in scanned.values()):
                raise ReplayError(f"the loop of '{loop.outputs[0].name}' does not end in time")
            self._values.update({name: items[trip] for name, items in scanned.items()})
            for step in stacking:
                collected[step.name].append(self.value(step.inputs[0]))
            state = {step.outputs[0]: self._next_state(step) for step in loop.recurrences}
        # Without a trip, the body must still tell the shape of what it would have stacked.
        self._values.update({n: np.zeros(x.shape[1:], x.dtype) for n, x in scanned.items()})
        results = {
            step.outputs[0]: self._stacked(step, collected[step.name])
            if step.name in collected
            else self.value(step.inputs[0])
            for step in loop.outputs
        }
        self._forget(loop.varying)
        self._values.update(results)

    def _forget(self, names: Iterable[str]) -> None:
        for name in names:
            self._values.pop(name, None)

    def _next_state(self, step: Step) -> Array:
        old, new = self._values[step.outputs[0]], self.value(step.inputs[1])
        if old.shape != new.shape:
            raise ReplayError(f"layer '{step.name}' goes from {old.shape} to {new.shape}")
        return new

    def _iterated(self, step: Step, count: int | None) -> Array:
        items = np.moveaxis(self.value(step.inputs[0]), step.layer.axis, 0)
        return items[:count][::-1] if step.layer.reverse else items

    def _stacked(self, step: Step, items: list[Array]) -> Array:
        length = int(self.value(step.inputs[1]))
        if len(items) > length:
            raise ReplayError(f"layer '{step.name}' has room for {length} of {len(items)} trips")
        like = items[0] if items else self.value(step.inputs[0])
        stacked = np.zeros((length, *like.shape), like.dtype)
        if items:
            stacked[: len(items)] = items[::-1] if step.layer.kind.name == "REVERSE" else items
        return np.moveaxis(stacked, 0, step.layer.axis)
