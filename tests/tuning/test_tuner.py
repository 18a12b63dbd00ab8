"""The tuner as users meet it, and its file of picks."""

import codecs
import json
import os
import time

import numpy as np
import pytest
from filelock import FileLock, Timeout

import onnx2trt_layers as o2t
from onnx2trt_layers import toolkit
from onnx2trt_layers.cli.trtexec_flags import translate
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.runtime.picks_file import Picks
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.runtime.timing import Latency
from onnx2trt_layers.tuning import trial
from onnx2trt_layers.tuning.moves import candidate_of, form_moves
from onnx2trt_layers.tuning.trials import Trials
from tests.support.files import command, save
from tests.support.graphs import Graph
from tests.support.harness import lower_for, trt

PICKS = Picks(None, ("89",), (("convolution", "Conv_0", "blocks of 4"),))


def small():
    g = Graph()
    return g.finish(g.op("Relu", g.op("Conv", g.input((1, 3, 12, 10)), g.data((4, 3, 3, 3)))))


def depthwise():
    """No rule takes another form for it, and "tiles of 16" is much faster."""
    g = Graph()
    weights = g.data((64, 1, 5, 13)) / 8
    return g.finish(g.op("Relu", g.op("Conv", g.input((8, 64, 96, 96)), weights, group=64)))


def forms_of(engine):
    return {(pick.choice, pick.node, pick.form) for pick in engine.report.picks}


def crash_in_other_processes():
    home = os.getpid()

    @o2t.converter("Relu")
    def relu(net, x):
        if os.getpid() != home and "tiles of 32" in net.attempt.node_forms.values():
            os.abort()
        return toolkit.maximum(x, 0)

    return relu


def test_equal_nodes_move_together_and_the_hottest_first():
    g = Graph()
    x = g.input((1, 4, 12, 10))
    for taps in (3, 3, 5, 7):
        x = g.op("Conv", x, g.data((4, 4, taps, taps)), pads=[taps // 2] * 4)
    times = {"Conv_0": 1, "Conv_1": 1, "Conv_2": 3, "Conv_3": 0.01}
    moves = form_moves(lower_for(*g.finish(x)), times)
    groups = dict.fromkeys(tuple(sorted(node for _, node in move.places)) for move in moves)
    assert list(groups) == [("Conv_2",), ("Conv_0", "Conv_1")]


def test_a_form_with_a_known_fault_is_never_tried():
    g = Graph()
    x = g.op("ConvTranspose", g.input((1, 4, 5, 6)), g.data((4, 1, 2, 2)), group=4, strides=[2, 2])
    tunable = lower_for(*g.finish(x)).tunable
    assert tunable["deconvolution", "ConvTranspose_0"] == ("products", "convolution")


@pytest.fixture
def trials(tmp_path):
    def start(converter):
        model, feeds = depthwise()
        job = steps.load(model, Options().with_settings(converters=(converter,)))
        setup = trial.Setup.of(steps.survey(job), job.attempt, feeds[0], tmp_path / "lock")
        lowered, plan = steps.build(job)
        moves = form_moves(lowered, {})
        candidates = [candidate_of(lowered).after(move) for move in moves]
        return Trials(tmp_path, setup, plan), candidates

    return start


def test_a_trial_that_crashes_ends_only_itself(trials):
    runner, (first, second) = trials(crash_in_other_processes())
    outcomes = dict(runner.run([first, second], 2, time.monotonic() + 600))
    assert "ended with status" in outcomes[second]
    assert isinstance(outcomes[first], trial.Timing) or "GPU" in outcomes[first]


@pytest.mark.parametrize("times_kernels", [True, False])
def test_no_trial_may_time_beside_a_builder_that_times(tmp_path, monkeypatch, times_kernels):
    model, feeds = small()
    job = steps.load(model, Options())
    setup = trial.Setup.of(steps.survey(job), job.attempt, feeds[0], tmp_path / "lock")
    lowered, may_time = steps.lower(job), []
    build = type(lowered).build

    def watched(self):
        try:
            with FileLock(setup.lock, timeout=0):
                may_time.append(True)
        except Timeout:
            may_time.append(False)
        return build(self)

    monkeypatch.setattr(type(lowered), "build", watched)
    monkeypatch.setattr(trial, "is_rtx", lambda trt: not times_kernels)
    assert trial._build(lowered, setup)
    assert may_time == [not times_kernels]


def test_a_trial_that_hangs_is_stopped_at_the_deadline(trials):
    home = os.getpid()

    @o2t.converter("Relu")
    def relu(net, x):
        while os.getpid() != home:
            time.sleep(1)
        return x

    runner, candidates = trials(relu)
    assert not list(runner.run(candidates, 1, time.monotonic() + 1))


@pytest.mark.gpu
def test_tuning_finds_a_faster_engine_that_its_picks_build_again(tmp_path):
    model, feeds = depthwise()
    options = {"inputs": feeds, "precision": "fp16", "converters": [crash_in_other_processes()]}
    engine = o2t.convert(model, tune=120, **options)
    tuning = engine.report.tuning
    assert engine.report.accuracy.passed
    assert engine.report.accuracy.device == tuning.device
    assert tuning.failures >= 1
    assert ("convolution", "Conv_0", "tiles of 16") in forms_of(engine)
    engine.save_picks(tmp_path / "picks.json")
    again = o2t.convert(model, picks=tmp_path / "picks.json", verify=False, **options)
    assert forms_of(again) == forms_of(engine)
    np.testing.assert_array_equal(*(e.run(feeds[0])["Relu_1_out0"] for e in (again, engine)))


@pytest.mark.gpu
def test_with_no_time_the_command_keeps_the_default(tmp_path):
    path = save(small()[0], tmp_path)
    result = command("convert", path, "--tune", "0.01")
    assert result.exit_code == 0, result.output
    assert "None was faster than the default" in result.stdout
    assert command("convert", path, "--picks", path.with_suffix(".picks.json")).exit_code == 0


@pytest.mark.skipif(not unusable_gpu(trt), reason="needs a machine without a GPU")
def test_without_a_gpu_it_says_so_before_the_build(tmp_path):
    result = command("convert", "--tune", save(small()[0], tmp_path))
    assert result.exit_code == 2
    assert "--tune times engines on the GPU" in result.stderr
    assert [path.suffix for path in tmp_path.iterdir()] == [".onnx"]


def test_the_seconds_may_be_left_out():
    assert list(translate(["--tune", "m.onnx"])) == ["--tune=180", "m.onnx"]
    assert list(translate(["m.onnx", "--tune", "30"])) == ["m.onnx", "--tune", "30"]


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), "60"])
def test_a_wrong_time_is_refused(seconds):
    with pytest.raises(o2t.UsageError, match="must be some seconds"):
        o2t.convert(small()[0], tune=seconds)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_picks_need_no_gpu(tmp_path, encoding):
    PICKS.write(path := tmp_path / "picks.json")
    path.write_bytes(codecs.encode(path.read_text().replace("\n", "\r\n"), encoding))
    assert forms_of(o2t.convert(small()[0], picks=path)) >= set(PICKS.forms)
    assert steps.load(small()[0], Options(picks=path)).target.compute_capabilities == ("89",)


def test_picks_of_version_1(tmp_path):
    (path := tmp_path / "picks.json").write_text(
        """{"format": "onnx2trt-layers picks", "version": 1, "precision": "fp16",
        "compute_capabilities": [], "forms": {"convolution": {"Conv_0": "unrolled rows"}}}"""
    )
    engine = o2t.convert(small()[0], picks=path, precision="fp16")
    assert forms_of(engine) == {("convolution", "Conv_0", "unrolled rows")}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "newer onnx2trt-layers"),
        ({"format": "other"}, "not a file that --tune wrote"),
        ({"forms": [1]}, "'forms' is missing or wrong"),
        ({"precision": "int8"}, "'precision' is missing or wrong"),
        ({"precision": "fp16"}, "were tuned with --fp16"),
        ({"forms": {"convolution": {"stem": "layer"}}}, "has no node 'stem'"),
    ],
)
def test_wrong_picks_are_refused(tmp_path, changes, message):
    PICKS.write(path := tmp_path / "picks.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(o2t.UsageError, match=message):
        o2t.convert(small()[0], picks=path)


def test_a_pick_that_does_not_fit_is_reported(tmp_path):
    Picks(None, (), (("convolution", "Conv_0", "groups of 32"),)).write(tmp_path / "picks.json")
    notes = o2t.convert(small()[0], picks=tmp_path / "picks.json").report.notes
    assert [note.nodes for note in notes if "do not fit" in note.text] == [("Conv_0",)]


@pytest.mark.parametrize(
    ("candidate", "default", "is_gain"),
    [
        ((0.9, 0.9), (1.0, 1.0), True),
        ((0.995, 0.995), (1.0, 1.0), False),
        ((1.05, 1.05), (1.5, 1.0), False),  # Other work slowed most runs of the default.
        ((1.05, 0.9), (1.0, 1.0), False),
    ],
)
def test_a_winner_is_faster_in_its_quick_runs_and_its_usual_ones(candidate, default, is_gain):
    latencies = (Latency(median, p10, median, graph=True) for median, p10 in (candidate, default))
    assert trial.Timing(*latencies).is_clear_gain == is_gain
