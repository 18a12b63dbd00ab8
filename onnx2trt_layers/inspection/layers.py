"""Lists each node of a model beside the layers that it became."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.frontend.graph import Graph
from onnx2trt_layers.network.choices import Pick
from onnx2trt_layers.network.definition import LONGEST_LABEL
from onnx2trt_layers.replay.structure import Step

#: Longer arrays are shown by their type and shape.
_SHOWN_ELEMENTS = 8


@dataclass(frozen=True)
class LayerView:
    name: str
    #: Its place in the network, from 1.
    number: int
    kind: str
    #: The layer or the model input that feeds each input; None for one that is not set.
    inputs: tuple[str | None, ...]
    #: Each output's type and shape, with -1 for a dynamic axis.
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class NodeView:
    name: str
    #: None for the layers that adapt an input or an output of the model.
    operator: str | None
    attributes: dict[str, Any]
    #: Empty if the node was folded, or merged into a later one.
    layers: tuple[LayerView, ...]
    #: The forms that it got, if it has several.
    picks: tuple[Pick, ...] = ()


def inspect_network(lowered: Lowered) -> list[NodeView]:
    """Nodes that have one name cannot be told apart: the first lists the layers of all."""
    by_label = defaultdict(list)
    for number, step in enumerate(lowered.replayer.structure.steps, 1):
        by_label[step.layer.metadata].append(_layer(lowered, number, step))
    picks = defaultdict(list)
    for pick in lowered.picks:
        picks[pick.node].append(pick)
    views = [
        NodeView(
            node.label,
            node.operator,
            {name: _plain(value) for name, value in node.attributes.items()},
            tuple(by_label.pop(node.label[-LONGEST_LABEL:], ())),
            tuple(picks.pop(node.label, ())),
        )
        for node in lowered.model.all_nodes()
    ]
    return views + [NodeView(label, None, {}, tuple(rest)) for label, rest in by_label.items()]


def _layer(lowered: Lowered, number: int, step: Step) -> LayerView:
    structure = lowered.replayer.structure
    inputs = tuple(
        structure.producers[name].name if name in structure.producers else name or None
        for name in step.inputs
    )
    outputs = tuple(f"{structure.dtypes[n].name}{list(structure.shapes[n])}" for n in step.outputs)
    return LayerView(step.name, number, step.kind, inputs, outputs, _attributes(lowered, step))


def _attributes(lowered: Lowered, step: Step) -> dict[str, Any]:
    own = vars(type(step.layer)) if type(step.layer) is not lowered.net.trt.ILayer else {}
    attributes = {}
    for name in (name for name, member in own.items() if isinstance(member, property)):
        stored = lowered.replayer.unreadable.get((step.name, name))
        try:
            value = _plain(getattr(step.layer, name) if stored is None else stored)
        except (RuntimeError, TypeError, ValueError):  # Unset, or given by an input instead.
            continue
        if value is not None:
            attributes[name] = value
    return attributes


def _plain(value: Any) -> Any:
    """As JSON can hold it; None for what says nothing."""
    if isinstance(value, Graph):
        return f"{len(value.nodes)} nodes"
    if isinstance(value, np.ndarray):
        if value.size > _SHOWN_ELEMENTS:
            return f"{value.dtype.name}{list(value.shape)}"
        return _plain(value.tolist()) if value.size else None
    if isinstance(value, float):
        return float(str(np.float32(value))) if abs(value) < 2.0**128 else str(value)
    if isinstance(value, int | str):
        return value
    if hasattr(value, "name"):  # Enumerations, loops and conditionals.
        return str(value.name)
    return [_plain(value[i]) for i in range(len(value))] if hasattr(value, "__len__") else None
