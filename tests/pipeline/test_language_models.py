from itertools import islice

import numpy as np
import onnxruntime
import pytest

import onnx2trt_layers as o2t
from models.examples import generate as example
from onnx2trt_layers.accuracy.inputs.sample_set import SampleSet
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.runtime.bundle import Bundle, is_bundle
from onnx2trt_layers.target import cuda
from tests.support.decoders import KEY_HEADS, SIZE, genai_decoder, merged_decoder
from tests.support.files import ROOT, command, parse, save
from tests.support.graphs import Graph
from tests.support.harness import layers_of

PROMPT = (5, 200, 31, 7, 99)


def test_no_flags_are_needed():
    report = o2t.convert(genai_decoder()).report
    prompts, tokens = (profile.shapes for profile in report.profiles)
    assert prompts["past.1.key"].min == (1, KEY_HEADS, 0, SIZE)
    assert prompts["past.1.key"].max[2:] == (1024, SIZE)
    assert [shape[1] for shape in tokens["input_ids"]] == [1, 1, 1]
    for shapes in (prompts, tokens):
        ends = zip(shapes["input_ids"], shapes["past.0.key"], shapes["attention_mask"], strict=True)
        assert all(mask[1] == past[2] + ids[1] for ids, past, mask in ends)
    assert {pick.form for pick in report.picks} == {"by profile"}
    assert not any("rejects" in warning for warning in report.accuracy.warnings)
    assert (
        len(o2t.convert(genai_decoder(), static_profile=False, verify=False).report.profiles) == 1
    )


@pytest.mark.parametrize("length", [None, 200])
def test_seeded_caches_are_the_models_own(length):
    lowered = steps.lower(steps.load(genai_decoder(), Options().with_settings(cache_length=length)))
    feeds = SampleSet(lowered, Reference(lowered.model), ()).at(lowered.ends[1])[0].feeds
    values = feeds["past.1.value"]
    assert values[:, :, :32].any(-1).all()
    np.testing.assert_array_equal(values[:, :, 1:32], values[:, :, 32:63])


def test_shapes_by_axis_and_by_pattern(tmp_path):
    path = save(genai_decoder(depth=4), tmp_path)
    flags = [
        "--shapes",
        "batch_size:1",
        "--max-shapes",
        "past_sequence_length:2048,sequence_length:8",
    ]
    result = command("convert", path, *flags, "--min-shapes", "past.*:1x2x3x64")
    assert result.exit_code == 0, result.stderr
    rows = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert "profile 1 past.*.key (4) min 1x2x3x64, opt 1x2x8x64, max 1x2x2048x64" in [
        row.replace("opt 1x2x128", "opt 1x2x8") for row in rows
    ]
    assert any(row.endswith("max 1x2056") for row in rows)
    assert not any("past.1" in row or "present.1" in row for row in rows if "Warning" not in row)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shapes": {"past_length": 4}}, "The named axes are: 'batch_size', 'sequence_length'"),
        ({"shapes": {"future.*": (1,)}}, "given for 'future.\\*'"),
        ({"shapes": {"batch_size": (1, 2)}}, "give one number"),
        ({"cache_length": 0}, "positive number"),
        ({"cache_length": 64, "shapes": {"past_sequence_length": 9}}, "has another length"),
        ({"constants": {"mask": 1}}, "set for 'mask', but the inputs are"),
        ({"constants": {"input_ids": [1, 2]}}, "is 2, and the input batch_sizexsequence_length"),
        ({"constants": {"input_ids": [[0.5]]}}, "must be int64"),
    ],
)
def test_wrong_options(options, cause):
    with pytest.raises(o2t.UsageError, match=cause):
        o2t.convert(genai_decoder(), **options)


def test_a_buffer_may_be_longer_than_the_mask():
    wishes = {"past_sequence_length": 64, "total_sequence_length": 32}
    report = o2t.convert(genai_decoder(), max_shapes=wishes, verify=False).report
    assert (report.inputs[1].shapes.max[1], report.inputs[2].shapes.max[2]) == (32, 64)


def test_an_encoder_may_have_whispers_length():
    model = parse("(float[batch, encoder_sequence_length, 4] x) => (y) { y = Neg(x) }")
    assert o2t.convert(model, verify=False).report.inputs[0].shapes.holds((1, 1500, 4))


def test_only_some_caches_can_stay_in_place():
    with pytest.raises(o2t.UsageError, match="GroupQueryAttention or TensorScatter"):
        o2t.convert(merged_decoder()[0], cache_length=8)
    with pytest.raises(o2t.ConversionError, match="leave out --fp16 and --bf16"):
        o2t.convert(genai_decoder(np.float32), cache_length=8, precision="bf16")


def shortfall(model, tokens):
    """How far the logits of `tokens` are under onnxruntime's best, on the same prefixes."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    ids = np.array([[*PROMPT, *tokens[:-1]]])
    empty = {x.name: np.zeros((1, KEY_HEADS, 0, SIZE), "e") for x in session.get_inputs()[2:]}
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), **empty}
    rows = session.run(["logits"], feeds)[0][0, len(PROMPT) - 1 :]
    return max(row.max() - row[token] for row, token in zip(rows, tokens, strict=True))


def test_replayed_steps_fill_a_cache_of_one_length():
    model = genai_decoder()
    lowered = steps.lower(steps.load(model, Options().with_settings(cache_length=16)))
    assert len(layers_of(lowered, "KV_CACHE_UPDATE")) == 4
    cache = {x.name: np.ones((1, KEY_HEADS, 16, SIZE), "e") for x in model.graph.input[2:]}
    ids, tokens = np.array([PROMPT]), []
    for length in range(len(PROMPT), 17):
        mask = (np.arange(16)[None] < length).astype(np.int64)
        logits, *caches = lowered.replay(
            {"input_ids": ids, "attention_mask": mask, **cache}
        ).values()
        ids, cache = logits[:, -1:].argmax(-1), dict(zip(cache, caches, strict=True))
        tokens.append(ids.item())
    assert shortfall(model, tokens) < 0.03


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_cache_in_place_passes_the_check(dtype):
    engine = o2t.convert(genai_decoder(dtype), cache_length=512, max_shapes={"batch_size": 3})
    assert engine.report.outputs[1].shape == ("batch_size", KEY_HEADS, 512, SIZE)
    assert engine.report.profiles[1].shapes["attention_mask"].min == (1, 512)
    forms = {pick.form for pick in engine.report.picks if pick.choice == "attention"}
    assert forms == {"by profile" if dtype is np.float16 else "grouped"}
    assert [note.text[:9] for note in engine.report.notes] == ["Profile 0"]  # And no repair.


def test_tensor_scatter_updates_in_place():
    g = Graph(24)
    operands = g.input((2, 3, 8, 4), (2, 3, 9, 4)), g.input((2, 3, 2, 4)), g.input(np.array([0, 5]))
    model, _ = g.finish(g.op("TensorScatter", *operands))
    assert o2t.convert(model, cache_length=12).report.outputs[0].shape == (2, 3, 12, 4)
    job = steps.load(model, Options().with_settings(cache_length=12))
    assert layers_of(steps.lower(job), "KV_CACHE_UPDATE")


@pytest.mark.gpu
def test_the_example_generates_without_allocating(monkeypatch):
    model = genai_decoder()
    engine = o2t.convert(model, shapes={"batch_size": 1}, cache_length=example.LENGTH)
    stream = example.generate(engine, PROMPT)
    tokens, launches, launch = list(islice(stream, 4)), [], cuda.Graph.launch
    with monkeypatch.context() as patch:
        patch.delattr(cuda, "DeviceBuffer")
        patch.setattr(cuda.Graph, "launch", lambda *a: (launches.append(a[0]), launch(*a)))
        tokens += islice(stream, 46)
    assert (len(launches), len(set(launches))) == (46, 1)
    assert shortfall(model, tokens) < 0.03
    assert o2t.verify(model, o2t.load_engine(engine.plan)).passed


def test_the_guide_shows_the_example():
    source = (ROOT / "models/examples/generate.py").read_text()
    assert source in (ROOT / "docs/language-models.md").read_text()


@pytest.mark.parametrize("flag", ["use_cache_branch", "again"])
def test_a_merged_decoder_is_a_bundle_of_its_branches(flag, tmp_path):
    model, feeds = merged_decoder(flag)
    engine = o2t.convert(model)
    bundle = Bundle.unpack(engine.plan)
    assert bundle.switch == flag
    assert [(step.when, step.inputs) for step in bundle.steps] == [
        (False, ("x",)),
        (True, ("x", "past")),
    ]
    assert bytes(bundle.pack()) == engine.plan
    assert [each.name for each in engine.report.inputs] == ["x", "past", flag]
    assert o2t.verify(model, inputs=feeds).passed
    for name in ("check", "inspect"):
        assert command(name, save(model, tmp_path)).exit_code == 0


def test_branches_of_one_shape_stay_one_plan():
    branches = "then_branch = a () => (a) { a = Neg(x) }, else_branch = b () => (b) { b = Abs(x) }"
    model = parse(f"(float[N] x, bool c) => (float[N] y) {{ y = If(c) <{branches}> }}")
    assert not is_bundle(o2t.convert(model).plan)


@pytest.mark.gpu
def test_a_merged_decoder_runs_the_branch_that_it_is_told():
    model, feeds = merged_decoder()
    engine = o2t.load_engine(o2t.convert(model).plan)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for feed in (*feeds, feeds[0] | {"past": np.zeros((2, 0, 8), "f")}):
        right = session.run(None, feed)
        for ours, theirs in zip(engine.run(feed).values(), right, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=0.02)
        mine = o2t.to_gpu(np.zeros_like(right[0]))
        assert engine.run(feed, outputs={"y": mine})["y"] is mine
        np.testing.assert_allclose(mine.numpy(), right[0], atol=0.02)
    assert o2t.verify(model, engine).passed


@pytest.mark.parametrize(("word", "index"), [("false", 0), ("True", 1), ("[1]", 1)])
def test_set_gives_a_plain_plan(word, index, tmp_path):
    model, feeds = merged_decoder()
    np.savez(tmp_path / "sample.npz", **feeds[index])
    arguments = save(model, tmp_path), "--inputs", tmp_path / "sample.npz", "--set"
    result = command("convert", *arguments, f"use_cache_branch={word}")
    assert result.exit_code == 0, result.stderr
    assert not is_bundle((tmp_path / "model.engine").read_bytes())
    assert "input   use_cache_branch" not in result.stdout
    result = command("convert", *arguments, f"use_cache_branch={1 - index}")
    assert (result.exit_code, "a sample input has another" in result.stderr) == (2, True)


def test_set_builds_in_what_a_converter_needs(tmp_path):
    model = parse(
        "(float[2,3,4] x, int64[2] axes, float gain) => (y) "
        "{ s = ReduceSum(x, axes) y = Mul(s, gain) }"
    )
    np.save(tmp_path / "axes.npy", [0, 2])
    for axes in ("[0, 2]", "0,2", tmp_path / "axes.npy"):
        result = command(
            "convert", save(model, tmp_path), "--set", f"axes={axes}", "--set", "gain = 2"
        )
        assert "[1, 3, 1]" in result.stdout, result.stderr
    for wrong in ("axes", "axes=two", "axes=[1]", "=1"):
        assert command("convert", tmp_path / "model.onnx", "--set", wrong).exit_code == 2
