"""The fuzzer, and the wrong engines that random graphs have shown."""

from dataclasses import replace

import pytest

from benchmarks.faults import attempt as attempt_reproducer
from benchmarks.faults import lower_reproducer
from benchmarks.fuzz.attempts import RIGHT, attempt, job_of
from benchmarks.fuzz.graphs import FEWEST_NODES, MOST_NODES, random_case
from benchmarks.fuzz.shrinking import shrunk
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.target import faults
from onnx2trt_layers.target.faults.entry import Reproducer
from tests.support.harness import target

FOUND = {
    "a product cast to integers": Reproducer(
        "(float[16, 16] x) => (y) { p = Gemm<transB = 1>(x, w, b) y = Cast<to = 6>(p) }",
        {"w": (10, 16), "b": (10,)},
    ),
    "a scaled convolution cast to integers": Reproducer(
        """(float[2, 6, 17, 7] x) => (y) <float scale = {2.371}, int64 three = {3}> {
            c = Conv<group = 2, strides = [3, 1], pads = [1, 0, 0, 0], dilations = [1, 2]>(x, w)
            s = Mul(c, scale) i = Cast<to = 7>(s) j = Add(i, three) y = Cast<to = 1>(j)
        }""",
        {"w": (4, 3, 2, 1)},
    ),
    "a softmax, then a maximum over two axes": Reproducer(
        """(float[1, 2, 6] x, float[1, 2, 6] d) => (y) <int64[2] axes = {1, 2}> {
            s = Softmax<axis = 1>(x) q = Div(s, d) y = ReduceMax<keepdims = 0>(q, axes)
        }"""
    ),
    "a tensor times its first row, normalized": Reproducer(
        """(float[2, 12, 10] x) => (y) <int64[1] zero = {0}, int64[1] one = {1}> {
            s = Slice(x, zero, one, one) q = Mul(s, x) y = LayerNormalization<axis = 1>(q, g)
        }""",
        {"g": (12, 10)},
    ),
    **{
        f"a nearest resize at a tie, {mode}": Reproducer(
            f"""(float[n, 2, t] x) => (y) <int64[1] eight = {{8}}> {{
                lead = Shape<end = 2>(x) sizes = Concat<axis = 0>(lead, eight)
                y = Resize<mode = "nearest", nearest_mode = "{mode}",
                           coordinate_transformation_mode = "pytorch_half_pixel">(x, , , sizes)
            }}""",
            feeds=[{"x": shape} for shape in ((1, 2, 240), (3, 2, 285), (1, 2, 56), (1, 2, 120))],
            exact=True,
        )
        for mode in ("round_prefer_ceil", "floor")
    },
    "a strided convolution that gives one pixel": Reproducer(
        """(float[n, 128, 2, 2] x) => (y) {
            a = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, v, bias) b = Relu(a)
            c = Conv<pads = [1, 1, 1, 1]>(b, w, bias) y = Relu(c)
        }""",
        {"v": (128, 128, 3, 3), "w": (128, 128, 3, 3), "bias": (128,)},
        [{"x": (n, 128, 2, 2)} for n in (1, 3, 16, 8, 2)],
    ),
    "a number added to a static 1-D convolution": Reproducer(
        "(float[1, 3, 8] x) => (y) <float[1] k = {0.3}> { c = Conv(x, w) y = Add(k, c) }",
        {"w": (4, 3, 3)},
    ),
    "a backward slice of one element, after a reduction": Reproducer(
        """(float[3, 6, 9] x) => (y) <int64[1] last = {-1}, int64[1] far = {-99}> {
            r = ReduceMin(x, last) y = Slice(r, last, far, last, last)
        }"""
    ),
    "a short softmax times a column": Reproducer(
        "(float[6, 8] x) => (y) { s = Softmax<axis = 0>(x) y = MatMul(s, w) }", {"w": (8, 1)}
    ),
    "an input that is convolved, and shrunk": Reproducer(
        """(float[2, 8, 16, 8] x) => (y, z) <float[4] scales = {1, 1, 0.5, 0.5}> {
            y = Conv(x, w) r = Resize(x, , scales) z = Conv(r, w)
        }""",
        {"w": (4, 8, 3, 3)},
    ),
    "a dynamic product with a transpose, then a 1-D pool": Reproducer(
        """(float[n, 16, t] x, float[n, 16, t] z) => (y) {
            r = Transpose<perm = [0, 2, 1]>(z) p = MatMul(x, r)
            m = MaxPool<kernel_shape = [3], pads = [1, 2], strides = [3]>(p) y = Ceil(m)
        }""",
        feeds=[dict.fromkeys("xz", shape) for shape in ((3, 16, 8), (6, 16, 11))],
    ),
    **{
        f"a product, {step}, then a cast to integers": Reproducer(
            f"""(float[3, 1, 24] x) => (y) <int64[1] one = {{1}}, int64 three = {{3}}> {{
                p = MatMul(x, w) m = {step} i = Cast<to = 7>(m) j = Mul(i, three)
                y = Cast<to = 1>(j)
            }}""",
            {"w": (24, 3)},
        )
        for step in ("MaxPool<kernel_shape = [1]>(p)", "ReduceSum(p, one)", "CumSum(p, one)")
    },
    "a large group normalization in 48 groups": replace(
        faults.GROUP_KERNEL.reproducer,
        graph=faults.GROUP_KERNEL.reproducer.graph.replace("2, 64, -1", "2, 48, -1").replace(
            "2, 64, 128", "2, 96, 128"
        ),
        weights={
            "v": (96, 8, 3, 3),
            "w": (8, 96, 3, 3),
            "n": (48,),
            **dict.fromkeys("sb", (96, 1, 1)),
        },
    ),
    "a short softmax of one sample, joined and normalized": Reproducer(
        """(float16[2, 6, 30] x, float16[1, 6, 30] more) => (y, z)
        <int64[1] zero = {0}, int64[1] one = {1}> {
            t = Tanh(x) z = Flatten(t) d = Sub(t, x) c = Slice(d, zero, one, zero)
            s = Softmax<axis = 1>(c) j = Concat<axis = 0>(s, more)
            w16 = CastLike(w, x) m = Mul(j, w16) y = LayerNormalization(m, w16)
        }""",
        {"w": (30,)},
    ),
    **{
        f"a volume in groups of one channel, after {step}": Reproducer(
            f"""(float[3, 64, 3, 3, 2] x) => (y) <int64[3] flat = {{0, 64, -1}}> {{
                t = {step}(x) r = Reshape(t, flat) i = InstanceNormalization(r, v, v)
                s = Shape(t) k = Reshape(i, s) y = Mul(k, w)
            }}""",
            {"v": (64,), "w": (64, 1, 1, 1)},
        )
        for step in ("Relu", "Transpose<perm = [0, 1, 3, 2, 4]>")
    },
    "groups of one channel, narrowed before their normalization": Reproducer(
        """(float[3, 32, 15, 1] x) => (y) <int64[3] flat = {0, 32, -1}> {
            r = Reshape(x, flat) h = Cast<to = 10>(r) v16 = CastLike(v, h) w16 = CastLike(w, h)
            zeros = Sub(v16, v16) ones = Exp(zeros) i = InstanceNormalization(h, ones, zeros)
            s = Shape(x) k = Reshape(i, s) m = Mul(k, w16) y = Add(m, w16)
        }""",
        {"v": (32,), "w": (32, 1, 1)},
    ),
    "a 3-D convolution, padded with a number": Reproducer(
        """(float[3, 64, 8, 8, 8] x) => (y) <int64[2] pads = {0, 1}, float half = {0.5},
            int64[1] last = {4}> {
            c = Conv<dilations = [1, 2, 1], pads = [1, 1, 1, 1, 1, 1], strides = [1, 2, 3]>(x, v)
            p = Pad(c, pads, half, last)
            y = Conv<group = 2, pads = [0, 0, 0, 0, 1, 0], strides = [2, 2, 3]>(p, w)
        }""",
        {"v": (64, 64, 3, 3, 3), "w": (64, 32, 1, 3, 1)},
    ),
    "a short minimum, two short normalizations and a mean": Reproducer(
        """(float[2, 64, 2, 1, 7] x) => (y, a) <int64[1] axis = {2}> {
            t = Transpose<perm = [1, 0, 4, 3, 2]>(x) m = ReduceMin(t, axis)
            a = LayerNormalization(m, s, b) c = LayerNormalization(a, u, v) y = GlobalAveragePool(c)
        }""",
        dict.fromkeys("sbuv", (2,)),
    ),
    "a normalization that is an output, and shrunk": Reproducer(
        """(float[3, 6, 7, 8] x) => (y, a) <float[4] scales = {1, 1, 0.5, 0.5}> {
            a = LayerNormalization(x, s, b) y = Resize(a, , scales)
        }""",
        dict.fromkeys("sb", (8,)),
    ),
    "a ConvTranspose that is cropped to less than its stride": Reproducer(
        """(float[1, 8, 2, 3] x) => (y) {
            y = ConvTranspose<strides = [3, 2], pads = [2, 1, 2, 2]>(x, w)
        }""",
        {"w": (8, 4, 3, 5)},
    ),
    "groups of one channel, after a product of rows": Reproducer(
        """(float16[1, 64, 17, 17] x) => (y) <int64[3] flat = {0, 64, -1}, int64[2] rows = {-1, 17},
            int64[4] image = {1, 64, 17, 64}> {
            u16 = CastLike(u, x) v16 = CastLike(v, x) w16 = CastLike(w, x)
            matrix = Reshape(x, rows) p = MatMul(matrix, u16) t = Reshape(p, image)
            zeros = Sub(v16, v16) ones = Exp(zeros) r = Reshape(t, flat)
            i = InstanceNormalization(r, ones, zeros) k = Reshape(i, image)
            m = Mul(k, w16) y = Add(m, w16)
        }""",
        {"u": (17, 64), "v": (64,), "w": (64, 1, 1)},
    ),
    "a product that is read twice, once as integers": Reproducer(
        """(float[2, 5, 8] a, float[2, 8, 5] b, float[2, 5, 5] c) => (y) {
            p = MatMul(a, b) m = Max(p, c) i = Cast<to = 6>(m) f = Cast<to = 1>(i) y = Min(f, p)
        }"""
    ),
    "a dynamic convolution whose largest input gives one pixel": Reproducer(
        "(float[n, 8, h, t] x) => (y) { y = Conv<strides = [5, 5], pads = [1, 0, 0, 0]>(x, w, b) }",
        {"w": (32, 8, 3, 3), "b": (32,)},
        [{"x": shape} for shape in ((1, 8, 2, 3), (9, 8, 6, 4), (4, 8, 5, 3))],
    ),
    "a square kernel on a dynamic column": Reproducer(
        "(float[n, 32, h, 1] x) => (y) { y = Conv<group = 4, pads = [1, 1, 1, 1]>(x, w, b) }",
        {"w": (32, 8, 3, 3), "b": (32,)},
        [{"x": shape} for shape in ((1, 32, 1, 1), (3, 32, 3, 1))],
    ),
    "a grouped ConvTranspose of stride 1, then a norm": Reproducer(
        """(float[2, 4, 8, 5] x) => (y) <int64[1] last = {-1}> {
            c = ConvTranspose<group = 2>(x, w) y = ReduceL2(c, last)
        }""",
        {"w": (4, 3, 3, 2)},
    ),
    **{
        f"a linear layer, ReLU and {name}": Reproducer(
            f"""(float[11, 56] x, float[11, 64] gate) => (y) <int64[1] last = {{-1}}> {{
                p = MatMul(x, w) a = Add(p, b) r = Relu(a) {nodes}
            }}""",
            {"w": (56, 64), "b": (64,)},
        )
        for name, nodes in [
            ("a gate", "y = Mul(r, gate)"),
            ("a norm", "n = ReduceL2(r, last) g = Div(r, n) y = Add(g, gate)"),
        ]
    },
    "a linear layer and SiLU, cast to 16 bits and back": Reproducer(
        """(float[6, 8] x) => (y) {
            p = MatMul(x, w) s = Sigmoid(p) m = Mul(p, s) h = Cast<to = 10>(m) y = Cast<to = 1>(h)
        }""",
        {"w": (8, 8)},
    ),
    "a HardSigmoid at its corner, where its slope is rounded": Reproducer(
        "(float16[3] x) => (y) { y = HardSigmoid<alpha = 0.4>(x) }",
        feeds=[{"x": [-1.25, 0.3, 2]}],
    ),
    "a volume that leaves one pixel, then two": Reproducer(
        "(float[1, 32, n, 3, 3] x) => (y) { y = Conv(x, w, b) }",
        {"w": (32, 32, 3, 3, 3), "b": (32,)},
        [{"x": (1, 32, n, 3, 3)} for n in (3, 4)],
    ),
}


@pytest.mark.parametrize("name", FOUND)
def test_it_is_right_without_a_repair(name):
    assert attempt_reproducer(FOUND[name], target) == RIGHT


@pytest.mark.parametrize(
    ("name", "kind", "shape"),
    [
        ("groups of one channel, narrowed before", "NORMALIZATION", (3, 32, 15, 1)),
        ("groups of one channel, after", "NORMALIZATION", (1, 64, 17, 64)),
        ("a dynamic convolution whose largest", "CONVOLUTION", (-1, 72, 1, 1)),
    ],
)
def test_the_faulty_kernel_gets_another_shape(name, kind, shape):
    (found,) = (FOUND[each] for each in FOUND if each.startswith(name))
    net = lower_reproducer(found, target, Attempt(Settings(forms={"convolution": "layer"}))).net
    (layer,) = (x for x in net.producers.values() if net.kind_of(x) == kind)
    assert tuple(layer.get_input(0).shape) == shape


@pytest.mark.parametrize("name", [name for name in FOUND if name.startswith("a linear layer")])
def test_a_linear_layer_is_kept_from_the_faulty_kernel(name):
    net = lower_reproducer(FOUND[name], target, Attempt()).net
    unary = [layer.op.name for layer in net.producers.values() if net.kind_of(layer) == "UNARY"]
    assert unary.count("NEG") == 2 if "ReLU" in name else net.facts.barriers


def test_each_depthwise_kernel_size_gets_its_own_number_of_channels():
    graph = Reproducer(
        """(float[n, 6, h, w] x) => (y) {
            a = Conv<group = 6>(x, u) b = Conv<group = 6>(a, v) c = Conv<group = 6>(b, line)
            y = Conv<group = 6>(c, v)
        }""",
        {"u": (6, 1, 3, 3), "v": (6, 1, 5, 5), "line": (6, 1, 1, 7)},
        [{"x": (1, 6, 18, 18)}, {"x": (2, 6, 24, 20)}],
    )
    assert attempt_reproducer(graph, target) == RIGHT

    def channels(precision):
        settings = Settings(precision, forms={"convolution": "layer"})
        net = lower_reproducer(graph, target, Attempt(settings)).net
        return [x.num_groups for x in net.producers.values() if net.kind_of(x) == "CONVOLUTION"]

    assert channels(None) == [6, 14, 22, 14]
    assert channels("bf16") == [6] * 4


def test_a_column_gets_a_kernel_of_one_column():
    net = lower_reproducer(FOUND["a square kernel on a dynamic column"], target, Attempt()).net
    (layer,) = (x for x in net.producers.values() if net.kind_of(x) == "CONVOLUTION")
    assert tuple(layer.kernel_size_nd) == (3, 1)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_graph_is_right(seed):
    case = random_case(seed)
    assert FEWEST_NODES <= len(case.model.graph.node) <= MOST_NODES
    assert case.model == random_case(seed).model
    kind, detail = attempt(case)
    assert kind == RIGHT, detail


def test_every_form_is_drawn():
    cases = (case for case in map(random_case, range(700)) if case.form_seed is not None)
    drawn = {
        (choice, form)
        for case in cases
        for (choice, _), form in job_of(
            replace(case, precision=case.precision and "bf16")
        ).earlier.node_forms.items()
    }
    convolutions = ["space to depth", "unrolled rows", "aligned channels", "product"]
    convolutions += ["rows", "fp32 activation"]
    convolutions += [f"groups of {n}" for n in (32, 64, 128)] + ["tiles of 16", "tiles of 32"]
    convolutions += [f"blocks of {n}" for n in (2, 4, 8, 16)]
    assert {(choice, form) for choice, form in drawn if form != "layer"} == {
        *(("convolution", form) for form in convolutions),
        *(("deconvolution", form) for form in ("products", "convolution")),
        *(("linear resize", form) for form in ("products", "channels last")),
        ("depth to space", "concatenation"),
        *(("normalization groups", form) for form in ("halves", "by pixel")),
        *(("matrix product", form) for form in ("rows", "fp32 sums")),
        *(("reduction", form) for form in ("rows first", "slices")),
        ("erf", "tanh"),
        ("outer sum", "copied operands"),
        ("relative shift", "view"),
        ("padding", "channels last"),
        ("spatial mean", "product"),
        ("upsampling", "deconvolution"),
    }


def test_shrinking_leaves_a_valid_model_of_the_nodes_that_matter():
    def has_conv(case):
        return any(node.op_type == "Conv" for node in case.live_nodes)

    case = next(c for c in map(random_case, range(99)) if has_conv(c) and len(c.nodes) > 10)
    small = shrunk(case, has_conv, seconds=60)
    assert [node.op_type for node in small.model.graph.node] == ["Conv"]
    assert list(Reference(load_model(small.model)).run(small.feeds[0])) == list(small.outputs)
