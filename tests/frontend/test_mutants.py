"""Damaged models convert or are refused: none crashes, hangs or ends in a traceback."""

import os
import resource
from collections import Counter

import numpy as np
import pytest

from tests.support.files import parse, run_python, save
from tests.support.graphs import Graph
from tests.support.mutants import MEMORY_CAP, mutant, outcomes

data = Graph().data

MODELS = {
    "vision": parse(
        """(float[n,2,6,8] x) => (float[n,3] y) {
            a = Pad<mode="reflect">(x, pads)
            b = Conv<strides=[2,1], pads=[1,0,1,0], group=1>(a, w, bias)
            c = BatchNormalization(b, bias, bias, bias, variance)
            d = MaxPool<kernel_shape=[2,2]>(c)
            e = ConvTranspose<strides=[2,2]>(d, up)
            f = Resize<mode="linear">(e, "", scales)
            g = AveragePool<kernel_shape=[3,2]>(f)
            y = ReduceMean<axes=[2,3], keepdims=0>(g)
        }""",
        pads=np.int64([0, 0, 1, 0, 0, 0, 1, 2]),
        w=data((3, 2, 3, 2)),
        bias=data(3),
        variance=np.float32([1, 2, 3]),
        up=data((3, 3, 2, 2)),
        scales=np.float32([1, 1, 2, 0.5]),
    ),
    "text": parse(
        """(int64[2,n] ids) => (float[2,n,2] y, int64[2,n,2] z) {
            a = Gather(table, ids)
            b = LayerNormalization(a, scale)
            c = Reshape(b, heads)
            d = Transpose<perm=[0,2,1,3]>(c)
            e = Softmax(d)
            s = Shape(a)
            f = Reshape(e, s)
            g, h = Split<axis=2>(f)
            i = Concat<axis=-1>(h, g)
            j = Slice(i, one, four, two)
            y, z = TopK(j, two)
        }""",
        table=data((9, 6)),
        scale=data(6),
        heads=np.int64([0, 0, 2, -1]),
        one=np.int64([1]),
        two=np.int64([2]),
        four=np.int64([4]),
    ),
    "control": parse(
        """(float[2,3] x, bool c) => (float[2,3] y) {
            q = QuantizeLinear(x, step)
            d = DequantizeLinear(q, step)
            f = my.Twice(d)
            l = Loop(trips, "", f) <body = b (int64 i, bool go, float[2,3] v) => (go, u) {
                u = Gemm<transB=1>(v, w)
            }>
            y = If(c) <then_branch = t () => (p) { p = Elu(l) },
                       else_branch = e () => (m) { m = Clip(l, step) }>
        }
        <domain: "my", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }""",
        step=np.float32(0.05),
        trips=np.int64(3),
        w=data((3, 3)),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_mutants(name):
    first = 1000 * int(os.environ.get("TEST_SEED", "0"))
    seeds = range(first, first + 100)
    contents = [MODELS[name].SerializeToString(), *(mutant(MODELS[name], n) for n in seeds)]
    original, *results = outcomes(contents)
    assert original == ("converted", "")
    failures = [
        f"{n}: {text}" for n, (end, text) in zip(seeds, results, strict=True) if end == "failed"
    ]
    assert not failures, "\n".join(failures)
    counts = Counter(end for end, _ in results)
    assert min(counts["converted"], counts["refused"]) >= 5


@pytest.mark.parametrize(
    ("body", "cause"),
    [("y = ConstantOfShape(s)", "too large"), ("y = Add(x, y)", "cycle")],
)
def test_the_command_refuses_under_a_memory_cap(tmp_path, body, cause):
    path = save(parse(f"(float[1] x) => (y) {{ {body} }}", s=np.int64([2**20] * 2)), tmp_path)
    result = run_python(
        *("-m", "onnx2trt_layers", "convert", path),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP)),
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    assert (result.returncode, cause in result.stderr) == (1, True)
    assert "Traceback" not in result.stderr
    assert list(tmp_path.iterdir()) == [path]
