"""Creates empty networks, and finds out by trial what a TensorRT can build."""

from collections.abc import Callable
from typing import Any

from onnx2trt_layers.errors import Unsupported
from onnx2trt_layers.network import log
from onnx2trt_layers.network.network import Network
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.network.values import Value

_trials: dict[tuple[str, Callable[[Network], Value]], bool] = {}


def new_network(trt: Any, settings: Settings | None = None) -> Network:
    builder = trt.Builder(log.logger(trt))
    typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    return Network(trt, builder.create_network(0 if typed is None else 1 << int(typed)), settings)


def trial_plan(trt: Any, fill: Callable[[Network], Value]) -> bytes | None:
    """The plan of the small static network that `fill` makes, if it builds."""
    net = new_network(trt)
    builder = net.definition.builder
    try:
        net.definition.mark_output(fill(net).tensor)
        with log.muted_stderr():
            plan = builder.build_serialized_network(net.definition, builder.create_builder_config())
    except Unsupported:
        plan = None
    log.take_errors()
    return None if plan is None else bytes(plan)


def can_build(trt: Any, fill: Callable[[Network], Value]) -> bool:
    """Probes a capability, once for each process. `fill` must be a module-level function."""
    key = trt.__name__, fill
    if key not in _trials:
        _trials[key] = trial_plan(trt, fill) is not None
    return _trials[key]
