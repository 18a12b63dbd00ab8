import numpy as np
import pytest

from onnx2trt_layers import ConversionError, UsageError
from onnx2trt_layers.compiler.lowered import lower
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.runtime.profiles import ShapeRequest
from tests.support.files import parse
from tests.support.graphs import Graph
from tests.support.harness import checked, target

data = Graph().data
CONV = parse("(float[N,C,H,W] x) => (float[?,4,?,?] y) { y = Conv(x, w) }", w=data((4, 3, 5, 3)))
SKIP = parse(
    "(float[1,1,H,W] x) => (float[1,2,H,W] y)"
    "{ d = Conv<strides=[5,5]>(x, w) u = ConvTranspose<strides=[5,5]>(d, w)"
    "  y = Concat<axis=1>(x, u) }",
    w=data((1, 1, 5, 5)),
)


def profile_of(model, **shapes):
    """The chosen profile, once it has built and passed the check."""
    lowered = lower(target, load_model(model), ShapeRequest.of(**shapes))
    report = checked(lowered, plan=lowered.build())
    assert report.passed, report.explain()
    return lowered.profile


def test_channels_are_pinned_and_the_kernel_fits():
    shapes = profile_of(CONV).shapes["x"]
    assert shapes.min == (1, 3, 5, 3)
    assert shapes.max == (16, 3, 1024, 1024)


def test_sizes_that_must_be_multiples():
    shapes = profile_of(SKIP).shapes["x"]
    assert all(size % 5 == 0 for shape in shapes for size in shape[2:])
    assert shapes.min[2] < shapes.opt[2] < shapes.max[2]


def test_a_table_of_positions_limits_the_length():
    model = parse(
        "(float[N,L,2] x) => (float[N,L,2] y) <int64 zero = {0}, int64 one = {1}> {"
        " s = Shape(x) n = Gather(s, one) p = Range(zero, n, one)"
        " e = Gather(table, p) y = Add(x, e) }",
        table=data((40, 2)),
    )
    assert 32 <= profile_of(model).shapes["x"].max[1] <= 40


def test_positions_that_count_tokens_limit_only_the_default_length():
    model = parse(
        "(int64[N,L] ids) => (float[N,L,2] y) <int64 one = {1}> { t = Greater(ids, one)"
        " m = Cast<to=7>(t) c = CumSum(m, one) k = Mul(c, m) p = Add(k, one)"
        " y = Gather(table, p) }",
        table=data((66, 2)),
    )
    assert profile_of(model).shapes["ids"].max[1] == 64
    wished = lower(target, load_model(model), ShapeRequest.of(max_shapes={"ids": (1, 99)}))
    assert wished.profile.shapes["ids"].max == (1, 99)


def test_a_reflection_fits_the_smallest_shape():
    model = parse(
        '(float[L] x) => (float[?] y) { y = Pad<mode="reflect">(x, p) }', p=np.array([3, 1])
    )
    assert profile_of(model).shapes["x"].min == (4,)


def test_raw_audio_gets_a_long_range():
    model = parse(
        "(float[N,1,L] x) => (float[N,2,?] y) { y = Conv<strides=[320]>(x, w) }",
        w=data((2, 1, 400)),
    )
    assert profile_of(model).shapes["x"].max[2] > 5 * 16000


def test_axes_that_must_add_up():
    model = parse(
        "(float[1,P] past, float[1,S] new, float[1,T] mask) => (float[2,T] y)"
        "{ joined = Concat<axis=1>(past, new) y = Concat<axis=0>(joined, mask) }"
    )
    shapes = profile_of(model).shapes
    assert all(p[1] + s[1] == t[1] for p, s, t in zip(*shapes.values(), strict=True))
    assert shapes["mask"].min[1] < shapes["mask"].max[1]


def test_axes_with_one_name_share_a_range():
    model = parse("(float[N,2] a, float[N,2] b) => (float[N,2] y) { y = Add(a, b) }")
    assert profile_of(model, max_shapes={"a": (77, 2)}).shapes["b"].max == (77, 2)


def test_question_marks_are_not_one_name():
    model = parse("(float[A,3,B] x) => (float[A,3,B] y) { y = Relu(x) }")
    for dim in model.graph.input[0].type.tensor_type.shape.dim[::2]:
        dim.dim_param = "?"
    shapes = profile_of(model).shapes["x"]
    assert shapes.opt[0] != shapes.opt[2]


def test_an_input_that_feeds_shapes_takes_a_range_of_values():
    model = parse("(float[1] x, int64[2] s) => (float[?,?] y) { y = Expand(x, s) }")
    values = profile_of(model, min_shapes={"s": (1, 2)}, max_shapes={"s": (5, 70)}).values["s"]
    assert (values.min, values.max) == ((1, 2), (5, 70))


def test_default_ranges_keep_tensors_within_memory():
    model = parse(
        "(float[N,1,H,W] x) => (float[N,512,H,W] y) { y = Mul(x, w) }", w=data((512, 1, 1))
    )
    assert 512 * np.prod(lower(target, load_model(model)).profile.shapes["x"].max) <= 2**28


def test_a_range_that_the_model_rejects_names_the_node():
    with pytest.raises(UsageError, match=r"max shapes x:1x1x11x10: at node 'Concat:y'"):
        profile_of(SKIP, max_shapes={"x": (1, 1, 11, 10)})


def test_no_shapes_at_all():
    model = parse(
        "(float[N] x) => (float[?] y) { a = Concat<axis=0>(x, x) y = Reshape(a, s) }",
        s=np.array([7]),
    )
    with pytest.raises(ConversionError, match="Reshape"):
        profile_of(model)


_DECODER = """
(float[batch,new] x, float[batch,total] mask, float[batch,1,past,2] cache)
=> (float[?,?] y, float[?,2] e)
<int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64[1] last = {{-1}}> {{
    xs = Shape(x) ms = Shape(mask) cs = Shape(cache)
    b = Gather(xs, zero) n = Gather(xs, one) t = Gather(ms, one) p = Gather(cs, two)
    steps = Range(zero, n, one) positions = Add(steps, p) e = Gather(table, positions)
    seen = Add(p, n) columns = Range(zero, seen, one)
    samples = Range(zero, b, one) rows = Unsqueeze(samples, last)
    {lookup}
}}"""
_LOOKUPS = {
    "flat": "starts = Mul(rows, t) i = Add(starts, columns) f = Reshape(mask, last)"
    " y = Gather(f, i)",
    "tuples": "grid = Add(rows, columns) s = Shape(grid) r = Expand(rows, s) c = Expand(columns, s)"
    " ru = Unsqueeze(r, last) cu = Unsqueeze(c, last) i = Concat<axis=-1>(ru, cu)"
    " y = GatherND(mask, i)",
}


def decoder(lookup):
    return parse(_DECODER.format(lookup=_LOOKUPS[lookup]), table=data((600, 2)))


@pytest.mark.parametrize("lookup", _LOOKUPS)
def test_the_mask_covers_the_cache_and_the_table_limits_both(lookup):
    shapes = profile_of(decoder(lookup)).shapes
    for x, mask, cache in zip(*shapes.values(), strict=True):
        assert x[1] + cache[2] <= min(mask[1], 600)
    assert shapes["cache"].min[2] == 0
    assert shapes["x"].max[1] + shapes["cache"].max[2] > 400


def test_positions_past_the_table_are_explained():
    shapes = {"x": (1, 2), "mask": (1, 700), "cache": (1, 1, 599, 2)}
    with pytest.raises(UsageError, match="do not fit an axis of size 600"):
        profile_of(decoder("flat"), max_shapes=shapes)


def test_positions_that_move_together_are_not_overestimated():
    model = parse(
        "(float[L] x) => (float[L,2] y) <int64 zero = {0}, int64 one = {1}> {"
        " s = Shape(x) n = Gather(s, zero) p = Range(zero, n, one)"
        " d = Sub(p, p) y = Gather(table, d) }",
        table=data((3, 2)),
    )
    assert profile_of(model).shapes["x"].max == (1024,)


@pytest.mark.parametrize(("first", "step", "longest"), [(0, 1, 20), (3, 1, 17), (0, 2, 10)])
def test_positions_sliced_from_a_stored_row(first, step, longest):
    model = parse(
        "(float[N] x) => (float[1,N,3] y)"
        "{ n = Shape(x) p = Slice(row, zero, n, one) y = Gather(table, p) }",
        row=first + step * np.arange(2000)[None],
        zero=np.int64([0]),
        one=np.int64([1]),
        table=data((20, 3)),
    )
    lowered = lower(target, load_model(model))
    assert longest * 0.7 < lowered.profile.shapes["x"].max[0] <= longest
    assert lowered.net.facts.incomplete == (step != 1)
