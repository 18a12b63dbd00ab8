"""The catalogue of valid networks that a TensorRT gets wrong. docs/faults.md is made from it."""

from onnx2trt_layers.target.faults.control_flow import *  # noqa: F403
from onnx2trt_layers.target.faults.convolutions import *  # noqa: F403
from onnx2trt_layers.target.faults.entry import Fault as Fault
from onnx2trt_layers.target.faults.fusions import *  # noqa: F403
from onnx2trt_layers.target.faults.narrow_types import *  # noqa: F403
from onnx2trt_layers.target.faults.tensors import *  # noqa: F403

CATALOGUE = {entry.name: entry for entry in list(globals().values()) if isinstance(entry, Fault)}
