"""A copy of a one-plan detector that also gives out the floats behind its choices."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from onnx2trt_layers.compiler.lowered import Lowered, build_with_second_try
from onnx2trt_layers.compiler.stages.decisions import decisive_tensors, selects
from onnx2trt_layers.frontend.graph import Declared, Node
from onnx2trt_layers.layers.networks import new_network
from onnx2trt_layers.lowering.model_io import lower_model
from onnx2trt_layers.network import Array
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.passes.internal_nodes import INTERNAL
from onnx2trt_layers.replay import Noise
from onnx2trt_layers.replay.evaluator import Hook
from onnx2trt_layers.runtime.runner import Runner

Arrays = Mapping[str, Array]


def decisive_in(lowered: Lowered) -> list[str]:
    graph = lowered.model.graph
    types = {name: dtype for name, (dtype, _) in lowered.net.facts.tensors.items()}
    return decisive_tensors(graph, types) if any(map(selects, graph.nodes)) else []


def leading_corner(shape: Iterable[int]) -> Any:
    return *map(slice, shape), ...


class DecisiveOutputs:
    """Each tensor may be padded, so the copy gives its buffer and its true shape."""

    def __init__(self, lowered: Lowered, names: list[str]) -> None:
        self._lowered, self._names = lowered, names

    def replay(
        self,
        feeds: Arrays,
        noise: Noise | None,
        hooks: Mapping[str, Hook],
        swaps: Mapping[str, Hook],
    ) -> dict[str, Array]:
        """`hooks` go by tensors of the copy, and `swaps` by the decisive ones."""
        swapped = {f"{name}/buffer": swap for name, swap in swaps.items()}
        return self._trimmed(self.copy.replay(feeds, noise, {**hooks, **swapped}))

    def run(self, feeds: Arrays, **how: Any) -> dict[str, Array]:
        """Only the decisive tensors, from the GPU."""
        tensors = self._trimmed(self._runner.run(feeds, **how))
        return {name: tensors[name] for name in self._names}

    def _trimmed(self, tensors: Arrays) -> dict[str, Array]:
        corners = {name: leading_corner(tensors[f"{name}/shape"]) for name in self._names}
        return {**tensors, **{n: tensors[f"{n}/buffer"][at] for n, at in corners.items()}}

    @cached_property
    def copy(self) -> Lowered:
        return self._lower(self._lowered.net.settings)

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self._lowered.net.trt, build_with_second_try(self._lower, self.copy)[1])

    def _lower(self, settings: Settings) -> Lowered:
        lowered, graph = self._lowered, self._lowered.model.graph
        nodes = [
            Node("Buffer", INTERNAL, name, (name,), (f"{name}/buffer", f"{name}/shape"), {})
            for name in self._names
        ]
        outputs = (Declared(name) for node in nodes for name in node.outputs)
        graph = replace(graph, nodes=(*graph.nodes, *nodes), outputs=(*graph.outputs, *outputs))
        model, net = replace(lowered.model, graph=graph), new_network(lowered.net.target, settings)
        signature = lower_model(net, model, lowered.axes.shapes, lowered.constants)
        return replace(lowered, model=model, net=net, signature=signature)
