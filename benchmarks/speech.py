"""Piper's real-time factor beside onnxruntime's on the CPU: python -m benchmarks.speech [VOICE]

The factor is the time of a whole call, from and to NumPy arrays, over the length of its audio.
"""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnxruntime

import onnx2trt_layers
from benchmarks.gpu import require_gpu
from models.catalog import fetch
from onnx2trt_layers.network import Array
from onnx2trt_layers.target import cuda

SAMPLE_RATE = 22050
#: Spelled roughly as they sound: Piper's symbols for phonemes include the Latin letters.
SENTENCES = (
    "helo wold.",
    "de kwik braun foks dzamps over de leizi dog, and den it rests.",
    "wen de sanlait straiks reindrops in di er, dei akt as a prism and form a reinbo, "
    "wit its pas hai abav, and its tu ends bijond de horaizon.",
)
_PAD, _START, _END = 0, 1, 2
_IDS = {" ": 3, ",": 8, ".": 10} | {c: 14 + i for i, c in enumerate("abcdefhijklmnopqrstuvwxyz")}
_IDS["g"] = 66


def piper_inputs(sentence: str, scales: Sequence[float] = (0.667, 1, 0.8)) -> dict[str, Array]:
    """`scales` are those of the audio's noise, of its length, and of the durations' noise."""
    ids = [_START, _PAD, *(n for letter in sentence for n in (_IDS[letter], _PAD)), _END]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array(scales, np.float32),
    }


def real_time_factor(speak: Callable[[], Array], repeats: int) -> float:
    speak()
    factors = []
    for _ in range(repeats):
        start = time.perf_counter()
        audio = speak()
        factors.append((time.perf_counter() - start) * SAMPLE_RATE / audio.size)
    return statistics.median(factors)


def main(voice: str = "piper") -> None:
    require_gpu()
    path = fetch(voice)
    engine = onnx2trt_layers.convert(path, verify=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def ours(feeds: dict[str, Array]) -> Array:
        return np.asarray(engine.run(feeds)["output"])

    def theirs(feeds: dict[str, Array]) -> Array:
        return np.asarray(session.run(None, feeds)[0])

    print(f"{voice} on {cuda.device_name()}, with its usual noise")
    print("| Symbols | Audio, s | Engine | onnxruntime (CPU) |\n|---|---|---|---|")
    for feeds in map(piper_inputs, SENTENCES):
        engine_factor = real_time_factor(partial(ours, feeds), 50)
        cpu_factor = real_time_factor(partial(theirs, feeds), 10)
        seconds = theirs(feeds).size / SAMPLE_RATE
        print(f"| {feeds['input'].size} | {seconds:.1f} | {engine_factor:.4f} | {cpu_factor:.4f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
