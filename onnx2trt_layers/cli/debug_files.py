"""Writes the files that explain a command's outcome."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from onnx2trt_layers.accuracy_report import AccuracyReport
from onnx2trt_layers.cli.destinations import destinations
from onnx2trt_layers.cli.flags import Flags
from onnx2trt_layers.errors import AccuracyError, BuildFailure, UsageError
from onnx2trt_layers.files import write_files

if TYPE_CHECKING:
    from onnx2trt_layers.pipeline.build_failures import Bisection
    from onnx2trt_layers.pipeline.job import Job
    from onnx2trt_layers.runtime.report import Report


@contextmanager
def explaining_failures(flags: Flags, job: "Job") -> Iterator[None]:
    """Writes what the flags ask for if the check or the build fails, and notes it in the error."""
    places = destinations(flags)
    try:
        yield
    except AccuracyError as error:
        from onnx2trt_layers.accuracy.inputs.array_files import npz_bytes

        with _noting_problems(error):
            if flags.save_inputs and error.report.failing_inputs is not None:
                write_files({places["save_inputs"]: npz_bytes(error.report.failing_inputs)})
                error.add_note(f"Wrote the failing inputs to {flags.save_inputs}.")
            if flags.report:
                write_files({places["report"]: html_report(job, error.report)})
                error.add_note(f"Wrote {flags.report}.")
        raise
    except BuildFailure as failure:
        from onnx2trt_layers.pipeline.build_failures import Bisection

        write_reduced(flags, Bisection.here(job), failure)
        raise


def html_report(job: "Job", accuracy: AccuracyReport | None, made: "Report | None" = None) -> bytes:
    from onnx2trt_layers.inspection.page import render_page
    from onnx2trt_layers.inspection.profile import profile_graph

    title = job.model.path.name if job.model.path else "Model"
    return render_page(title, accuracy, profile_graph(job, accuracy, made)).encode()


def write_reduced(flags: Flags, bisection: "Bisection", failure: BuildFailure) -> None:
    if flags.reduce and failure.failing_nodes:
        with _noting_problems(failure):
            bisection.write_reduced(failure, destinations(flags)["reduce"])


@contextmanager
def _noting_problems(failure: Exception) -> Iterator[None]:
    """Keeps a file that cannot be written from hiding the failure that it was to explain."""
    try:
        yield
    except UsageError as problem:
        failure.add_note(str(problem))
