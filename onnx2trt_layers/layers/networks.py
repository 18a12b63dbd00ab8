"""Creates networks, and finds out by trial what a TensorRT can build."""

from collections.abc import Callable
from typing import Any

from onnx2trt_layers.errors import Unsupported
from onnx2trt_layers.layers.elementwise.operations import binary, unary
from onnx2trt_layers.network import Network, Value
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.network.network import Operators
from onnx2trt_layers.target.target import Capability, Target, trial_plan


def new_network(target: Target, attempt: Attempt | None = None, definition: Any = None) -> Network:
    """An empty network, or one that adds to the user's own INetworkDefinition."""
    definition = target.create_network() if definition is None else definition
    net = Network(target, definition, attempt or Attempt(), Operators(binary, unary))
    net.weights.refittable = net.settings.builder.refittable
    return net


def trial_build(fill: Callable[[Network], Value]) -> Capability:
    """The capability to build the small static network that `fill` makes."""

    def builds(target: Target) -> bool:
        net = new_network(target)
        try:
            net.definition.mark_output(fill(net).tensor)
        except Unsupported:
            return False
        return trial_plan(net.definition) is not None

    return Capability(builds)
