import shlex

import numpy as np
import pytest

from onnx2trt_layers import UsageError, convert, verify
from onnx2trt_layers.cli.shape_flags import parse_shapes
from onnx2trt_layers.compiler.stages.planning import lower_in_stages
from onnx2trt_layers.compiler.stages.staged import Staged
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.runtime.profiles import ShapeRequest, holding
from tests.support.files import EXAMPLE, parse
from tests.support.graphs import Graph

data = Graph().data


def profiles_of(model, inputs=None, **shapes):
    """Those of a conversion, which must hold all that the first choice of ranges does."""
    job = steps.load(model, Options(profiles=(ShapeRequest.of(**shapes),), inputs=inputs))
    before = lower_in_stages(job.target, job.model, job.options.profiles[0], job.samples).profile
    profiles = steps.lower(job).profiles
    after = profiles[0].shapes | profiles[0].values
    for name, ends in (before.shapes | before.values).items():
        assert after[name].holds(ends.min)
        assert after[name].holds(ends.max)
    return profiles


def takes(profiles, **shapes):
    return any(all(p.shapes[name].holds(n) for name, n in shapes.items()) for p in profiles)


def backbone(maps, axes="N,3,H,W"):
    return parse(
        f"(float[{axes}] x) => (float[?,?,1,1] y)"
        "{ c = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w) y = GlobalMaxPool(c) }",
        w=data((maps, 3, 3, 3)),
    )


@pytest.mark.parametrize("axes", ["N,3,H,W", "batch_size,num_channels,height,width"])
def test_large_pictures_get_a_profile_with_a_smaller_batch(axes):
    first, second = profiles_of(backbone(64, axes))
    assert first.shapes["x"].max == (16, 3, 1024, 1024)
    assert second.shapes["x"].max == (4, 3, 2048, 2048)


def test_a_light_model_keeps_one_profile():
    (only,) = profiles_of(backbone(4))
    assert only.shapes["x"].max == (16, 3, 2048, 2048)


def test_the_further_profile_is_built_checked_and_reported():
    report = convert(backbone(32)).report
    assert any("Profile 1 takes sizes" in note.text for note in report.notes)
    tried = [each.shapes["x"] for each in report.accuracy.comparisons if each.stage == "replay"]
    assert max(shape[2] for shape in tried) == max(shape[3] for shape in tried) == 2048
    assert len(set(tried)) == len(tried)


@pytest.mark.gpu
def test_each_call_finds_its_profile():
    engine = convert(parse("(float[N,3,H,W] x) => (float[?,?,?,?] y) { y = Concat<axis=1>(x, x) }"))
    for shape in [(1, 3, 800, 1333), (16, 3, 5, 7), (1, 3, 1333, 800)]:
        x = data(shape)
        np.testing.assert_array_equal(engine.run({"x": x})["y"], np.concatenate([x, x], 1))


def test_attention_over_patches_gives_up_the_batch():
    model = parse(
        "(float[N,3,H,W] x) => (float[?,?,?,?] y) { c = Conv<strides=[14,14]>(x, w)"
        " k = Reshape(c, s) q = Transpose<perm=[0,1,3,2]>(k) y = MatMul(q, k) }",
        w=data((24, 3, 14, 14)),
        s=np.int64([0, 12, 2, -1]),
    )
    profiles = profiles_of(model)
    assert not takes(profiles[:1], x=(1, 3, 518, 518))
    assert takes(profiles, x=(1, 3, 518, 518))


@pytest.mark.parametrize(
    ("axes", "shape"),
    [
        ("N,H,W,3", (1, 1080, 1920, 3)),
        ("3,H,W", (3, 1333, 800)),
        ("height,width,3", (1333, 800, 3)),
        ("1,8,3,H,W", (1, 8, 3, 224, 224)),
    ],
)
def test_other_layouts_of_pictures(axes, shape):
    model = parse(f"(float[{axes}] x) => (float[{axes}] y) {{ y = Relu(x) }}")
    assert takes(profiles_of(model), x=shape)


@pytest.mark.parametrize(
    ("axes", "largest"), [("N,P,3", (16, 1024, 3)), ("N,8,H,W", (16, 8, 1024, 1024))]
)
def test_what_is_no_picture_stays_as_it_is(axes, largest):
    (only,) = profiles_of(parse(f"(float[{axes}] x) => (float[{axes}] y) {{ y = Relu(x) }}"))
    assert only.shapes["x"].max == largest


def test_a_mask_grows_with_its_picture():
    model = parse(
        "(float[N,3,H,W] x, int64[N,A,B] m) => (float[N,3,H,W] y, int64[N,A,B] z)"
        "{ y = Relu(x) z = Neg(m) }"
    )
    assert takes(profiles_of(model), x=(1, 3, 800, 1333), m=(1, 800, 1333))


def test_a_maximum_that_is_given_stays():
    (only,) = profiles_of(backbone(64), max_shapes={"x": (2, 3, 640, 480)})
    assert only.shapes["x"].max == (2, 3, 640, 480)
    profiles = profiles_of(backbone(64), max_shapes={"H": 48})
    assert {each.shapes["x"].max[2:] for each in profiles} == {(48, 2048)}


def test_samples_do_not_narrow_the_sides():
    samples = [{"x": data(shape)} for shape in [(1, 3, 8, 1333), (8, 3, 4, 4)]]
    assert takes(profiles_of(backbone(64), samples), x=(1, 3, 1333, 800))


def test_a_detector_in_stages_takes_large_pictures_in_its_one_profile():
    model = parse(
        "(float[N,3,H,W] x) => (int64[?,3] y) { c = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w)"
        " p = MaxPool<kernel_shape=[32,32], strides=[32,32]>(c) f = Reshape(p, flat)"
        " s = ReduceMax<axes=[1]>(f) r = Slice(f, zero, four, one) b = Transpose<perm=[0,2,1]>(r)"
        " y = NonMaxSuppression(b, s, most) }",
        w=data((64, 3, 3, 3)),
        flat=np.int64([0, 0, -1]),
        **{name: np.int64([n]) for name, n in [("zero", 0), ("one", 1), ("four", 4), ("most", 9)]},
    )
    assert isinstance(steps.lower(steps.load(model, Options())), Staged)
    (only,) = profiles_of(model)
    assert only.shapes["x"].max == (16, 3, 1344, 1344)


@pytest.mark.parametrize("rows", [77, 512, 1500, 4098])
def test_lengths_reach_the_end_of_a_position_table(rows):
    model = parse(
        "(float[N,L,2] x, float[N,M,2] mask) => (float[N,L,4] y)"
        "<int64 zero = {0}, int64 one = {1}> { s = Shape(x) n = Gather(s, one)"
        " p = Range(zero, n, one) e = Gather(table, p) a = Add(x, e) y = Concat<axis=2>(a, mask) }",
        table=data((rows, 2)),
    )
    (only,) = profiles_of(model)
    assert only.shapes["x"].max == only.shapes["mask"].max == (16, rows, 2)


def decoder(steps_axis, heads):
    return parse(
        f"(int64[N,L] ids, float[N,{steps_axis},2] audio) => (float[?,?,?,?] y)"
        "{ e = Gather(table, ids) q = Transpose<perm=[0,2,1,3]>(e) u = Unsqueeze(audio, one)"
        " k = Transpose<perm=[0,1,3,2]>(u) y = MatMul(q, k) }",
        table=data((9, heads, 2)),
        one=np.int64([1]),
    )


@pytest.mark.parametrize("axis", ["encoder_sequence_length", "s7"])
def test_a_long_encoder_costs_no_shape_that_a_short_one_has(axis):
    profiles = profiles_of(decoder(axis, heads=16))
    assert takes(profiles, ids=(8, 1024), audio=(8, 1500, 2))
    assert takes(profiles, ids=(16, 1024), audio=(16, 1024, 2))


@pytest.mark.parametrize(
    ("shape", "given", "flags"),
    [
        ((1, 3, 3000, 20), {}, "--max-shapes x:1x3x3000x20"),
        ((32, 3, 224, 224), {}, "--max-shapes x:32x3x224x224"),
        ((1, 3, 8, 99), {"min_shapes": {"x": (1, 3, 32, 32)}}, "--min-shapes x:1x3x8x32"),
        ((1, 3, 9, 9), {"shapes": {"x": (1, 3, 8, 8)}}, "--shapes x:1x3x9x9"),
    ],
)
def test_a_call_outside_the_ranges_names_the_flag_that_takes_it(shape, given, flags):
    feeds = {"x": np.broadcast_to(0, shape)}
    with pytest.raises(UsageError, match=f"onvert again with {flags} or"):
        holding(profiles_of(backbone(64), **given), feeds)
    flag, value = shlex.split(flags)
    wishes = {flag[2:].replace("-", "_"): parse_shapes([value], flag)}
    assert holding(profiles_of(backbone(64), **wishes), feeds)


def test_a_table_that_only_a_trial_shows_does_not_shorten_the_encoder():
    model = parse(
        "(int64[N,L] ids, float[N,S,2] audio) => (float[?,?,?] y) {"
        " n = Shape<start=1>(ids) p = Slice(row, zero, n, one) e = Gather(table, p)"
        " t = Gather(table, ids) q = Add(t, e) k = Transpose<perm=[0,2,1]>(audio)"
        " y = MatMul(q, k) }",
        row=2 * np.arange(2000)[None],
        zero=np.int64([0]),
        one=np.int64([1]),
        table=data((200, 2)),
    )
    assert takes(profiles_of(model), ids=(1, 100), audio=(1, 1500, 2))


def test_the_profile_for_typical_shapes_keeps_its_number():
    typical = (1, 32, 32, 3)
    report = convert(EXAMPLE, opt_shapes={"image": typical}, verify=False).report
    largest = [profile.shapes["image"].max for profile in report.profiles]
    assert largest == [(16, 1024, 1024, 3), typical, (4, 2048, 2048, 3)]
    assert any(note.text.startswith("Profile 2 takes sizes") for note in report.notes)


def test_the_last_row_of_a_sliced_table_is_no_way_past_its_end():
    model = parse(
        "(float[N,L,2] x, float[N,1,past,2] cache) => (float[?,?,2] y, float[?,?,?,?] present) {"
        " start = Shape<start=2, end=3>(cache) n = Shape<start=1, end=2>(x) end = Add(start, n)"
        " rows = Slice(table, start, end) y = Add(x, rows)"
        " new = Unsqueeze(x, one) present = Concat<axis=2>(cache, new) }",
        table=data((448, 2)),
        one=np.int64([1]),
    )
    profiles = convert(model, verify=False).report.profiles
    assert all(p.shapes["x"].max[1] + p.shapes["cache"].max[2] <= 448 for p in profiles)
    assert takes(profiles, x=(16, 200, 2), cache=(16, 1, 0, 2))
    assert takes(profiles, x=(16, 1, 2), cache=(16, 1, 447, 2))


def listener(last="GRU<hidden_size=4>(t, w, r)"):
    data = Graph().data
    return parse(
        "(float[N,samples] audio) => (float[?,?,?,?] y) { u = Unsqueeze(audio, one)"
        f" f = Conv<strides=[320]>(u, frames) t = Transpose<perm=[2,0,1]>(f) y = {last} }}",
        one=np.int64([1]),
        frames=data((8, 1, 400)) / 20,
        w=data((1, 12, 8)),
        r=data((1, 12, 4)),
    )


def test_a_loop_over_audio_gets_a_profile_for_small_calls():
    def largest(model, **options):
        report = convert(model, verify=False, **options).report
        return [profile.shapes["audio"].max for profile in report.profiles]

    whole = (16, 30 * 48_000)
    assert largest(listener()) == [whole, (1, 48_000)]
    assert largest(listener("Unsqueeze(t, one)")) == [whole]
    assert largest(listener(), static_profile=False) == [whole]
    assert largest(listener(), max_shapes={"audio": whole}) == [whole]


@pytest.mark.gpu
def test_a_small_call_runs_in_that_profile():
    engine = convert(listener())
    feeds = [{"audio": data(shape)} for shape in [(1, 16_000), (2, 16_000)]]
    assert [engine._runner.profiles_for(each) for each in feeds] == [[1, 0], [0]]
    assert verify(listener(), engine, inputs=feeds).passed
