"""Where each model's engine goes, and the files that no output may replace."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from onnx2trt_layers.errors import Error, UsageError
from onnx2trt_layers.files import check_writable, make_folder, recording_reads, refuse_to_replace
from onnx2trt_layers.pipeline.triton import triton_files

if TYPE_CHECKING:
    from onnx2trt_layers.pipeline.job import Job
    from onnx2trt_layers.pipeline.options import Options


@dataclass(frozen=True)
class Destination:
    model: Path
    #: None if the engine goes only into a Triton repository.
    engine: Path | None
    repository: Path | None

    @property
    def files(self) -> list[Path]:
        served = () if self.repository is None else triton_files(self.repository, self.model.stem)
        return [*filter(None, [self.engine]), *served]

    @property
    def picks(self) -> Path:
        """Where --tune writes."""
        return self._beside_plan(".picks.json")

    @property
    def quantized(self) -> Path:
        """Where --int8 writes."""
        return self._beside_plan(".int8.onnx")

    def _beside_plan(self, ending: str) -> Path:
        plan = self.files[0]
        name = plan.stem if plan.suffix == ".engine" else plan.name
        return plan.with_name(name + ending)

    def check(self) -> None:
        """Catches the usual mistakes before a long build, not after it."""
        from onnx2trt_layers.frontend.loading import refuse_folder  # Too heavy for --help.

        refuse_folder(self.model)
        if not self.model.exists():
            raise UsageError(f"There is no file '{self.model}'.")
        if self.repository is not None:
            make_folder(self.repository)
        if self.engine is not None:
            check_writable(self.engine)


def destinations(
    models: Sequence[Path], output: Path | None, repository: Path | None
) -> list[Destination]:
    in_folder = output is not None and (len(models) > 1 or output.is_dir())

    def engine(model: Path) -> Path | None:
        if output is None and repository is not None:
            return None
        return (
            (output or model.parent) / f"{model.stem}.engine" if in_folder or not output else output
        )

    found = [Destination(model, engine(model), repository) for model in models]
    refuse_clashes(found)
    if output is not None and in_folder:
        make_folder(output)
    return found


def refuse_clashes(places: Sequence[Destination]) -> None:
    writers: dict[str, Destination] = {}
    for each in places:
        served = each.repository and each.repository / each.model.stem
        for path in filter(None, (each.engine, served)):
            # Some file systems ignore case.
            other = writers.setdefault(str(path.resolve()).casefold(), each)
            if other is not each:
                raise UsageError(
                    f"Both '{other.model}' and '{each.model}' would be written to '{path}'. "
                    "Rename one, or convert them separately."
                )


def load_job(
    model: Path,
    options: Callable[[], "Options"],
    outputs: Sequence[Path],
    also_read: Collection[Path] = (),
) -> "Job":
    """Reads all that a command needs, and refuses if an output would replace some of it."""
    from onnx2trt_layers.frontend.tensors import external_files
    from onnx2trt_layers.pipeline import steps

    refuse_to_replace(outputs, [model, *also_read])
    with recording_reads() as read:
        job = steps.load(model, options())
    # Of a module that a plugin imports, Python may have opened only the compiled copy.
    compiled = [path for path in read if path.parent.name == "__pycache__"]
    read.update(path.parents[1] / f"{path.name.partition('.')[0]}.py" for path in compiled)
    stored = job.model.original or job.model
    refuse_to_replace(outputs, read | external_files(stored.proto, stored.data))
    return job


def weights_of(model: Path, external_data: Path | None) -> set[Path]:
    from onnx2trt_layers.frontend.loading import read_model
    from onnx2trt_layers.frontend.tensors import external_files

    try:
        stored = read_model(model, external_data=external_data)
    except Error:
        return set()
    return external_files(stored.proto, stored.data)
