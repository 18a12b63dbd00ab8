"""Evaluates a TensorRT network definition on the CPU, from its layers alone. Knows no ONNX."""

from onnx2trt_layers.replay.evaluator import Replay
from onnx2trt_layers.replay.kernel import ReplayError

__all__ = ["Replay", "ReplayError"]
