import sys
from pathlib import Path

from onnx2trt_layers.target import cuda
from onnx2trt_layers.tuning.trial import main

folder, number, *device = sys.argv[1:]
cuda.select_device(device[0] if device else None)
main(Path(folder), number)
