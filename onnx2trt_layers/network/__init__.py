"""Values, symbolic sizes and the wrapper of a TensorRT network. Knows nothing of ONNX operators."""

from onnx2trt_layers.network.dims import Dim, Shape, Size
from onnx2trt_layers.network.dtypes import Array, DType
from onnx2trt_layers.network.network import Network, Operand, Value

__all__ = ["Array", "DType", "Dim", "Network", "Operand", "Shape", "Size", "Value"]
