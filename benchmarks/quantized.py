"""Convert each quantized model with no flags, and set its engine's error beside quantization's."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

import onnx2trt_layers
from benchmarks.workers import run_isolated
from models.catalog import fetch
from models.quantized import images
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.network import Array
from onnx2trt_layers.passes.order import load_model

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


# Four plain English sentences, in MiniLM's vocabulary.
_SENTENCES = [
    "1996 3194 4332 1037 3861 1997 1037 2395 2046 1037 2862 1997 1996"
    " 3765 1998 2111 1999 2009 1012",
    "2016 8461 12851 2247 1996 8638 1010 1998 2011 2257 2027 2018 6589 2058 1996 2327 1012",
    "2256 3345 2187 1996 2276 2702 2781 2397 2021 2145 3369 1999 1996 2103 2006 2051 1012",
    "3531 4604 2033 1996 3189 2077 5958 2061 2008 1045 2064 3191 2009 2058 1996 5353 1012",
]


def _samples(original: str) -> Iterator[dict[str, Array]]:
    if original != "minilm":
        yield from ({"image": image} for image in images(4, seed=1))
        return
    for sentence in _SENTENCES:
        ids = np.array([[101, *map(int, sentence.split()), 102]])
        yield {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def _row(job: tuple[str, str]) -> list[str]:
    original, name = job
    try:
        engine = onnx2trt_layers.convert(fetch(name))
    except onnx2trt_layers.Error as error:
        return [" ".join(str(error).split())[:400]]
    runners: tuple[Any, ...] = (
        *(Reference(load_model(fetch(n))) for n in (name, original)),
        engine,
    )
    distances = []
    for feeds in _samples(original):
        (quantized,), (floats,), (ours,) = (runner.run(feeds).values() for runner in runners)
        distances.append(
            [np.linalg.norm(y - quantized) / np.linalg.norm(quantized) for y in (ours, floats)]
        )
    (mean, to_floats), (worst, _) = np.mean(distances, 0), np.max(distances, 0)
    sizes = (fetch(name).stat().st_size, len(engine.plan))
    return [
        *(f"{n:.4f}" for n in (mean, worst, to_floats)),
        *(f"{size / 1e6:.1f}" for size in sizes),
    ]


def table(workers: int) -> Iterator[str]:
    """Relative L2 distances from onnxruntime's run of the quantized model, as Markdown."""
    jobs = [
        (original, f"{original}-{form}") for original, forms in _FORMS.items() for form in forms
    ]
    for original in _FORMS:
        fetch(original)
    yield "| Model | Engine, mean | Engine, worst | Float original, mean | File, MB | Engine, MB |"
    yield "|---" * 6 + "|"
    rows = run_isolated(_row, jobs, workers, 600, lambda cause: [cause], lambda row: True)
    for (_, name), row in zip(jobs, rows, strict=True):
        yield f"| {' | '.join([name, *row])} |"


if __name__ == "__main__":
    for line in table(os.cpu_count() or 1):
        print(line, flush=True)
