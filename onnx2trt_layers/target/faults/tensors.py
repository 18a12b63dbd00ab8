"""Faults in arithmetic, and in moving elements."""

from onnx2trt_layers.target.faults.entry import Fault, Reproducer

UNALIGNED_PRODUCT = Fault(
    "unaligned_product",
    network="a function, then a matrix product whose summed length is no multiple of 8",
    symptom="the function is applied to the zeros that pad the sum",
    remedy="a product with a 1 that TensorRT cannot know to be one",
    reproducer=Reproducer(
        """(float[2, 3, 281] a, float[2, 281, 2] b) => (y) {
            positive = Abs(a)
            logarithm = Log(positive)
            y = MatMul(logarithm, b)
        }""",
    ),
)

MERGED_ELUS = Fault(
    "merged_elus",
    network="several ELUs or SELUs",
    symptom="they are merged whatever their alphas, or do not build",
    remedy="they are spelled out",
    reproducer=Reproducer(
        """(float[5, 17] x) => (y, z) {
            y = Elu<alpha = 0.25>(x)
            z = Elu<alpha = 0.75>(x)
        }""",
    ),
)

LOWEST_INTEGER = Fault(
    "lowest_integer",
    network="adding the lowest integer",
    symptom="0 is added",
    remedy="the sign bit is flipped",
    reproducer=Reproducer(
        """(int32[5] x) => (y) <int32 lowest = {-2147483648}> {
            y = Add(x, lowest)
        }""",
        feeds=[{"x": [0, -1, 7, -99, 1000]}],
        exact=True,
    ),
)

DECIDED_LOGIC = Fault(
    "decided_logic",
    network="AND with a constant false, or OR with a constant true",
    symptom="no build",
    remedy="the result is a constant",
    reproducer=Reproducer(
        """(float[5] x) => (y) <float zero = {0}, float one = {1}, float two = {2}, bool no = {0}> {
            negative = Less(x, zero)
            never = And(negative, no)
            chosen = Where(never, one, two)
            y = Add(x, chosen)
        }""",
    ),
    in_builder=True,
)

SCALE_BEFORE_TF32 = Fault(
    "scale_before_tf32",
    network="a matrix product, then a scale that is known only at run time",
    symptom="the scale moves before the rounding to TF32, so integer sums are inexact",
    remedy="a rounding between them",
    reproducer=Reproducer(
        """(uint8[64, 96] a, int8[96, 64] b, float scale) => (y) {
            sums = MatMulInteger(a, b)
            wide = Cast<to = 1>(sums)
            y = Mul(wide, scale)
        }""",
        exact=True,
    ),
    not_shown=(
        "It was seen on an H200. On an H100, integer products and convolutions of many shapes "
        "were exact."
    ),
)

RECIPROCAL_BEFORE_ROUNDING = Fault(
    "reciprocal_before_rounding",
    network="a division by one number, then a rounding",
    symptom="it becomes a product with the reciprocal, which moves ties",
    remedy="each element gets its own divisor",
    reproducer=Reproducer(
        """(float[6] x) => (y, scale, zero) {
            y, scale, zero = DynamicQuantizeLinear(x)
        }""",
        feeds=[{"x": [0, 2, -3, -2.5, 1.34, 0.5]}],
        exact=True,
    ),
)

DYNAMIC_SORT = Fault(
    "dynamic_sort",
    network="the radix sort of a scatter with a reduction, at dynamic sizes",
    symptom="wrong values",
    remedy="small ranges need no sort, and large ones get as many rows as updates",
    reproducer=Reproducer(
        """(float[n, 3] x, int64[k, 1] rows, float[k, 3] updates) => (y) {
            y = ScatterND<reduction = "add">(x, rows, updates)
        }""",
        feeds=[{"x": (n, 3), "rows": (k, 1), "updates": (k, 3)} for n, k in ((5, 7), (40, 90))],
    ),
)

REPEATED_RESHAPE = Fault(
    "repeated_reshape",
    network="two equal reshapes of a matrix product, as attention blocks have",
    symptom="a crash",
    remedy="readers share one reshape",
    reproducer=Reproducer(
        """(float[2, 9, 120] x) => (y) <
            int64[5] split = {0, 0, 3, 8, 15}, int64[3] merge = {0, 0, 120},
            int64[1] n0 = {0}, int64[1] n1 = {1}, int64[1] n2 = {2}, int64[1] n3 = {3}
        > {
            projected = MatMul(x, w)
            packed = Reshape(projected, split)
            heads = Transpose<perm = [2, 0, 3, 1, 4]>(packed)
            q5 = Slice(heads, n0, n1, n0)
            q = Squeeze(q5, n0)
            k5 = Slice(packed, n1, n2, n2)
            k4 = Squeeze(k5, n2)
            k = Transpose<perm = [0, 2, 3, 1]>(k4)
            v5 = Slice(heads, n2, n3, n0)
            v = Squeeze(v5, n0)
            scores = MatMul(q, k)
            weights = Softmax(scores)
            mixed = MatMul(weights, v)
            by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
            y = Reshape(by_token, merge)
        }""",
        {"w": (120, 360)},
    ),
    in_builder=True,
)

REVERSED_EMPTY_AXIS = Fault(
    "reversed_empty_axis",
    network="a backward slice of an axis that may be empty",
    symptom="no run",
    remedy="an empty axis is walked forwards",
    reproducer=Reproducer(
        """(float[n, 2] x) => (y) <int64[1] last = {-1}, int64[1] first = {0}, int64 axis = {0},
                                int64[1] end = {-9223372036854775807}> {
            backwards = Slice(x, last, end, first, last)
            sums = CumSum(backwards, axis)
            y = ReduceSum(sums, first)
        }""",
        feeds=[{"x": (3, 2)}, {"x": (0, 2)}],
    ),
)


INSTANCE_OF_ONE_ELEMENT = Fault(
    "instance_of_one_element",
    network="an instance normalization of one element",
    symptom="no build, or no run at that shape",
    remedy="default shape ranges avoid it, and for others it is spelled out",
    reproducer=Reproducer(
        """(float[2, 4, 1, 1] x) => (y) {
            y = InstanceNormalization(x, scale, bias)
        }""",
        {"scale": (4,), "bias": (4,)},
    ),
    in_builder=True,
)


NEGATIVE_SIZE_BOUND = Fault(
    "negative_size_bound",
    network="a resize of the last part of a dynamic split, whose size is a difference",
    symptom="no build",
    remedy="gathers in place of the resize layer",
    reproducer=Reproducer(
        """(float[n, 8, 2, 2] x) => (y) <float[4] scales = {1, 1, 3, 3}> {
            first, last = Split<num_outputs = 2>(x)
            y = Resize(last, , scales)
        }""",
        feeds=[{"x": (n, 8, 2, 2)} for n in (3, 10)],
    ),
    in_builder=True,
)


INFERRED_PART = Fault(
    "inferred_part",
    network="a reshape to [0, channels, -1] that splits a dynamic axis, as after a 1-D group norm",
    symptom="most of the result is written to other places, even outside its memory",
    remedy="the sizes are given as a tensor",
    reproducer=Reproducer(
        """(float[n, 32, t] x) => (y) <int64[3] groups = {0, 4, -1}> {
            c = Conv(x, w) a = Softsign(c) shape = Shape(a)
            r = Reshape(a, groups) i = InstanceNormalization(r, s, b) y = Reshape(i, shape)
        }""",
        {"w": (32, 32, 3), "s": (4,), "b": (4,)},
        [{"x": (2, 32, 119)}, {"x": (6, 32, 131)}],
    ),
)
