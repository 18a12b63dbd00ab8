"""Stops a benchmark that needs a GPU before its long conversions, not after them."""

import sys

from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.target.tensorrt import load_tensorrt


def require_gpu() -> None:
    if reason := unusable_gpu(load_tensorrt()):
        sys.exit(f"This benchmark runs engines, and {reason}.")
