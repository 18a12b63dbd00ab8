"""Lowers a model in the precision that the settings ask for, measuring first where that is FP16."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnx2trt_layers.engine.profiles import ShapeRequest
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.lowered import Lowered
from onnx2trt_layers.lowering.precision import is_named
from onnx2trt_layers.network import Array
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.stages.planning import lower_in_stages


def lower_in_precision(
    trt: Any,
    model: Model,
    request: ShapeRequest | None,
    samples: Sequence[Mapping[str, Array]],
    settings: Settings,
) -> Lowered:
    settings = measured(trt, model, request, samples, settings)
    return lower_in_stages(trt, model, request, samples, settings=settings)


def measured(
    trt: Any,
    model: Model,
    request: ShapeRequest | None,
    samples: Sequence[Mapping[str, Array]],
    settings: Settings,
) -> Settings:
    """The settings, checked against the model, with the ranges that FP16 needs."""
    graphs = [model.graph, *(function.body for function in model.functions.values())]
    for pattern in settings.keep_fp32:
        if not any(is_named(node, [pattern]) for graph in graphs for node in graph.all_nodes()):
            raise UsageError(f"No node has the name or operator type '{pattern}', to keep in FP32.")
    if settings.precision == "fp16":
        from onnx2trt_layers.accuracy.overflow import measure_ranges

        wide = lower_in_stages(
            trt, model, request, samples, settings=replace(settings, precision=None)
        )
        settings = replace(settings, ranges=measure_ranges(wide, samples))
    return settings
