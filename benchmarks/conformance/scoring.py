"""Runs one case, and says whether it passed, was refused, or gave a wrong answer."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.conformance.cases import Case
from onnx2trt_layers import ConversionError, Error, verify
from onnx2trt_layers.bench.peer import build_with_parser
from onnx2trt_layers.compiler.lowered import lower_and_build
from onnx2trt_layers.compiler.stages.planning import lower_in_stages
from onnx2trt_layers.errors import ConverterBug
from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.runtime.bundle_runner import open_runner
from onnx2trt_layers.runtime.profiles import Profile, Range, ShapeRequest
from onnx2trt_layers.runtime.runner import Runner
from onnx2trt_layers.target.target import Target


class Score(NamedTuple):
    #: "pass", "refused", "wrong", "inconclusive", "error", "crash", or "random" (right in shape).
    outcome: str
    detail: str = ""


def score(trt: Any, case: Case, mode: str) -> Score:
    """`mode` is "replay", "build" (replay and build), "gpu", or "parser" (on the GPU).

    Every input is fed if that converts; else the parameters become constants.
    """
    detail = ""
    try:
        try:
            outputs = _run(trt, case, mode)
        except ConverterBug:
            raise
        except ConversionError:
            detail = "with constant parameters"
            outputs = _run(trt, case.with_constant_parameters(), mode)
    except ConversionError as error:
        return Score("error" if isinstance(error, ConverterBug) else "refused", str(error))
    except Error as error:
        return Score("error", str(error))
    for name, expected in case.outputs.items():
        actual = outputs.get(name)
        if actual is None or actual.shape != expected.shape:
            return Score(
                "wrong",
                f"'{name}' has the shape {getattr(actual, 'shape', None)}, not {expected.shape}",
            )
        if mode != "parser" and actual.dtype != expected.dtype:
            return Score("wrong", f"'{name}' is {actual.dtype}, not {expected.dtype}")
        if not case.is_random and not _matches(actual, expected):
            return Score("wrong", f"'{name}' is {actual.ravel()[:12]}, not {expected.ravel()[:12]}")
    return Score("random" if case.is_random else "pass", detail)


def score_check(case: Case, precision: str | None) -> Score:
    """The verdict of the check on its own seeded inputs, as a user without samples gets it."""
    try:
        try:
            report = verify(case.model, precision=precision)
        except ConversionError:
            report = verify(case.with_constant_parameters().model, precision=precision)
    except ConversionError as error:
        return Score("error" if isinstance(error, ConverterBug) else "refused", str(error))
    if report.inconclusive:
        return Score("inconclusive", report.explain())
    return Score("pass") if report.passed else Score("wrong", report.explain())


def _run(trt: Any, case: Case, mode: str) -> Mapping[str, Array]:
    if mode == "parser":
        return _run_parser(trt, case)
    request = ShapeRequest.of({name: array.shape for name, array in case.inputs.items()})
    lower = partial(lower_in_stages, Target(trt), load_model(case.model), request, [case.inputs])
    lowered, plan = (lower(), b"") if mode == "replay" else lower_and_build(lower, Attempt())
    return open_runner(trt, plan).run(case.inputs) if mode == "gpu" else lowered.replay(case.inputs)


def _run_parser(trt: Any, case: Case) -> Mapping[str, Array]:
    shapes = {name: Range(*[array.shape] * 3) for name, array in case.inputs.items()}
    values = {name: Range(*[tuple(a.ravel().tolist())] * 3) for name, a in case.inputs.items()}
    runner = Runner(trt, build_with_parser(trt, case.model, Profile(shapes, values)))
    # It narrows some types, and renames an input that is also an output.
    fed = zip(runner.signature.inputs, case.inputs.values(), strict=True)
    return runner.run([dtypes.convert(array, port.dtype) for port, array in fed])


def _matches(actual: Array, expected: Array) -> bool:
    """Integers are equal; floats are within 2e-3 of the peak, or 2e-2 for narrow types."""
    if not dtypes.is_float(expected.dtype):
        return bool(np.array_equal(dtypes.convert(actual, expected.dtype), expected))
    got, right = (dtypes.convert(array, dtypes.FLOAT64) for array in (actual, expected))
    peak = np.abs(right[np.isfinite(right)]).max(initial=0)
    allowed = peak * (2e-3 if expected.dtype.itemsize > 2 else 2e-2)
    return bool(np.allclose(got, right, rtol=0, atol=allowed, equal_nan=True))
