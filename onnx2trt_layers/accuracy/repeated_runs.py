"""Runs an engine several times on the same inputs.

A first run loads its kernels one by one, which hides a race between them that later runs show.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from onnx2trt_layers.accuracy_report import Comparison
from onnx2trt_layers.network import Array

RUNS = 4
_UNSTEADY = "the first run on the same inputs was right, so TensorRT's kernels are unsteady"

Arrays = Mapping[str, Array]


def distinct_runs(run: Callable[[], Arrays]) -> list[Arrays]:
    """The outputs of the first run, and of the later ones that differ from it in any bit."""
    first = run()
    return [first, *(later for _ in range(RUNS - 1) if not _same(later := run(), first))]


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
