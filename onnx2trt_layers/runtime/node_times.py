"""Shares an engine's time out among the ONNX nodes that its kernels came from."""

import json
import re
from collections import defaultdict
from typing import Any

from onnx2trt_layers.runtime.runner import Runner
from onnx2trt_layers.runtime.signature import Feeds
from onnx2trt_layers.runtime.timing import time_layers

_SEPARATORS = re.compile("[\x1e\x1f]")


def time_nodes(trt: Any, runner: Runner, feeds: Feeds) -> dict[str, float]:
    """Milliseconds by node. Only a plan built with `BuilderSettings.detailed` knows its nodes."""
    inspector = runner.engine.create_engine_inspector()
    information = json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON))
    return share_out(time_layers(trt, runner, feeds), information["Layers"])


def share_out(times: dict[str, float], layers: list[Any]) -> dict[str, float]:
    """A fused kernel's time goes in equal parts to its nodes; one with none keeps its own name."""
    sources = {
        layer["Name"]: layer.get("Metadata", "") for layer in layers if isinstance(layer, dict)
    }
    totals: defaultdict[str, float] = defaultdict(float)
    for kernel, milliseconds in times.items():
        nodes = set(filter(None, _SEPARATORS.split(sources.get(kernel, "")))) or {kernel}
        for node in nodes:
            totals[node] += milliseconds / len(nodes)
    return dict(sorted(totals.items(), key=lambda item: -item[1]))
