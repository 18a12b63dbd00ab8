"""Refit MiniLM on the GPU, and time it beside a rebuild: `python -m benchmarks.refit [fp16]`."""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from benchmarks.gpu import require_gpu
from models.catalog import fetch
from onnx2trt_layers import Engine, api
from onnx2trt_layers.frontend.protos import all_tensors, copy_of
from onnx2trt_layers.runtime.runner import Runner
from onnx2trt_layers.runtime.timing import measure

_SHAPE = 8, 128


def fine_tuned(model: onnx.ModelProto, seed: int = 0) -> onnx.ModelProto:
    """Each weight moves by about a tenth."""
    model, random = copy_of(model), np.random.default_rng(seed)
    for tensor in all_tensors(model):
        array = numpy_helper.to_array(tensor)
        if array.dtype.kind == "f" and array.size > 4:
            moved = array * random.normal(1, 0.1, array.shape)
            tensor.CopyFrom(numpy_helper.from_array(moved.astype(array.dtype), tensor.name))
    return model


def _timed(title: str, make: Callable[[], Engine]) -> Engine:
    began = time.perf_counter()
    engine = make()
    print(f"{title}: {time.perf_counter() - began:.2f} s, {len(engine.plan) / 1e6:.1f} MB")
    return engine


def main(precision: str | None = None) -> None:
    require_gpu()
    old = onnx.load(fetch("minilm"))
    new = fine_tuned(old)
    convert = partial(api.convert, precision=precision, verify=False)
    first = _timed("First build, refittable", partial(convert, old, refit=True))
    _timed("Rebuild, refittable", partial(convert, new, refit=True))
    plain = _timed("Rebuild, plain", partial(convert, new))
    refitted = _timed("Refit", partial(api.refit, new, first, verify=False))
    assert refitted.report is not None
    print(refitted.report.notes[-1].text)
    tokens = np.random.default_rng(0).integers(1000, 30000, _SHAPE)
    feeds = {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": 0 * tokens,
    }
    (right,) = onnxruntime.InferenceSession(new.SerializeToString()).run(None, feeds)
    for title, engine in ("refitted", refitted), ("plain", plain), ("first", first):
        runner = Runner(engine._trt, engine.plan)
        (latency,) = measure([runner], [feeds])
        (got,) = runner.run(feeds).values()
        error = np.linalg.norm(got - right) / np.linalg.norm(right)
        print(f"The {title} engine: {latency.median:.3f} ms, {error:.2g} from onnxruntime.")


if __name__ == "__main__":
    main(*sys.argv[1:])
