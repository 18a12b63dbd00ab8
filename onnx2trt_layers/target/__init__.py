"""Which TensorRT and GPU a build is for: what it can do, and its known faults."""

from onnx2trt_layers.target.target import Capability, Target

__all__ = ["Capability", "Target"]
