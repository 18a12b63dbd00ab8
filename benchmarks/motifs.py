"""Runs each layer with each activation and each reader of it: python -m benchmarks.motifs

TensorRT fuses such chains by pattern, and random graphs seldom hold a whole one.
"""

import os
from collections import Counter
from itertools import product

from benchmarks.faults import RIGHT, attempt
from benchmarks.workers import run_isolated
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.target import cuda
from onnx2trt_layers.target.faults.entry import Reproducer
from onnx2trt_layers.target.target import Target
from onnx2trt_layers.target.tensorrt import describe, load_tensorrt

_SECONDS = 90
#: Each with the shapes of its input and its weights.
_LAYERS = {
    "linear": ("p = MatMul(x, w) a = Add(p, b)", (24, 64), (64, 64)),
    "batched linear": ("p = MatMul(x, w) a = Add(p, b)", (2, 24, 64), (64, 64)),
    "3x3": ("a = Conv<pads=[1,1,1,1]>(x, w, b)", (2, 64, 8, 64), (64, 64, 3, 3)),
    "1x1": ("a = Conv(x, w, b)", (2, 64, 8, 64), (64, 64, 1, 1)),
    "depthwise": ("a = Conv<group=64, pads=[1,1,1,1]>(x, w, b)", (2, 64, 8, 64), (64, 1, 3, 3)),
}
_ACTIVATIONS = {
    **{op: f"g = {op}(a)" for op in ("Identity", "Relu", "LeakyRelu", "Sigmoid", "HardSwish")},
    "SiLU": "s = Sigmoid(a) g = Mul(a, s)",
    "GELU": """r = CastLike(root, x) o = CastLike(unit, x) h = CastLike(half, x)
        d = Div(a, r) e = Erf(d) f = Add(e, o) m = Mul(a, f) g = Mul(m, h)""",
}
_READERS = {
    "gate": "y = Mul(g, z)",
    "square": "y = Mul(g, g)",
    "norm": "q = ReduceL2(g, one) y = Div(g, q)",
    "centring": "q = ReduceMean(g, last) y = Sub(g, q)",
    "residual": "q = Add(g, z) y = Relu(q)",
    "GLU": "u, v = Split<axis=1, num_outputs=2>(g) t = Sigmoid(v) y = Mul(u, t)",
    "scale": "q = Mul(g, b) y = Add(q, z)",
}
_CONSTANTS = """int64[1] one={1}, int64[1] last={-1},
    float root={1.4142135}, float unit={1}, float half={0.5}"""


def reproducer(layer: str, activation: str, reader: str, dtype: str) -> Reproducer:
    nodes, shape, weights = _LAYERS[layer]
    graph = f"""({dtype}{list(shape)} x, {dtype}{list(shape)} z) => (y) <{_CONSTANTS}> {{
        w = CastLike(W, x) b = CastLike(B, x) {nodes} {_ACTIVATIONS[activation]} {_READERS[reader]}
    }}"""
    return Reproducer(graph, {"W": weights, "B": (64,)})


def _attempt(motif: tuple[str, ...]) -> str:
    return attempt(reproducer(*motif), Target(load_tensorrt()))


def main() -> None:
    motifs = list(product(_LAYERS, _ACTIVATIONS, _READERS, ("float", "float16")))
    results = list(run_isolated(_attempt, motifs, os.cpu_count() or 1, _SECONDS, str, RIGHT.__ne__))
    trt = load_tensorrt()
    print(describe(trt), "without a GPU" if unusable_gpu(trt) else f"on {cuda.device_name()}")
    for motif, result in zip(motifs, results, strict=True):
        if result != RIGHT:
            print(f"{', '.join(motif)}: {result}")
    print(", ".join(f"{count} {result}" for result, count in Counter(results).items()))


if __name__ == "__main__":
    main()
