"""The least check with NVIDIA's parser: a build, one run of its engine, and one of onnxruntime.

Arguments: the model, and the `min`, `opt` and `max` shapes of its inputs as JSON.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import onnxruntime

from onnx2trt_layers.bench.peer import build_with_parser
from onnx2trt_layers.runtime.profiles import Profile, Range
from onnx2trt_layers.runtime.runner import Runner
from onnx2trt_layers.target.tensorrt import load_tensorrt


def main(model: str, ranges: str) -> None:
    trt, random = load_tensorrt(), np.random.default_rng(0)
    shapes = {
        name: Range(*(tuple(ends[end]) for end in Range._fields))
        for name, ends in json.loads(ranges).items()
    }
    runner = Runner(trt, build_with_parser(trt, Path(model), Profile(shapes)))
    feeds = {
        port.name: random.uniform(1, 2, shapes[port.name].opt).astype(port.dtype)
        for port in runner.signature.inputs
    }
    engines, options = runner.run(feeds), onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    pairs = zip(engines.values(), session.run(None, feeds), strict=True)
    print("The largest error is", max(np.abs(a - b).max() for a, b in pairs))


if __name__ == "__main__":
    main(*sys.argv[1:])
