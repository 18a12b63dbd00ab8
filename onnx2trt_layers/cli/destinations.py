"""Where each model's engine goes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx2trt_layers.engine.files import check_writable, make_folder
from onnx2trt_layers.errors import UsageError


@dataclass(frozen=True)
class Destination:
    model: Path
    #: None if the engine goes only into a Triton repository.
    engine: Path | None
    repository: Path | None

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
            if self.engine.exists() and self.engine.samefile(self.model):
                raise UsageError(
                    f"The engine would replace the model '{self.model}'. Name another with -o."
                )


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
    writers: dict[str, Destination] = {}
    for each in found:
        for path in filter(None, (each.engine, repository and repository / each.model.stem)):
            # Some file systems ignore case.
            other = writers.setdefault(str(path.resolve()).casefold(), each)
            if other is not each:
                raise UsageError(
                    f"Both '{other.model}' and '{each.model}' would be written to '{path}'. "
                    "Rename one, or convert them separately."
                )
    if output is not None and in_folder:
        make_folder(output)
    return found
