"""Measures the values that each node sees, to tell which nodes FP16 can hold."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeAlias

import numpy as np

from onnx2trt_layers.accuracy.check import Check
from onnx2trt_layers.accuracy.inputs.sample_set import wanted_shapes
from onnx2trt_layers.accuracy.reference.evaluation import ReferenceFailure
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.errors import ConversionError, UsageError
from onnx2trt_layers.lowering.precision import LARGEST_SAFE, finite_range
from onnx2trt_layers.lowering.sensitivity import keeps_own_types
from onnx2trt_layers.network import Array, dims, dtypes
from onnx2trt_layers.network.definition import LONGEST_LABEL
from onnx2trt_layers.replay import ReplayError
from onnx2trt_layers.runtime.bundle_steps import OutOfBounds

_log = logging.getLogger(__name__)

Arrays = Mapping[str, Array]
#: By node, the least and largest floats that it reads or writes.
Extremes: TypeAlias = dict[str, tuple[float, float]]

#: A node with such a layer beside others may hold larger values than it reads or writes.
_SHRINKING = {"UNARY", "REDUCE", "SOFTMAX"}
_IDLE = {"CONSTANT", "SHUFFLE", "SLICE", "CONCATENATION", "GATHER", "CAST", "SHAPE"}
#: Their results need no measuring of their own.
_KEEP_VALUES = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity")
#: Nodes with `_SHRINKING` layers are simulated where all tensors have so many elements at most.
_AFFORDABLE = 2**26
#: A table with so many rows is a vocabulary. Its special tokens come first or last, or are BERT's.
_VOCABULARY, _SPECIAL = 1000, (0, 1, 2, 3, 101, 102, -3, -2, -1)


def widened_ranges(check: Check, ranges: Extremes, feeds: Arrays) -> Extremes | None:
    """Measures on further inputs. Gives None unless they take another node out of FP16."""

    def unsafe(found: Extremes) -> set[str]:
        return {label for label, ends in found.items() if max(map(abs, ends)) > LARGEST_SAFE}

    wider = measure_ranges(check, [feeds])
    for label, ends in ranges.items():
        _widen(wider, label, np.array(ends))
    return wider if unsafe(wider) - unsafe(ranges) else None


def measure_ranges(check: Check, inputs: Sequence[Arrays] = ()) -> Extremes:
    """Measures the FP32 conversion that `check` was made for, on its own inputs or on `inputs`.

    onnxruntime gives the tensors between nodes, in the runs that the check needs anyway. What lies
    inside a node takes a simulation of its layers. A node that is never reached stays in FP32.
    """
    _log.debug("Looking for values that overflow FP16")
    lowered, given, reference = check.lowered, check.given, check.reference
    ranges: Extremes = {}
    graph, values, kinds = lowered.model.graph, lowered.net.values, _layer_kinds(lowered)
    floats = {name: value for name, value in values.items() if value.dtype == dtypes.FLOAT32}
    source = {name: name for name, value in floats.items() if value.array is None}
    for node in graph.nodes:
        if node.operator in _KEEP_VALUES and {*node.inputs[:1], *node.outputs} <= source.keys():
            source[node.outputs[0]] = source[node.inputs[0]]
    # Attention's weights are large tensors, and lie from 0 to 1.
    unit = np.array([0, 1], np.float32)
    chances = {node.outputs[0]: unit for node in graph.nodes if node.operator == "Softmax"}
    reference.measured = tuple(x for x in dict.fromkeys(source.values()) if x not in chances)
    try:
        samples = [*inputs] or [sample.feeds for sample in check.samples.samples]
        runs = [{**feeds, **chances, **reference.ranges(feeds)} for feeds in samples]
        with suppress(ReferenceFailure):
            for feeds in () if inputs or given else _with_special_tokens(lowered, samples):
                runs.append({**feeds, **chances, **reference.ranges(feeds)})
    except (ReferenceFailure, UsageError):  # It may not know a node that a plugin converts.
        reference.measured, runs = (), []
        samples = [*given, *(wanted.feeds(lowered) for wanted in wanted_shapes(lowered, given))]
    needs_layers = not runs or bool(lowered.model.functions)
    for node in graph.nodes:
        layers = kinds.get(node.label[-LONGEST_LABEL:])
        needs_layers |= any(node.subgraphs())
        for name in filter(floats.__contains__, (*node.inputs, *node.outputs) if layers else ()):
            arrays = [floats[name].array, *(run.get(source.get(name, name)) for run in runs)]
            for array in (array for array in arrays if runs and array is not None):
                _widen(ranges, node.label[-LONGEST_LABEL:], array)
    inner = (kinds.get(x.label[-LONGEST_LABEL:], []) for x in graph.nodes if not keeps_own_types(x))
    busy = ([kind for kind in layers if kind not in _IDLE] for layers in inner)
    if not needs_layers and any(len(x) > 1 and _SHRINKING.intersection(x) for x in busy):
        costs = (lowered.cost(lowered.ends[1] | lowered.axes.point_of(x)) for x in samples)
        samples = [x for x, cost in zip(samples, costs, strict=True) if cost <= _AFFORDABLE]
    elif not needs_layers:
        return ranges
    failures = [*_simulate(ranges, lowered, samples)]
    if needs_layers and len(failures) == len(samples) > 0:
        raise ConversionError(
            f"--fp16 must run the model to see which nodes fit, and that stops at {failures[0]}"
            "\n  Give inputs that the model accepts with --inputs, or use --bf16."
        )
    return ranges


def _with_special_tokens(lowered: Lowered, samples: Sequence[Arrays]) -> Iterator[Arrays]:
    """Random tokens miss those at a vocabulary's ends, which give by far the largest values.

    With its end-of-text token, T5's values are seven times as large as without.
    """
    tables = {
        name: rows
        for name, limits in lowered.net.facts.index_limits.items()
        if isinstance(rows := min(limits, key=lambda n: dims.bounds(n)[1]), int)
        if rows >= _VOCABULARY and name in lowered.net.inputs
    }
    roomy = (x for x in samples if all(x[name].size > len(_SPECIAL) for name in tables))
    if tables and (feeds := min(roomy, key=lambda x: x[min(tables)].size, default=None)):
        tokens = {name: feeds[name].copy() for name in tables}
        for name, array in tokens.items():
            array.reshape(-1)[1 : len(_SPECIAL) + 1] = np.mod(_SPECIAL, tables[name])
        yield {**feeds, **tokens}


def _layer_kinds(lowered: Lowered) -> dict[str, list[str]]:
    kinds = defaultdict(list)
    for step in (step for each in lowered.networks for step in each.replayer.structure.steps):
        if step.kind != "CONSTANT":
            kinds[step.layer.metadata].append(step.kind)
    return dict(kinds)


def _widen(ranges: Extremes, label: str, array: Array) -> None:
    (low, high), (least, most) = finite_range(array), ranges.get(label, (0.0, 0.0))
    ranges[label] = min(low, least), max(high, most)


def _simulate(ranges: Extremes, lowered: Lowered, samples: Sequence[Arrays]) -> Iterator[Exception]:
    """Widens `ranges` by what each layer reads and writes, and gives what stopped any run."""

    def run(network: Lowered, feeds: Arrays) -> Arrays:
        seen: Extremes = {}

        def observe(name: str, array: Array) -> Array:
            is_wide = array.dtype in (dtypes.FLOAT32, dtypes.FLOAT64)  # Some sum in float64.
            _widen(seen, name, array if is_wide else np.zeros(1))
            return array

        steps = network.replayer.structure.steps
        try:
            for name, array in feeds.items():
                observe(name, array)
            return network.replay(feeds, {x: partial(observe, x) for s in steps for x in s.outputs})
        finally:
            for step in steps:
                if step.kind != "CONSTANT" and not seen.keys().isdisjoint(step.outputs):
                    ends = [seen.get(name, (0, 0)) for name in (*step.inputs, *step.outputs)]
                    _widen(ranges, step.layer.metadata, np.array(ends))

    for feeds in samples:
        try:
            lowered.trace(feeds, run=run)
        except (OutOfBounds, ReplayError) as failure:
            yield failure
