"""With no flags, the ranges hold the inputs that a model is for."""

import json
import logging

import numpy as np
import onnx
import pytest

from onnx2trt_layers import convert
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.runtime.profiles import holding
from tests.support.files import parse, save
from tests.support.graphs import Graph
from tests.support.harness import check

data = Graph().data


def lowered_of(model):
    return steps.lower(steps.load(model, Options()))


def takes(lowered, **shapes):
    return any(all(p.shapes[x].holds(n) for x, n in shapes.items()) for p in lowered.profiles)


def unchanged(declared):
    kind, name = declared.split()
    return parse(f"({declared}) => ({kind} y) {{ y = Identity({name}) }}")


def pixel_attention():
    """Eight heads, as in a diffusion U-Net: 64x64 pixels have 2**27 scores."""
    return parse(
        "(float[batch,8,height,width] x) => (float[?,?,?,?] y) { k = Reshape(x, s)"
        " q = Transpose<perm=[0,1,3,2]>(k) scores = MatMul(q, k) y = MatMul(scores, q) }",
        s=np.int64([0, 8, 1, -1]),
    )


def test_memory_leaves_a_batch_of_two_and_the_report_says_what_it_cost():
    lowered = lowered_of(pixel_attention())
    assert takes(lowered, x=(2, 8, 64, 64))
    assert any("the ranges end at 2 for 'batch', 64 for 'height'" in x for x in lowered.net.notes)


def test_a_dynamic_axis_that_the_graph_fixes_is_reported():
    model = parse("(float[batch,6] x) => (float[?,?] y) { y = Reshape(x, s) }", s=np.int64([2, 3]))
    notes = lowered_of(model).net.notes
    assert any("takes only 1 for 'batch' (node 'Reshape:y')" in note for note in notes)


@pytest.mark.parametrize(
    ("told", "least", "typical"),
    [
        ({"imgsz": "[480, 640]", "stride": "32"}, (32, 32), (480, 640)),
        ({"imgsz": "[640, true]", "stride": "-1"}, (1, 1), (256, 256)),
        ({"imgsz": "[" * 5000}, (1, 1), (256, 256)),
    ],
)
def test_the_metadata_of_ultralytics(told, least, typical):
    onnx.helper.set_model_props(model := unchanged("float[batch,3,height,width] x"), told)
    ends = lowered_of(model).profile.shapes["x"]
    assert (ends.min[2:], ends.opt[2:]) == (least, typical)


PICTURE, PREPROCESSOR = "float[batch,3,height,width] x", "preprocessor_config.json"


@pytest.mark.parametrize(
    ("declared", "file", "told", "typical", "largest"),
    [
        (PICTURE, PREPROCESSOR, {"size": {"height": 384, "width": 512}}, (384, 512), ()),
        (PICTURE, PREPROCESSOR, {"size": 256, "crop_size": 224}, (224, 224), ()),
        (PICTURE, "config.json", {"image_size": 518}, (518, 518), ()),
        (PICTURE, "config.json", ["no", "table"], (256, 256), ()),
        ("float[batch,4,height,width] x", "config.json", {"sample_size": 96}, (96, 96), ()),
        ("int64[batch,n] x", "config.json", {"max_position_embeddings": 4096}, (128,), (4096,)),
        ("float[batch,audio] x", PREPROCESSOR, {"sampling_rate": 8000}, (24_000,), (240_000,)),
    ],
)
def test_the_files_beside_an_export(tmp_path, declared, file, told, typical, largest):
    (tmp_path / file).write_text(json.dumps(told))
    (folder := tmp_path / "onnx").mkdir()
    lowered = lowered_of(save(unchanged(declared), folder))
    ends = lowered.profile.shapes["x"]
    assert ends.opt[-len(typical) :] == typical
    assert takes(lowered, x=ends.min[: len(ends.min) - len(largest)] + largest)


def test_a_size_in_a_file_yields_to_the_graph(tmp_path):
    (tmp_path / "config.json").write_text('{"max_position_embeddings": 514}')
    model = parse(
        "(int64[batch,n] x) => (float[?,2] y) <int64 zero = {0}, int64 one = {1}>"
        "{ s = Shape(x) n = Gather(s, one) p = Range(zero, n, one) y = Gather(table, p) }",
        table=data((512, 2)),
    )
    assert lowered_of(save(model, tmp_path)).profile.shapes["x"].max[1] == 512


def test_raw_audio_is_typically_seconds_long_and_may_take_half_a_minute():
    model = parse(
        "(float[batch,length] x) => (float[?,4,?] y)"
        "{ u = Unsqueeze(x, one) y = Conv<strides=[320]>(u, w) }",
        one=np.int64([1]),
        w=data((4, 1, 400)),
    )
    lowered = lowered_of(model)
    assert lowered.profile.shapes["x"].opt[1] >= 16_000
    assert takes(lowered, x=(1, 30 * 48_000))


def test_a_graph_network_takes_thousands_of_nodes_and_edges():
    model = parse(
        "(float[n,64] x, int64[e] source, int64[e,1] target) => (float[?,64] y)"
        '{ m = Gather(x, source) y = ScatterND<reduction="add">(x, target, m) }'
    )
    assert takes(lowered_of(model), x=(2708, 64), source=(10_556,), target=(10_556, 1))


def test_axes_of_one_name_part_where_the_graph_says_that_they_differ():
    model = parse(
        "(float[batch,1,length] text, float[batch,1,length] pitch) => (float[?,2,?] y)"
        "{ up = ConvTranspose<strides=[2]>(text, w) y = Concat<axis=1>(up, pitch) }",
        w=data((1, 1, 2)),
    )
    assert takes(lowered_of(model), text=(2, 1, 500), pitch=(2, 1, 1000))


@pytest.mark.parametrize(("stride", "frames"), [(2, 3000), (4, 1000), (8, 400)])
def test_of_sizes_that_fit_one_table_the_round_one_is_typical(stride, frames):
    model = parse(
        "(float[batch,4,encoder_sequence_length] x) => (float[?,4,?] y)"
        f" {{ c = Conv<strides=[{stride}], pads=[1,1]>(x, w) y = Add(c, positions) }}",
        w=data((4, 4, 3)),
        positions=data((4, frames // stride)),
    )
    assert lowered_of(model).profile.shapes["x"].opt == (1, 4, frames)


def test_valid_sizes_are_found_beyond_invalid_ones():
    model = parse("(float[n] x) => (float[?,?] y) { y = Reshape(x, s) }", s=np.int64([-1, 4099]))
    assert takes(lowered_of(model), x=(4099,))


def by_rate(code, lengths):
    """Each branch adds a table of its own length, as a voice detector has a chunk for each rate."""
    then, other = (
        f"g{i} () => (float[?] y{i}) {{ t{i} = Slice(table{i}, zero, n) y{i} = Add(x, t{i}) }}"
        for i in range(2)
    )
    return parse(
        "(float[length] x, int64 rate) => (float[?] y) { n = Shape(x) is = Equal(rate, code)"
        f" y = If(is) <then_branch = {then}, else_branch = {other}> }}",
        code=np.int64(code),
        zero=np.int64([0]),
        **{f"table{i}": data((length,)) for i, length in enumerate(lengths)},
    )


@pytest.mark.parametrize(("code", "lengths"), [(16000, (640, 320)), (8000, (320, 640))])
def test_a_branch_that_is_not_taken_does_not_limit_the_other(code, lengths):
    feeds = [{"x": data((n,)), "rate": np.array(rate)} for n, rate in ((576, 16000), (288, 8000))]
    profiles = lowered_of(by_rate(code, lengths)).profiles
    assert all(holding(profiles, each) for each in feeds)
    check(by_rate(code, lengths), feeds)


def test_a_branch_for_short_inputs_does_not_limit_the_one_for_long_ones():
    model = parse(
        "(float[length] x) => (float[?] y) { n = Shape(x) is = Less(n, limit) y = If(is) <"
        " then_branch = a () => (float[?] p) { t = Slice(table, zero, n) p = Add(x, t) },"
        " else_branch = b () => (float[?] q) { q = Neg(x) }> }",
        limit=np.int64([300]),
        zero=np.int64([0]),
        table=data((300,)),
    )
    assert takes(lowered_of(model), x=(1024,))
    check(model, [{"x": data((n,))} for n in (7, 299, 300, 900)])


def test_hints_cost_no_further_lowering(tmp_path, caplog):
    (tmp_path / "config.json").write_text('{"sample_size": 64}')
    with caplog.at_level(logging.INFO, "onnx2trt_layers"):
        convert(save(pixel_attention(), tmp_path), verify=False)
    assert caplog.text.count("Converting the nodes") == 1
