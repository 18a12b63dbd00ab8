"""Takes an engine from the cache, or makes it and stores it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from onnx2trt_layers.pipeline.cache.entries import Entry
from onnx2trt_layers.pipeline.cache.keys import Uncacheable, key_of
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.runtime.engine import Engine

_log = logging.getLogger(__name__)


def through_cache(job: Job, folder: Path, make_engine: Callable[[Job], Engine]) -> Engine:
    try:
        entry = Entry(folder, key_of(job))
    except Uncacheable as reason:
        _log.warning("The cache is not used: %s", reason)
        return make_engine(job)
    if stored := entry.read():
        _log.info("Found the engine in the cache")
        return Engine(job.target.trt, stored[0], replace(stored[1], cached=True))
    engine = make_engine(job)
    assert engine.report is not None
    entry.write(engine.plan, engine.report)
    return engine
