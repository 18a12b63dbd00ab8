import numpy as np
import pytest
from onnx import TensorProto

import onnx2trt_layers
from models.detector import detector
from onnx2trt_layers import UsageError
from onnx2trt_layers.backend import run_model
from onnx2trt_layers.compiler.stages.planning import lower_in_stages
from onnx2trt_layers.compiler.stages.staged import Staged
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.runtime.bundle_steps import Measure
from onnx2trt_layers.runtime.profiles import ShapeRequest
from tests.support.graphs import Graph, single
from tests.support.harness import check, target


def stretcher(*rates):
    """As in speech synthesis: the frames are as many as the predicted durations add up to."""
    g = Graph()
    x, rate = g.input((1, 2, 5), (1, 2, 9)), g.input(*(np.float32([r]) for r in rates), name="rate")
    durations = g.op("Ceil", g.op("Mul", g.op("Sigmoid", x), rate))
    total = g.op("ReduceSum", durations, keepdims=0)
    frames = g.op("Cast", total, to=TensorProto.INT64)
    g.nodes[-1].output[0] = frames = "frames"
    ramp = g.op("Cast", g.op("Range", 0, frames, 1), to=TensorProto.FLOAT)
    wave = g.op("Mul", g.op("Sin", ramp), g.op("ReduceMean", x, [2]))
    return g.finish(g.op("ConvTranspose", wave, g.data((2, 1, 4)), strides=[2]), durations)


def bounds_of(steps):
    return [bound for step in steps if isinstance(step, Measure) for bound in step.bounds]


def lowered_with(model, samples=(), **wishes):
    return lower_in_stages(target, load_model(model), ShapeRequest.of(**wishes), samples)


def test_cuts_where_a_length_is_computed_from_data():
    lowered = check(*stretcher(3, 11), staged=True)
    first, measure, second = lowered.steps
    assert (first.kind, measure.tensor, second.kind) == ("engine", "frames", "engine")
    assert lowered.profile.values["frames"] == ((1,), (256,), (4096,))


def test_a_model_that_fits_one_plan_stays_one_plan():
    engine = onnx2trt_layers.convert(single("Relu", (2, 3))[0])
    assert not engine.plan.startswith(b"PK")
    assert engine.report.notes == ()


def test_the_report_tells_of_the_bundle_and_its_bounds():
    report = onnx2trt_layers.convert(stretcher(1)[0], max_shapes={"frames": (5000,)}).report
    assert report.accuracy.passed
    assert [tensor.name for tensor in report.inputs] == ["x0", "rate"]
    *_, bundle, bound = (note.text for note in report.notes)
    assert "bundle of 2 engines" in bundle
    assert "'frames' depends on data, and may be 1 to 5000" in bound


def test_a_size_past_its_bound_is_an_error():
    model, feeds = stretcher(1, 50)
    lowered = lowered_with(model, max_shapes={"frames": (10,)})
    assert lowered.replay(feeds[0])[model.graph.output[0].name].shape == (1, 1, 22)
    with pytest.raises(UsageError, match=r"size 'frames' \d+, but the engine takes 1 to 10"):
        lowered.replay(feeds[1])
    with pytest.raises(UsageError, match="--max-shapes 'frames:"):
        lowered_with(model, feeds, max_shapes={"frames": (10,)})


def test_bounds_that_are_left_open_cover_the_samples():
    lowered = check(*stretcher(1, 900), staged=True)
    assert bounds_of(lowered.steps)[0].max > 8000


@pytest.mark.parametrize("model", [stretcher(1)[0], single("Relu", (2, 3))[0]])
def test_a_bound_must_name_a_size(model):
    with pytest.raises(UsageError, match="given for 'framez'"):
        lowered_with(model, max_shapes={"framez": (10,)})


def test_sizes_may_be_negative_and_related():
    g = Graph()
    x = g.input(*(np.float32([[4, -2, 1, 0, 3, 5, 2, 6]]) * sign for sign in (1, -1)))
    start = g.op("Cast", g.op("Gather", x, 1, axis=1), to=TensorProto.INT64)
    lowered = check(*g.finish(g.op("Slice", x, start, g.op("Add", start, [1]), [1])), staged=True)
    (bound,) = bounds_of(lowered.steps)
    assert bound.min < 0


def test_one_count_may_follow_from_another():
    g = Graph()
    x = g.input((7,), (12,), -np.ones(3, np.float32))
    positive = g.op("Compress", x, g.op("Greater", x, 0.0))
    large = g.op("Compress", positive, g.op("Greater", positive, 0.5))
    lowered = check(*g.finish(g.op("Concat", large, x, axis=0), x), staged=True, exact=True)
    assert sum(isinstance(step, Measure) for step in lowered.steps) == 2
    assert [(bound.min, bound.max) for bound in bounds_of(lowered.steps)] == [(0, 12)] * 2


def test_a_detector_gives_its_boxes_and_may_find_none():
    images = np.random.default_rng(3).standard_normal((3, 3, 64, 64), np.float32)
    feeds = [{"image": images[:1]}, {"image": images * 0}, {"image": images[1:]}]
    lowered = check(detector(), feeds, staged=True)
    counts = [len(lowered.replay(feed)["boxes"]) for feed in feeds]
    assert counts[1] == 0
    assert min(counts[::2]) > 5
    assert bounds_of(lowered.steps)[0].max == 3 * 3 * 10


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_a_detector_converts_with_no_other_flags(precision):
    assert onnx2trt_layers.convert(detector(), precision=precision).report.accuracy.passed


def test_the_backend_runs_stages():
    (found,) = run_model(single("NonZero", (5,))[0], [np.float32([0, 2, 0, -1, 0])])
    assert found.tolist() == [[1, 3]]


def masked(function):
    """y[mask] = function(x[mask]), as PyTorch exports it."""
    g = Graph()
    x = g.input((2, 5, 3), (1, 8, 3), -np.ones((1, 4, 3), np.float32))
    mask = g.op("Greater", g.op("Gather", x, 0, axis=2), 0.0)
    taken, put = (g.op("Transpose", g.op("NonZero", mask)) for _ in range(2))
    return g.finish(g.op("ScatterND", x, put, function(g, g.op("GatherND", x, taken))))


ROW_BY_ROW = [
    lambda g, rows: g.op("Sqrt", g.op("Abs", g.op("Mul", rows, [1.0, 2.0, -3.0]))),
    lambda g, rows: g.op("CumSum", g.op("Softmax", rows), -1),
    lambda g, rows: g.op("Sub", rows, g.op("ReduceSum", rows, [1])),
    lambda g, rows: g.op("Expand", 7.0, g.op("Shape", rows)),
]
ACROSS_ROWS = [
    lambda g, rows: g.op("CumSum", rows, 0),
    lambda g, rows: g.op("Softmax", rows, axis=0),
    lambda g, rows: g.op("Sub", rows, g.op("ReduceSum", rows, [0])),
    lambda g, rows: g.op("Slice", rows, [-1], [-(2**63)], [0], [-1]),
    lambda g, rows: g.op("Mul", rows, g.op("Cast", g.op("Size", rows), to=TensorProto.FLOAT)),
]


@pytest.mark.parametrize("function", ROW_BY_ROW)
def test_a_mask_over_separate_rows_needs_no_stages(function):
    assert not isinstance(check(*masked(function), staged=True), Staged)


@pytest.mark.parametrize("function", ACROSS_ROWS)
def test_a_mask_whose_rows_meet_keeps_its_count(function):
    lowered = check(*masked(function), staged=True)
    assert len(bounds_of(lowered.steps)) == 1


def test_a_range_of_floats_from_data():
    g = Graph()
    limit = g.op("ReduceSum", g.input(np.float32([3, 1.2]), np.float32([-9, 1])), keepdims=0)
    check(*g.finish(g.op("Range", -1.0, limit, 0.5)), staged=True, exact=True)


def test_suppression_of_boxes_that_a_threshold_chose_even_if_it_chose_none():
    g = Graph()
    boxes, scores = g.input((12, 4)), g.input((12,), np.full(12, -1, np.float32))
    confident = g.op("Squeeze", g.op("NonZero", g.op("Greater", scores, 0.0)), [0])
    boxes, scores = (g.op("Gather", each, confident) for each in (boxes, scores))
    operands = g.op("Unsqueeze", boxes, [0]), g.op("Unsqueeze", scores, [0, 1])
    kept = g.op("Gather", g.op("NonMaxSuppression", *operands, [99], [0.1]), 2, axis=1)
    check(*g.finish(g.op("Gather", boxes, kept), g.op("Shape", kept)), staged=True, exact=True)


def test_a_size_that_is_computed_in_floats_passes_to_a_later_stage():
    """As torchvision resizes a picture to fit: its longer side becomes 2,000."""
    g = Graph(17)
    x = g.input((1, 1, 2, 900), (1, 1, 3, 2), (1, 1, 40, 1))
    sides = g.op("Cast", g.op("Shape", x, start=2), to=1)
    fitting = g.op("Ceil", g.op("Div", g.op("Mul", sides, 2000.0), g.op("ReduceMax", sides)))
    sizes = g.op("Concat", [1, 1], g.op("Min", g.op("Cast", fitting, to=7), [2000, 9]), axis=0)
    rows = g.op("ReduceMax", g.op("Resize", x, None, None, sizes), axes=[0, 1, 3], keepdims=0)
    chosen = g.op("Gather", rows, g.op("NonZero", g.op("Greater", rows, 0.0)))
    check(*g.finish(chosen), staged=True)


def test_counts_may_be_zero_beside_one_that_may_not():
    g = Graph(17)
    x = g.input((1, 1, 6, 5), (1, 1, 4, 7))
    halved = g.op("Cast", g.op("Mul", g.op("Cast", g.op("Shape", x), to=1), 0.5), to=7)
    x = g.op("Reshape", g.op("Resize", x, None, None, g.op("Max", halved, [1])), [-1])
    first = g.op("Compress", x, g.op("Greater", x, -9.0))
    second = g.op("Compress", first, g.op("Greater", first, -8.0))
    third = g.op("Compress", second, g.op("Greater", second, 9.0))
    lowered = check(*g.finish(g.op("Gather", second, [0]), third), staged=True, build=False)
    assert [ends.min for ends in lowered.profile.values.values()][1:] == [(1,), (0,)]
