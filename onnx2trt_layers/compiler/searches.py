"""What the searches share that convert a model many times."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.limits import MAX_SEARCH_SECONDS
from onnx2trt_layers.network import DType, dtypes
from onnx2trt_layers.network.definition import LONGEST_LABEL
from onnx2trt_layers.target import log

Item = TypeVar("Item")

_STEP_LOGGERS = ("accuracy.check", "compiler.lowered", "pipeline.steps", "replay.evaluator")


@contextmanager
def quietly() -> Iterator[None]:
    """Keeps the steps of a trial, and what TensorRT prints of it, from the user."""
    thread = threading.get_ident()
    loggers = [logging.getLogger(f"onnx2trt_layers.{name}") for name in _STEP_LOGGERS]

    def is_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != thread

    for logger in loggers:
        logger.addFilter(is_elsewhere)
    try:
        with log.muted_stderr():
            yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_elsewhere)


def fewest(items: Sequence[Item], suffice: Callable[[list[Item]], bool]) -> list[Item]:
    """Drops ever shorter runs of `items`, which suffice as they are, while the rest still does.

    In the end none can be spared, unless time ran out.
    """
    deadline, kept, length = time.monotonic() + MAX_SEARCH_SECONDS, list(items), len(items)
    while length > 1:
        length = (min(length, len(kept)) + 1) // 2
        end = len(kept)
        while end > 0 and time.monotonic() < deadline:
            start = max(end - length, 0)
            if (rest := kept[:start] + kept[end:]) and suffice(rest):
                kept = rest
            end = start
    return kept


def computing_nodes(lowered: Lowered, types: Collection[DType] | None = None) -> list[str]:
    """The nodes that have layers for the inputs' data, or only layers that give these `types`."""
    net, labels = lowered.net, set()
    for name, layer in net.producers.items():
        is_typed = types is None or dtypes.from_tensorrt(layer.get_output(0).dtype) in types
        if is_typed and net.lineages[name].sources:
            labels.add(layer.metadata)
    nodes = dict.fromkeys(node.label for node in lowered.model.all_nodes())
    return [label for label in nodes if label[-LONGEST_LABEL:] in labels]
