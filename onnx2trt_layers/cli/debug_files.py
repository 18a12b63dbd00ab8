"""The files that a command leaves to explain its outcome."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnx2trt_layers.errors import AccuracyError, BuildFailure, UsageError
from onnx2trt_layers.files import check_writable, write_atomically

if TYPE_CHECKING:
    from onnx2trt_layers.accuracy_report import AccuracyReport
    from onnx2trt_layers.diagnosis.build_failures import Bisection
    from onnx2trt_layers.pipeline.job import Job
    from onnx2trt_layers.runtime.report import Report

Reduce = Annotated[
    Path | None,
    typer.Option(metavar="FILE.onnx", help="If the build fails, write a small model that does."),
]


@dataclass(frozen=True)
class DebugFlags:
    save_inputs: Annotated[
        Path | None,
        typer.Option(metavar="FILE.npz", help="If the check fails, write the inputs that did."),
    ] = None
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Write a page with each node's error and time."),
    ] = None

    def check_paths(self, taken: Iterable[Path] = (), reduce: Path | None = None) -> list[Path]:
        """Gives the files that may be written. `taken` are the command's other outputs."""
        used = {path.resolve() for path in taken}
        paths = list(filter(None, (self.save_inputs, self.report, reduce)))
        for path in paths:
            check_writable(path)
            if path.resolve() in used:
                raise UsageError(f"'{path}' is named twice, and would be replaced. Name another.")
            used.add(path.resolve())
        return paths

    @contextmanager
    def on_failure(self, job: "Job", reduce: Path | None = None) -> Iterator[None]:
        try:
            yield
        except AccuracyError as error:
            from onnx2trt_layers.accuracy.input_files import save_inputs

            with _noting_problems(error):
                if self.save_inputs and error.report.failing_inputs is not None:
                    save_inputs(self.save_inputs, error.report.failing_inputs)
                    error.add_note(f"Wrote the failing inputs to {self.save_inputs}.")
                if self.report:
                    self.write_report(job, error.report)
                    error.add_note(f"Wrote {self.report}.")
            raise
        except BuildFailure as failure:
            from onnx2trt_layers.diagnosis.build_failures import Bisection

            write_reduced(Bisection.here(job), failure, reduce)
            raise

    def write_report(
        self, job: "Job", accuracy: "AccuracyReport | None", made: "Report | None" = None
    ) -> None:
        if self.report is None:
            return
        from onnx2trt_layers.diagnosis.page import render_page
        from onnx2trt_layers.diagnosis.profile import profile_graph

        title = job.model.path.name if job.model.path else "Model"
        page = render_page(title, accuracy, profile_graph(job, accuracy, made))
        write_atomically(self.report, page.encode())


def write_reduced(bisection: "Bisection", failure: BuildFailure, path: Path | None) -> None:
    if path is not None and failure.failing_nodes:
        with _noting_problems(failure):
            bisection.write_reduced(failure, path)


@contextmanager
def _noting_problems(failure: Exception) -> Iterator[None]:
    """A file that cannot be written must not hide the failure that it was to explain."""
    try:
        yield
    except UsageError as problem:
        failure.add_note(str(problem))
