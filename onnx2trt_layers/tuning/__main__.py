import sys
from pathlib import Path

from onnx2trt_layers.tuning.trial import main

main(Path(sys.argv[1]), sys.argv[2])
