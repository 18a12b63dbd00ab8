"""Convert each quantized model with no flags, and set its engine's error beside quantization's."""

import os
from collections.abc import Iterator

import numpy as np

import onnx2trt_layers
from benchmarks.workers import run_isolated
from models.catalog import fetch
from models.quantized import images
from onnx2trt_layers.accuracy.reference import Reference
from onnx2trt_layers.frontend.loading import load_model
from onnx2trt_layers.network import Array

_FORMS = {
    "resnet18": [
        "qdq",
        "qdq-uint8",
        "qdq-symmetric",
        "qdq-float-bias",
        "qoperator",
        "qoperator-uint8",
        "dynamic",
    ],
    "mobilenetv2": ["qdq", "qoperator-uint8"],
    "minilm": ["int8", "uint8", "4bit"],
}


def _inputs(original: str) -> dict[str, Array]:
    if original != "minilm":
        return {"image": np.concatenate(list(images(8, seed=1)))}
    ids = np.random.default_rng(0).integers(1000, 30000, (8, 64))
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


def _row(job: tuple[str, str]) -> list[str]:
    original, name = job
    try:
        engine = onnx2trt_layers.convert(fetch(name))
    except onnx2trt_layers.Error as error:
        return [" ".join(str(error).split())[:400]]
    feeds = _inputs(original)
    (ours,) = engine.run(feeds).values()
    (quantized,), (floats,) = (
        Reference(load_model(fetch(n))).run(feeds).values() for n in (name, original)
    )
    distances = (
        np.linalg.norm(other - quantized) / np.linalg.norm(quantized) for other in (ours, floats)
    )
    sizes = (fetch(name).stat().st_size, len(engine.plan))
    return [
        *(f"{distance:.1e}" for distance in distances),
        *(f"{size / 1e6:.1f}" for size in sizes),
    ]


def table(workers: int) -> Iterator[str]:
    """Relative L2 distances from onnxruntime's run of the quantized model, as Markdown."""
    jobs = [
        (original, f"{original}-{form}") for original, forms in _FORMS.items() for form in forms
    ]
    for original in _FORMS:
        fetch(original)
    yield "| Model | Engine | Float original | File, MB | Engine, MB |"
    yield "|---" * 5 + "|"
    rows = run_isolated(_row, jobs, workers, 600, lambda cause: [cause], lambda row: True)
    for (_, name), row in zip(jobs, rows, strict=True):
        yield f"| {' | '.join([name, *row])} |"


if __name__ == "__main__":
    for line in table(os.cpu_count() or 1):
        print(line, flush=True)
