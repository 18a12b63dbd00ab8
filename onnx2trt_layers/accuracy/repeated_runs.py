"""Runs an engine several times on the same inputs.

A first run loads its kernels one by one, which hides a race between them that later runs show.
And a dynamic engine starts on general kernels, and later swaps in those made for each shape.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from onnx2trt_layers.accuracy_report import Comparison
from onnx2trt_layers.network import Array
from onnx2trt_layers.runtime.bundle_runner import BundleRunner
from onnx2trt_layers.runtime.runner import Runner

RUNS = 4
_UNSTEADY = "the first run on the same inputs was right, so TensorRT's kernels are unsteady"

Arrays = Mapping[str, Array]


def distinct_runs(*ways: Callable[[], Arrays]) -> list[Arrays]:
    """The outputs of a few runs in each way, less those that repeat others in every bit."""
    runs: list[Arrays] = []
    for outputs in (run() for run in ways for _ in range(RUNS)):
        if not any(_same(outputs, earlier) for earlier in runs):
            runs.append(outputs)
    return runs


def engine_runs(
    runner: Runner | BundleRunner, feeds: Arrays, run: Callable[..., dict[str, Array]] | None = None
) -> list[Arrays]:
    """In each profile that holds the inputs, with both kinds of kernels if it has them.

    For one plan, `run` may stand in for the runner's own.
    """
    if isinstance(runner, BundleRunner):
        return distinct_runs(*(partial(runner.run, feeds, None, eager) for eager in (False, True)))
    ways, tuned_for = [], []
    for index in runner.profiles_for(feeds):
        ways.append(partial(run or runner.run, feeds, profile=index))
        # Each shape's kernels take seconds, and a run picks the first of profiles with one opt.
        if not (profile := runner.profiles[index]).is_static and profile.at_opt() not in tuned_for:
            tuned_for.append(profile.at_opt())
            ways.append(partial(run or runner.run, feeds, cuda_graph=True, profile=index))
    return distinct_runs(*ways)


def _same(one: Arrays, other: Arrays) -> bool:
    return all(array.tobytes() == other[name].tobytes() for name, array in one.items())


def judge_runs(judge: Callable[[Arrays], Comparison], runs: Sequence[Arrays]) -> Comparison:
    """The comparison of the first run that fails, or else of the first run."""
    first = judge(runs[0])
    for later in map(judge, runs[1:] if first.passed else ()):
        if not later.passed:
            errors = (
                error if error.passed else replace(error, detail=f"{error.detail}; {_UNSTEADY}")
                for error in later.outputs
            )
            return replace(later, outputs=tuple(errors))
    return first
