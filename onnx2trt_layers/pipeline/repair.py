"""Looks for another build of a network that TensorRT gets wrong, or cannot build."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from onnx2trt_layers.compiler.lowered import Lowered, lower_and_build
from onnx2trt_layers.compiler.searches import computing_nodes, fewest, quietly
from onnx2trt_layers.errors import ConversionError, UsageError
from onnx2trt_layers.limits import MAX_SEARCH_SECONDS
from onnx2trt_layers.network import dtypes
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.network.choices import ASKED_FOR
from onnx2trt_layers.pipeline.attempts import Result
from onnx2trt_layers.target.tensorrt import Plan

_log = logging.getLogger(__name__)

#: A repaired engine may show a further fault, on inputs that the first kept it from reaching.
_MOST_REPAIRS = 3


@dataclass(frozen=True)
class _Way:
    #: Completes "Repaired: ..., so ".
    text: str
    #: Where it may be applied. None of them means the engine as a whole.
    nodes: Sequence[str]
    applied: Callable[[Attempt, Sequence[str]], Attempt]


def repaired(
    failed: Result, symptom: str, is_right: Callable[[Lowered, Plan], bool] | None = None
) -> Attempt | None:
    """Takes the first way that helps, at as few nodes as it can. Without `is_right`, any build."""
    deadline, attempt = time.monotonic() + MAX_SEARCH_SECONDS, failed.attempt

    def helps(way: _Way, nodes: Sequence[str]) -> bool:
        where = f" ({len(nodes)} of {len(way.nodes)} nodes)" if nodes else ""
        _log.info("Repairing: trying whether it helps if %s%s", way.text, where)
        with quietly(), suppress(ConversionError, UsageError):
            built = lower_and_build(failed.profiled.lower, way.applied(attempt, nodes))
            return is_right is None or is_right(*built)
        return False

    for way in _ways(failed.lowered) if len(attempt.repairs) < _MOST_REPAIRS else ():
        if (told := f"Repaired: {symptom}, so {way.text}.") in attempt.repairs and not way.nodes:
            continue
        if helps(way, way.nodes):
            nodes = fewest(way.nodes, partial(helps, way))
            if set(nodes) <= set(before := attempt.repairs.get(told, ())) and before:
                continue  # It passed the trial by luck, as it had failed with the same repair.
            repairs = {**attempt.repairs, told: (*before, *nodes)}
            return replace(way.applied(attempt, nodes), repairs=repairs)
        if time.monotonic() > deadline:
            break
    return None


def _ways(faulty: Lowered) -> Iterator[_Way]:
    """Those that cost the least speed come first."""
    if nodes := computing_nodes(faulty):
        yield _Way("fusion is stopped", nodes, _unfused)
    others: dict[tuple[str, str], list[str]] = {}
    for pick in faulty.picks:
        for form in pick.alternatives if pick.reason != ASKED_FOR else ():
            others.setdefault((pick.choice, form), []).append(pick.node)
    for (choice, form), picked in others.items():
        yield _Way(f"the {choice} takes the form '{form}'", picked, partial(_in_form, choice, form))
    if narrow := computing_nodes(faulty, dtypes.HALVES):
        yield _Way("nodes compute in FP32", narrow, _in_fp32)
    if faulty.net.settings.static_profile and faulty.net.attempt.has_static_profile:
        yield _Way("the static profile is left out", (), _one_profile)
    if faulty.net.settings.builder.optimization_level is None:
        yield _Way("it is built at optimization level 0", (), _unoptimized)
    if narrow:
        yield _Way(
            "nodes compute in FP32, unfused",
            nodes,
            lambda attempt, some: _unfused(_in_fp32(attempt, some), some),
        )


def _unfused(attempt: Attempt, nodes: Sequence[str]) -> Attempt:
    return replace(attempt, unfused=attempt.unfused.union(nodes))


def _in_form(choice: str, form: str, attempt: Attempt, nodes: Sequence[str]) -> Attempt:
    return attempt.with_forms({(choice, node): form for node in nodes})


def _in_fp32(attempt: Attempt, nodes: Sequence[str]) -> Attempt:
    return attempt.with_fp32_nodes(nodes, "TensorRT gets it wrong in 16 bits")


def _one_profile(attempt: Attempt, nodes: Sequence[str]) -> Attempt:
    return attempt.with_settings(static_profile=False)


def _unoptimized(attempt: Attempt, nodes: Sequence[str]) -> Attempt:
    return attempt.with_settings(builder=replace(attempt.settings.builder, optimization_level=0))
