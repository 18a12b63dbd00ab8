import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from onnx import numpy_helper

import onnx2trt_layers as o2t
from onnx2trt_layers.api import refit
from onnx2trt_layers.compiler.recipe import Recipe
from onnx2trt_layers.compiler.refitting import Refit
from onnx2trt_layers.frontend.graph_digest import graph_digest
from onnx2trt_layers.frontend.protos import all_tensors, copy_of
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.pipeline import driver, steps
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.refitting.conversion import REBUILT, REFITTED, following
from onnx2trt_layers.runtime.profiles import ShapeRequest
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.target.refit_trial import why_not_refittable
from tests.support.decoders import genai_decoder, merged_decoder
from tests.support.files import command, save
from tests.support.graphs import Graph
from tests.support.harness import target, trt

REFITTABLE = Options().with_builder(refittable=True)


def folded(slope=0.5):
    """Its weights are folded, transposed, rearranged, shared, and equal by chance."""
    g = Graph()
    x, ones, zeros = g.input((1, 3, 16, 16), (2, 3, 16, 16)), np.ones(8, "f"), np.zeros(8, "f")
    y = g.op("Conv", x, g.data((8, 3, 7, 7)) / 9, zeros, strides=[2, 2], pads=[3] * 4)
    y = g.op("Relu", g.op("BatchNormalization", y, ones, zeros, zeros, ones))
    y = g.op("ConvTranspose", y, g.data((8, 8, 4, 4)) / 9, strides=[2, 2], pads=[1] * 4)
    y = g.op("LayerNormalization", g.op("Flatten", g.op("GlobalAveragePool", y)), ones, zeros)
    tied = g.const(g.data((8, 8)))
    y = g.op("MatMul", g.op("MatMul", y, tied), g.op("Mul", g.op("Transpose", tied), ones))
    return g.finish(g.op("Gemm", g.op("Mul", y, slope), g.data((1, 8)), g.data(1), transB=1))


def in_stages():
    g = Graph()
    y = g.op("MatMul", g.input((6, 4)), g.data((4, 4)))
    rows = g.op("Compress", y, g.op("Greater", g.op("ReduceSum", y, [1], keepdims=0), 0.0), axis=0)
    return g.finish(g.op("MatMul", rows, g.data((4, 3))))


def retrained(model, seed=1):
    """Every float array changes, and keeps its signs."""
    model, random = copy_of(model), np.random.default_rng(seed)
    for tensor in all_tensors(model):
        if (array := numpy_helper.to_array(tensor)).dtype.kind == "f" and array.ndim:
            moved = np.where(array == 0, 0.3, array) * random.uniform(0.6, 1.4, array.shape)
            tensor.CopyFrom(numpy_helper.from_array(moved.astype(array.dtype), tensor.name))
    return model


def digests(old, new, options, precision=None, **decided):
    """Of the old model's network, and of the one that its recipe makes of the new model."""
    first = steps.load(old, options.with_settings(precision=precision))
    lowered = steps.lower(replace(first, earlier=Attempt(**decided)))
    entry = json.loads(json.dumps(refit_of(lowered).recipe.entry()))
    job = steps.load(new, Options())
    job = following(job, Recipe.of_entry(entry, job.options.settings))
    return [
        [refit_of(each).digest for each in getattr(whole, "engines", {0: whole}).values()]
        for whole in (lowered, steps.lower(job))
    ]


def test_a_repair_is_repeated():
    model = folded()[0]
    old, new = digests(model, retrained(model), REFITTABLE, unfused=frozenset(["Relu_2"]))
    assert old == new != digests(model, model, REFITTABLE)[0]


def refit_of(lowered):
    return Refit(lowered.net, lowered.model, lowered.profiles)


def shaped(*sizes):
    requests = (ShapeRequest.of(None, None, *[{"x0": (n, 3, 16, 16)}] * 2) for n in sizes)
    return replace(REFITTABLE, profiles=tuple(requests)).with_settings(static_profile=True)


@pytest.mark.parametrize(
    ("model", "options", "precision"),
    [
        (folded()[0], REFITTABLE, None),
        (folded()[0], REFITTABLE.with_settings(keep_fp32=("MatMul",)), "fp16"),
        (folded()[0], shaped(4), None),
        (folded()[0], shaped(2, 8), None),
        (genai_decoder(), REFITTABLE.with_settings(further_profiles=True), None),
        (genai_decoder(), REFITTABLE.with_settings(cache_length=200), None),
        (in_stages()[0], REFITTABLE, None),
    ],
    ids=[
        "plain",
        "fp16",
        "static profile",
        "two profiles",
        "tokens",
        "cache",
        "stages",
    ],
)
def test_new_weights_get_the_same_layers(model, options, precision):
    old, new = digests(model, retrained(model), options, precision)
    assert old == new


def test_what_is_built_in_is_not_taken_for_a_weight():
    old, new = digests(folded()[0], folded(slope=0.25)[0], REFITTABLE)
    assert old != new


@pytest.mark.parametrize(("key", "is_same"), [("names", False), ("date", True)])
def test_new_metadata_needs_a_new_plan(key, is_same):
    new = copy_of(old := folded()[0])
    new.metadata_props.add(key=key, value="other")
    before, after = digests(old, new, REFITTABLE)
    assert (before == after) == is_same


def test_weights_that_outgrow_fp16_need_other_layers():
    def product(scale):
        g = Graph()
        return g.finish(g.op("MatMul", g.input((2, 8)), g.data((8, 8)) * scale))[0]

    old, new = digests(product(1), product(1e5), REFITTABLE, "fp16")
    assert old != new


def other_graphs():
    def edited(edit):
        model = folded()[0]
        edit(model.graph)
        return model

    wider = numpy_helper.from_array(np.ones((2, 8), "f"), "c11")
    return [
        edited(lambda graph: setattr(graph.node[2], "op_type", "Tanh")),
        edited(lambda graph: graph.node[0].attribute[0].ints.__setitem__(0, 2)),
        edited(lambda graph: graph.node[7].input.__setitem__(0, graph.node[5].output[0])),
        edited(lambda graph: graph.initializer[11].CopyFrom(wider)),
    ]


def test_a_graph_is_all_but_its_weights_and_inner_names():
    renamed = retrained(folded()[0])
    renamed.graph.node[0].name = "other"
    renamed.graph.node[0].input[1] = renamed.graph.initializer[0].name = "kernel"
    same, *others = (graph_digest(load_model(m)) for m in [renamed, *other_graphs()])
    assert same == graph_digest(load_model(folded()[0]))
    assert len({same, *others}) == 1 + len(others)


def can_refit():
    return why_not_refittable(target) is None


def assert_computes(engine, model, feeds):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for feed in feeds:
        for got, right in zip(engine.run(feed).values(), session.run(None, feed), strict=True):
            np.testing.assert_allclose(got, right, atol=0.02 * np.abs(right).max())


@pytest.mark.parametrize(
    ("case", "options"),
    [
        (folded, REFITTABLE),
        (folded, shaped(2).with_settings(precision="fp16")),
        (in_stages, REFITTABLE),
        (in_stages, REFITTABLE.with_settings(pad_outputs=6)),
        (merged_decoder, REFITTABLE),
    ],
    ids=["plain", "fp16 with a static profile", "stages", "padded", "two branches"],
)
def test_an_engine_takes_new_weights_again_and_again(case, options):
    model, feeds = case()
    engine = first = driver.convert(steps.load(model, replace(options, verify=False)))
    assert any("cannot make a refittable" in n.text for n in first.report.notes) != can_refit()
    for seed in (1, 2) if can_refit() else (1,):
        engine = refit(new := retrained(model, seed), o2t.load_engine(engine.plan))
        assert engine.report.accuracy.passed
        assert engine.report.refitted == can_refit()
        assert engine.report.notes[-1].text.startswith(REFITTED if can_refit() else REBUILT)
        assert (engine.profiles, engine.precision) == (first.profiles, first.precision)
    if not (unusable_gpu(trt) or options.settings.pad_outputs):
        assert_computes(o2t.load_engine(engine.plan), new, feeds)
        assert_computes(first, model, feeds)


@pytest.mark.gpu
def test_other_layers_are_built_anew():
    new, feeds = folded(slope=0.25)
    engine = refit(new, o2t.convert(folded()[0], refit=True, verify=False))
    assert not engine.report.refitted
    assert_computes(engine, new, feeds)


def test_the_cache_keeps_refittable_engines_apart(tmp_path):
    model, options = folded()[0], {"cache": tmp_path, "verify": False}
    plain = o2t.convert(model, **options)
    with pytest.raises(o2t.UsageError, match=r"not refittable.*--refit"):
        refit(model, plain)
    assert not o2t.convert(model, refit=True, **options).report.cached
    cached = o2t.convert(model, refit=True, **options)
    assert cached.report.cached
    assert refit(retrained(model), cached).report.refitted == can_refit()


def test_settings_that_no_tag_can_hold_are_refused():
    names = [np.random.default_rng(n).bytes(16).hex() for n in range(300)]
    job = steps.load(folded()[0], replace(REFITTABLE, verify=False))
    with pytest.raises(o2t.UsageError, match="these are too many"):
        driver.convert(replace(job, earlier=Attempt(unfused=frozenset(names))))


def test_the_command_replaces_the_engine_only_if_all_goes_well(tmp_path):
    old, engine = save(folded()[0], tmp_path), tmp_path / "model.engine"
    assert command("convert", old, "--refit", "--fp16", "--no-verify").exit_code == 0
    new, first = save(retrained(folded()[0]), tmp_path, "new.onnx"), engine.read_bytes()
    failures = [
        ([save(other_graphs()[0], tmp_path, "other.onnx"), engine], 2, "graph is not the one"),
        ([new, engine, "--rtol", 0, "--atol", 0], 3, "check failed"),
        ([new, engine, "-o", new], 2, "would replace"),
    ]
    for words, status, message in failures:
        result = command("refit", *words)
        assert (result.exit_code, engine.read_bytes()) == (status, first)
        assert message in result.stderr
    report = json.loads(command("refit", new, engine, "--json").stdout)
    assert report["accuracy"]["passed"]
    assert report["refitted"] == can_refit()
    assert engine.read_bytes() != first
    assert o2t.load_engine(engine).precision == "fp16"


def test_the_command_takes_the_file_of_flags_that_convert_had(tmp_path):
    old, config = save(folded()[0], tmp_path), tmp_path / "flags.toml"
    config.write_text(text := "refit = true\nfp16 = true\nverify = false\nrtol = 0\natol = 0\n")
    assert command("convert", old, "--config", config).exit_code == 0
    new = save(retrained(folded()[0]), tmp_path, "new.onnx")
    words = "refit", new, tmp_path / "model.engine", "--config", config
    assert command(*words).exit_code == 0
    assert "check failed" in command(*words, "--verify").stderr
    assert "would replace" in command(*words, "-o", config).stderr
    assert config.read_text() == text
