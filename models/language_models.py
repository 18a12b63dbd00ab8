"""Language models with a key-value cache, as onnxruntime-genai's builder writes them."""

import subprocess
import sys
from pathlib import Path

import onnx

from models.downloads import FetchError

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def smollm2_int4(target: Path) -> None:
    """The builder needs no GPU."""
    folder = target.parent
    options = ["-p", "int4", "-e", "cuda", "-o", str(folder), "-c", str(folder / "downloads")]
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", SMOLLM2, *options]
    result = subprocess.run(
        [*command, "--extra_options", "hf_token=false"], capture_output=True, text=True
    )
    if result.returncode:
        raise FetchError(f"The builder failed; see models/README.md. {result.stderr[-300:]}")
    onnx.save(onnx.load(folder / "model.onnx"), target)
