"""Time PP-OCRv4 det to its first result, in two new processes that share a kernel cache."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import onnx2trt_layers
from benchmarks.gpu import require_gpu
from models.catalog import fetch

_SHAPE = 1, 3, 640, 640


def _first_result(engine: str) -> None:
    began = time.perf_counter()
    loaded = onnx2trt_layers.load_engine(engine)  # Freeing it would wait for a compiler thread.
    loaded.run([np.zeros(_SHAPE, np.float32)])
    print(f"{time.perf_counter() - began:.2f} s", flush=True)


def main() -> None:
    require_gpu()
    with tempfile.TemporaryDirectory() as folder:
        engine = Path(folder, "det.engine")
        onnx2trt_layers.convert(fetch("ppocr-det"), verify=False).save(engine)
        for start in ("first", "second"):
            print(f"The {start} start: ", end="", flush=True)
            environment = os.environ | {"ONNX2TRT_KERNEL_CACHE": folder}
            subprocess.run(
                [sys.executable, "-m", __spec__.name, engine], env=environment, check=True
            )


if __name__ == "__main__":
    _first_result(sys.argv[1]) if sys.argv[1:] else main()
