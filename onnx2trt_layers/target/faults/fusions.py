"""Faults in kernels made of several layers. `layers/fusion_barriers.py` has their remedy."""

from onnx2trt_layers.target.faults.entry import Fault, Reproducer

_BARRIER = "a barrier between them"

CAST_AFTER_PRODUCT = Fault(
    "cast_after_product",
    network="a product or convolution, then a cast to integers, or to 16 bits and back",
    symptom="integers are rounded in place of truncated, and a second cast reads the wrong type",
    remedy=_BARRIER,
    reproducer=Reproducer(
        """(float[12, 125] x) => (y) {
            p = MatMul(x, w)
            h = Cast<to = 10>(p)
            y = Cast<to = 1>(h)
        }""",
        {"w": (125, 16)},
    ),
)

BIAS_BEFORE_ACTIVATION = Fault(
    "bias_before_activation",
    network="a matrix product with a bias, then ReLU or GELU, then a gate or a norm",
    symptom="the bias is left out",
    remedy="two negations hide the activation, in the same kernel",
    reproducer=Reproducer(
        """(float[11, 56] x, float[11, 64] gate) => (y)
        <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
            p = MatMul(x, w)
            a = Add(p, b)
            d = Div(a, root) e = Erf(d) f = Add(e, one) m = Mul(a, f) gelu = Mul(m, half)
            y = Mul(gelu, gate)
        }""",
        {"w": (56, 64), "b": (64,)},
    ),
)

REPEATED_BIAS = Fault(
    "repeated_bias",
    network="a matrix product with a bias, then arithmetic with that same constant",
    symptom="the engine builds, and does not load",
    remedy=_BARRIER,
    reproducer=Reproducer(
        "(float[24, 64] x) => (y) { p = MatMul(x, w) a = Add(p, b) y = Mul(a, b) }",
        {"w": (64, 64), "b": (64,)},
    ),
)

BIAS_BY_SAMPLE = Fault(
    "bias_by_sample",
    network="a convolution, plus one number for each sample of the batch",
    symptom="wrong values",
    remedy=_BARRIER,
    reproducer=Reproducer(
        "(float[2, 16, 8, 8] x) => (y) { c = Conv(x, w, b) y = Add(c, shifts) }",
        {"w": (1, 16, 2, 2), "b": (1,), "shifts": (2, 1, 1, 1)},
    ),
)

CAST_OF_SCALED_CONVOLUTION = Fault(
    "cast_of_scaled_convolution",
    network="a convolution without a bias, times a number, then a cast",
    symptom="no build",
    remedy=_BARRIER,
    reproducer=Reproducer(
        """(float[2, 6, 17, 7] x) => (y) <float scale = {2.371}> {
            c = Conv(x, w)
            s = Mul(c, scale)
            y = Cast<to = 10>(s)
        }""",
        {"w": (4, 6, 2, 1)},
    ),
    in_builder=True,
)

SLICE_IN_REDUCTION = Fault(
    "slice_in_reduction",
    network=(
        "a tensor combined with a broadcast slice of itself, as in a softmax or a sum over a "
        "short axis, then a reduction or a product with a vector"
    ),
    symptom="the tensor is read in place of the slice",
    remedy=_BARRIER,
    reproducer=Reproducer(
        """(float[2, 64, 2, 24] x) => (y) {
            s = Softmax<axis = 2>(x)
            y = GlobalAveragePool(s)
        }""",
    ),
)

SHARED_BEFORE_RESIZE = Fault(
    "shared_before_resize",
    network="a computed or convolved tensor with several readers, one of them a shrinking resize",
    symptom="only the elements that the resize reads are written",
    remedy=_BARRIER,
    reproducer=Reproducer(
        """(float[n, 3, h, w] x) => (y, z) <int64[2] size = {4, 20}> {
            y = LogSoftmax<axis = 3>(x)
            z = Resize<mode = "linear", axes = [2, 3]>(y, , , size)
        }""",
        feeds=[{"x": (1, 3, 9, 8)}, {"x": (8, 3, 18, 10)}],
    ),
)


RESIZE_AFTER_TOP_K = Fault(
    "resize_after_top_k",
    network="a TopK of images, later a dynamic resize layer, then a convolution",
    symptom="wrong values, or it reads outside its memory",
    remedy="gathers in place of the resize layer",
    reproducer=Reproducer(
        """(float[n, 32, h, w] x) => (y, z) <int64[1] one = {1}, float[4] twice = {1, 1, 2, 2}> {
            best, places = TopK<axis = 1>(x, one)
            large = Resize(best, , twice)
            y = Conv<pads = [1, 1, 1, 1]>(large, v, a)
            normal = InstanceNormalization(best, s, s)
            also_large = Resize(normal, , twice)
            z = Conv<pads = [1, 1, 1, 1]>(also_large, u, b)
        }""",
        {"v": (32, 1, 3, 3), "a": (32,), "s": (1,), "u": (3, 1, 3, 3), "b": (3,)},
        [{"x": (1, 32, 23, 2)}, {"x": (3, 32, 27, 3)}],
    ),
)

TRANSPOSED_PROJECTION = Fault(
    "transposed_projection",
    network="attention over a batch, later a matrix product, then a transpose, as in SegFormer",
    symptom="every sample gets the values of the first",
    remedy=_BARRIER,
    reproducer=Reproducer(
        """(float[4, 2, 64, 64] weights, float[4, 2, 64, 32] v, float[4, 64, 64] x) => (y)
        <int64[3] merge = {0, 0, 64}> {
            mixed = MatMul(weights, v)
            by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
            merged = Reshape(by_token, merge)
            projected = MatMul(merged, w)
            shifted = Add(projected, bias)
            total = Add(shifted, x)
            normal = LayerNormalization(total, bias, bias)
            wide = MatMul(normal, u)
            y = Transpose<perm = [0, 2, 1]>(wide)
        }""",
        {"w": (64, 64), "u": (64, 128), "bias": (64,)},
    ),
)


PADDED_POOL = Fault(
    "padded_pool",
    network="a pool of one sample, then padding, then a convolution that pads unevenly",
    symptom="no kernel",
    remedy=_BARRIER,
    reproducer=Reproducer(
        """(float[1, 1, 8, 13] x) => (y)
        <int64[8] pads = {0, 0, 3, 0, 0, 0, 0, 0}, float half = {0.5}> {
            a = AveragePool<count_include_pad = 1, kernel_shape = [5, 2], pads = [2, 1, 2, 1]>(x)
            p = Pad(a, pads, half)
            y = Conv<dilations = [2, 1], pads = [1, 1, 1, 2], strides = [1, 3]>(p, w)
        }""",
        {"w": (1, 1, 3, 3)},
    ),
)


JOINED_SOFTMAX = Fault(
    "joined_softmax",
    network="a softmax over a dynamic first axis, joined with its input on that axis",
    symptom="no build",
    remedy=_BARRIER,
    reproducer=Reproducer(
        """(float[n, 3, 4, 16] x) => (y) {
            t = Tanh(x)
            s = Softmax<axis = 0>(t)
            y = Concat<axis = 0>(s, t)
        }""",
        feeds=[{"x": (n, 3, 4, 16)} for n in (10, 2)],
    ),
    in_builder=True,
)


STRIDED_REDUCTION = Fault(
    "strided_reduction",
    network="a reduction or a product with a vector, then a slice with a step",
    symptom="the slice reads other rows",
    remedy=_BARRIER,
    reproducer=Reproducer(
        """(float[n, m, 6, k] x) => (y)
        <int64[1] last = {3}, int64[1] two = {2}, int64[1] end = {1000}> {
            norms = ReduceL2(x, last)
            y = Slice(norms, two, end, two, two)
        }""",
        feeds=[{"x": (7, 19, 6, 1)}, {"x": (10, 22, 6, 9)}],
    ),
)

CONV1D_AFTER_PRODUCT = Fault(
    "conv1d_after_product",
    network="a dynamic batch of products with a transpose, a 1-D convolution or pool, then more",
    symptom="no build",
    remedy="a barrier after the transpose",
    reproducer=Reproducer(
        """(float[n, 8, 8] x) => (y) {
            t = Transpose<perm = [0, 2, 1]>(x)
            p = MatMul(x, t)
            c = Conv<pads = [1, 1]>(p, w)
            y = Mul(c, scale)
        }""",
        {"w": (4, 8, 3), "scale": (4, 1)},
        [{"x": (n, 8, 8)} for n in (1, 9)],
    ),
    in_builder=True,
)

NORMALIZED_CONV1D = Fault(
    "normalized_conv1d",
    network=(
        "a product with a transpose, later a 1-D convolution or pool,"
        " then an instance normalization that ends the network"
    ),
    symptom="no build",
    remedy="a barrier after the transpose",
    reproducer=Reproducer(
        """(float[2, 8, 8] x) => (y) {
            t = Transpose<perm = [0, 2, 1]>(x)
            p = MatMul(x, t)
            c = Conv<pads = [1, 1]>(p, w)
            y = InstanceNormalization(c, scale, bias)
        }""",
        {"w": (4, 8, 3), "scale": (4,), "bias": (4,)},
    ),
    in_builder=True,
)

SCALED_DOT_PRODUCT = Fault(
    "scaled_dot_product",
    network="a dynamic product with a column, then arithmetic",
    symptom="the kernels made for a shape give wrong values",
    remedy=_BARRIER,
    reproducer=Reproducer(
        """(float[n, 1, k] a, float[n, k, 1] b) => (y) <float scale = {-2.5}> {
            p = MatMul(a, b)
            y = Mul(scale, p)
        }""",
        feeds=[{"a": (n, 1, k), "b": (n, k, 1)} for n, k in ((1, 8), (10, 9))],
    ),
)

SHARED_CONV1D = Fault(
    "shared_conv1d",
    network="a number added to a 1-D convolution that has another reader",
    symptom="no build",
    remedy=_BARRIER,
    reproducer=Reproducer(
        """(float[3, 8, 29] x) => (y) <float half = {0.5}> {
            c = Conv(x, w)
            shifted = Add(c, half)
            size = Abs(c)
            y = Mul(shifted, size)
        }""",
        {"w": (4, 8, 3)},
    ),
    in_builder=True,
)

DIVIDED_CONVOLUTION = Fault(
    "divided_convolution",
    network="a convolution divided by a number, then multiplied by a constant",
    symptom="a crash",
    remedy=_BARRIER,
    reproducer=Reproducer(
        """(float[3, 3, 8, 8] x) => (y) <float by = {1.3}> {
            c = Conv(x, w)
            d = Div(c, by)
            y = Mul(d, scale)
        }""",
        {"w": (4, 3, 3, 3), "scale": (4, 1, 1)},
    ),
    in_builder=True,
)

TRANSPOSED_ROWS = Fault(
    "transposed_rows",
    network="a product of single rows on five axes or more, a transpose, then another product",
    symptom="no build",
    remedy=_BARRIER,
    reproducer=Reproducer(
        """(float[8, 8, 8, 1, 4] x) => (y) {
            p = MatMul(x, v)
            t = Transpose<perm = [0, 1, 3, 4, 2]>(p)
            y = MatMul(t, w)
        }""",
        {"v": (4, 64), "w": (8, 16)},
    ),
    in_builder=True,
)

JOINED_CONV3D = Fault(
    "joined_conv3d",
    network="a 3-D convolution, joined with another tensor or a number on a spatial axis",
    symptom="a convolution of the result gives wrong values",
    remedy=_BARRIER,
    reproducer=Reproducer(
        """(float[4, 2, 5, 3, 4] first, float[4, 4, 2, 3, 5] second) => (z) {
            x = Cast<to = 10>(first) beside = Cast<to = 10>(second)
            v16 = CastLike(v, x) a16 = CastLike(a, x) w16 = CastLike(w, x) b16 = CastLike(b, x)
            c = Conv<dilations = [2, 1, 1], pads = [4, 1, 1, 1, 0, 1]>(x, v16, a16)
            j = Concat<axis = 3>(c, beside)
            y = ConvTranspose<dilations = [1, 1, 2], pads = [1, 1, 1, 1, 1, 1],
                              strides = [1, 1, 3]>(j, w16, b16)
            z = Cast<to = 1>(y)
        }""",
        {"v": (4, 2, 5, 2, 2), "a": (4,), "w": (4, 32, 3, 3, 3), "b": (32,)},
    ),
)

JOINED_SHARED_CONVOLUTION = Fault(
    "joined_shared_convolution",
    network="a convolution with several readers, one of which joins or pads it on a spatial axis",
    symptom="a convolution of the result gives wrong values",
    remedy=_BARRIER,
    reproducer=Reproducer(
        """(float[3, 64, 15, 6] x, float[3, 8, 15, 6] gate) => (y) {
            c = Conv(x, v)
            gated = Mul(c, gate)
            j = Concat<axis = 2>(c, gated)
            y = Conv<pads = [0, 1, 0, 1], strides = [3, 3]>(j, w, b)
        }""",
        {"v": (8, 64, 1, 1), "w": (1, 8, 3, 3), "b": (1,)},
    ),
)

SPLIT_OUTPUTS = Fault(
    "split_outputs",
    network="two parts of a tensor that are both outputs, one of which is also reduced",
    symptom="the other part has wrong values",
    remedy="a part that other nodes read is copied to its output",
    reproducer=Reproducer(
        """(float[2, 8, 6, 6] x) => (a, b, y) {
            a, b = Split<axis = 1, num_outputs = 2>(x)
            mean = GlobalAveragePool(a)
            gate = Sigmoid(mean)
            y = Mul(a, gate)
        }""",
    ),
)

MISSING_GROUP_KERNEL = Fault(
    "missing_group_kernel",
    network="an FP32 group normalization of images whose channels come first in memory",
    symptom="a portable plan has no kernel for it",
    remedy="unless it follows a 2-D convolution, it is spelled out",
    reproducer=Reproducer(
        "(float[2, 32, 16, 16] x) => (y) { y = GroupNormalization<num_groups = 8>(x, s, b) }",
        {"s": (8,), "b": (8,)},
    ),
)

GROUP_KERNEL = Fault(
    "group_kernel",
    network="a group normalization with one channel a group, or a large one of, say, 48 groups",
    symptom="wrong values",
    remedy="an instance normalization; or unless the groups are a power of two, it is spelled out",
    reproducer=Reproducer(
        """(float16[2, 8, 128, 128] x) => (y)
        <int64[3] flat = {2, 64, -1}, int64[4] image = {2, 64, 128, 128}> {
            v16 = CastLike(v, x) w16 = CastLike(w, x) s16 = CastLike(s, x) b16 = CastLike(b, x)
            zeros = Sub(n, n) ones = Exp(zeros) z16 = CastLike(zeros, x) o16 = CastLike(ones, x)
            c = Conv<pads = [1, 1, 1, 1]>(x, v16)
            r = Reshape(c, flat) i = InstanceNormalization(r, o16, z16) k = Reshape(i, image)
            m = Mul(k, s16) a = Add(m, b16) p = Relu(a)
            y = Conv<pads = [1, 1, 1, 1]>(p, w16)
        }""",
        {"v": (64, 8, 3, 3), "w": (8, 64, 3, 3), "s": (64, 1, 1), "b": (64, 1, 1), "n": (64,)},
    ),
)

PADDED_BATCH = Fault(
    "padded_batch",
    network="a convolution, then padding that adds samples to the batch",
    symptom="a convolution of the result gives wrong values",
    remedy=_BARRIER,
    reproducer=Reproducer(
        """(float[3, 3, 6, 14] x) => (y)
        <int64[8] pads = {0, 0, 0, 1, 2, 0, 0, 0}, float half = {0.5}> {
            c = Conv<dilations = [2, 1], pads = [1, 1, 1, 1], strides = [2, 1]>(x, v)
            p = Pad(c, pads, half)
            y = Conv<dilations = [2, 1], group = 2, pads = [0, 2, 0, 2], strides = [2, 1]>(p, w)
        }""",
        {"v": (4, 3, 2, 3), "w": (6, 2, 1, 5)},
    ),
)
