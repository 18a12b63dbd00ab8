import numpy as np
import pytest

import onnx2trt_layers as o2t
from onnx2trt_layers.compiler.building import configure
from onnx2trt_layers.layers.networks import new_network
from onnx2trt_layers.network.settings import BuilderSettings
from onnx2trt_layers.runtime.profiles import Profile, Range
from onnx2trt_layers.target.target import Target, parse_compute_capabilities
from tests.support.files import parse
from tests.support.graphs import Graph
from tests.support.harness import target, trt

NEG = parse("(float[n,3] x) => (float[n,3] y) { y = Neg(x) }")
SMALL_AND_LARGE = [{"max_shapes": {"x": (4, 3)}}, {"min_shapes": {"x": (9, 3)}}]
needs_targets = pytest.mark.skipif(not hasattr(trt, "ComputeCapability"), reason="needs RTX")


def checked(report, name="x"):
    return {run.shapes[name] for run in report.accuracy.comparisons}


def test_every_profile_is_completed_and_checked():
    report = o2t.convert(NEG, profiles=SMALL_AND_LARGE).report
    ranges = [profile.shapes["x"] for profile in report.profiles]
    assert [(ends.min[0], ends.max[0]) for ends in ranges] == [(1, 4), (9, 16)]
    assert checked(report) >= {(1, 3), (4, 3), (9, 3), (16, 3)}
    assert all(any(ends.holds(shape) for ends in ranges) for shape in checked(report))


def test_a_profile_without_samples_is_checked_on_seeded_inputs():
    report = o2t.convert(NEG, profiles=SMALL_AND_LARGE, inputs={"x": Graph().data((20, 3))}).report
    assert checked(report) - {(3, 3)} == {(20, 3), (1, 3), (2, 3), (4, 3)}  # An engine runs that.
    with pytest.raises(o2t.UsageError, match="outside every profile"):
        o2t.convert(NEG, profiles=SMALL_AND_LARGE, inputs={"x": Graph().data((6, 3))})


def test_profiles_whose_envelope_the_model_rejects():
    model = parse("(float[a,b] x) => (float[12] y) { y = Reshape(x, s) }", s=np.array([12]))
    profiles = [{"shapes": {"x": (2, 6)}}, {"shapes": {"x": (4, 3)}}]
    assert checked(o2t.convert(model, profiles=profiles).report) == {(2, 6), (4, 3)}


def test_axes_of_one_name_may_differ_within_a_profile():
    model = parse("(float[n] x, float[n] z) => (float[m] y) { y = Concat<axis = 0>(x, z) }")
    sizes = [(3, 3), (2, 5), (5, 2)]
    profiles = [{"shapes": {"x": (x,), "z": (z,)}} for x, z in sizes]
    runs = o2t.convert(model, profiles=profiles).report.accuracy.comparisons
    assert {(*run.shapes["x"], *run.shapes["z"]) for run in runs} == set(sizes)


def test_fp16_is_safe_in_every_profile():
    model = parse(
        "(float[n] x) => (float[1] y) { a = Abs(x)  b = Mul(a, k)  s = ReduceSum(b)  y = Sqrt(s) }",
        k=np.float32([100]),
    )
    profiles = [{"shapes": {"x": (2,)}}, {"shapes": {"x": (4000,)}}]
    assert o2t.convert(model, profiles=profiles, precision="fp16").report.accuracy.passed


@pytest.mark.parametrize(
    "options",
    [
        {"profiles": [{"min": {"x": (1, 3)}}]},
        {"profiles": {"shapes": {"x": (1, 3)}}},
        {"profiles": SMALL_AND_LARGE, "shapes": {"x": (1, 3)}},
        {"workspace": "2G"},
        {"optimization_level": -1},
        {"compute_capabilities": ["current", 89]},
    ],
)
def test_wrong_options(options):
    with pytest.raises(o2t.UsageError):
        o2t.convert(NEG, **options)


def test_the_nearest_profile_is_the_one_tuned_for_the_inputs():
    wide, narrow = (Profile({"x": Range((1, 3), (opt, 3), (64, 3))}) for opt in (32, 2))
    assert narrow.distance({"x": np.zeros((3, 3))}) < wide.distance({"x": np.zeros((3, 3))})
    assert narrow.distance({"x": np.zeros((20, 3))}) > wide.distance({"x": np.zeros((20, 3))})


@pytest.mark.gpu
def test_the_engine_has_the_profiles_and_runs_in_each():
    engine = o2t.convert(NEG, profiles=SMALL_AND_LARGE)
    assert engine._runner.profiles == list(engine.report.profiles)
    for rows in (2, 12, 3):
        x = Graph().data((rows, 3))
        np.testing.assert_array_equal(engine.run([x])["y"], -x)
    with pytest.raises(o2t.UsageError, match="Or: "):
        engine.run([Graph().data((6, 3))])
    assert {(1, 3), (16, 3)} <= {run.shapes["x"] for run in o2t.verify(NEG, engine).comparisons}


@pytest.mark.gpu
def test_a_plan_remembers_its_precision():
    model = parse("(float[5,7] x) => (float[5,7] y) { e = Exp(x)  y = Mul(e, x) }")
    assert o2t.verify(model, o2t.load_engine(o2t.convert(model, precision="bf16").plan)).passed


@needs_targets
def test_the_builder_gets_its_settings():
    net = new_network(target)
    config = net.definition.builder.create_builder_config()
    wanted = Target(trt, parse_compute_capabilities([8.9, "sm_86,SM89"]))
    configure(wanted, config, BuilderSettings(1 << 24, 1))
    assert config.get_memory_pool_limit(trt.MemoryPoolType.WORKSPACE) == 1 << 24
    assert config.builder_optimization_level == 1
    count = config.num_compute_capabilities
    assert [config.get_compute_capability(i).name for i in range(count)] == ["SM86", "SM89"]


@needs_targets
def test_an_engine_for_other_gpus_is_built_and_replayed():
    one, two = (o2t.convert(NEG, compute_capabilities=each) for each in ([75], [75, 120]))
    assert one.plan != two.plan
    assert one.report.accuracy.passed
