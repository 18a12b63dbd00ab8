"""Looks for another build of a network that TensorRT gets wrong, or cannot build."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from onnx2trt_layers.compiler.lowered import Lowered, lower_and_build
from onnx2trt_layers.errors import ConversionError, UsageError
from onnx2trt_layers.limits import MAX_SEARCH_SECONDS
from onnx2trt_layers.network import dtypes
from onnx2trt_layers.network.choices import ASKED_FOR
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.pipeline.trials import computing_nodes, fewest, quietly
from onnx2trt_layers.target.tensorrt import Plan

_log = logging.getLogger(__name__)

_REPAIRED = "Repaired: "

Built = tuple[Lowered, Plan]


@dataclass(frozen=True)
class _Way:
    #: Completes "Repaired: ..., so ".
    text: str
    #: Where it may be applied. None of them means the engine as a whole.
    nodes: Sequence[str]
    applied: Callable[[Settings, Sequence[str]], Settings]


def repaired(
    lower_with: Callable[[Settings], Lowered],
    faulty: Lowered,
    symptom: str,
    is_right: Callable[[Lowered, Plan], bool],
) -> Built | None:
    """Takes the first way that helps, at as few nodes as it can, and notes it in the network."""
    deadline = time.monotonic() + MAX_SEARCH_SECONDS
    found: list[Built] = []

    def helps(way: _Way, nodes: Sequence[str]) -> bool:
        where = f" ({len(nodes)} of {len(way.nodes)} nodes)" if nodes else ""
        _log.info("Repairing: trying whether it helps if %s%s", way.text, where)
        with quietly(), suppress(ConversionError, UsageError):
            built = lower_and_build(lower_with, way.applied(faulty.net.settings, nodes))
            if is_right(*built):
                found[:] = [built]
                return True
        return False

    for way in _ways(faulty):
        if helps(way, way.nodes):
            nodes = fewest(way.nodes, partial(helps, way))
            notes = found[0][0].net.notes
            notes |= repairs_of(faulty)
            notes[f"{_REPAIRED}{symptom}, so {way.text}."] = nodes
            return found[0]
        if time.monotonic() > deadline:
            break
    return None


def repairs_of(lowered: Lowered) -> dict[str, list[str]]:
    """The notes that tell of them."""
    return {text: at for text, at in lowered.net.notes.items() if text.startswith(_REPAIRED)}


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
    if faulty.net.settings.static_profile and faulty.net.settings.has_static_profile:
        yield _Way("the static profile is left out", (), _one_profile)
    if faulty.net.settings.builder.optimization_level is None:
        yield _Way("it is built at optimization level 0", (), _unoptimized)
    if narrow:
        yield _Way(
            "nodes compute in FP32, unfused",
            nodes,
            lambda settings, some: _unfused(_in_fp32(settings, some), some),
        )


def _unfused(settings: Settings, nodes: Sequence[str]) -> Settings:
    return replace(settings, unfused=settings.unfused.union(nodes))


def _in_form(choice: str, form: str, settings: Settings, nodes: Sequence[str]) -> Settings:
    return settings.with_forms({(choice, node): form for node in nodes})


def _in_fp32(settings: Settings, nodes: Sequence[str]) -> Settings:
    return settings.with_fp32_nodes(nodes, "TensorRT gets it wrong in 16 bits")


def _one_profile(settings: Settings, nodes: Sequence[str]) -> Settings:
    return replace(settings, static_profile=False, has_static_profile=False, barriers=frozenset())


def _unoptimized(settings: Settings, nodes: Sequence[str]) -> Settings:
    return replace(settings, builder=replace(settings.builder, optimization_level=0))
