"""Shows the library's log on stderr. A record at INFO is a main step, and one at DEBUG a detail."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout

from onnx2trt_layers.cli.flags import Flags
from onnx2trt_layers.cli.outcome import tell
from onnx2trt_layers.text import printable

_LIBRARY = logging.getLogger("onnx2trt_layers")
_TENSORRT = _LIBRARY.getChild("tensorrt")


class _Progress(logging.Handler):
    def __init__(self, verbose: bool, live: Callable[[str], None] | None) -> None:
        super().__init__()
        self._verbose, self._live, self._step = verbose, live, "Starting"
        self._seen: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        line, is_step = printable(text.partition("\n")[0]), record.levelno == logging.INFO
        if record.levelno >= logging.WARNING:
            tell(f"Warning: {text}")
        elif self._verbose:
            tell("TensorRT: " * (record.name == _TENSORRT.name) + (line if is_step else text))
        elif self._live:
            self._step = line if is_step else self._step
            self._live(line if is_step else f"{self._step} - {line}")
        elif record.msg not in self._seen:  # A step that repeats with other numbers is told once.
            self._seen.add(record.msg)
            tell(line)


@contextmanager
def showing_progress(flags: Flags) -> Iterator[None]:
    """Shows one live line on a terminal, and else a line for each main step."""
    is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    is_live = is_terminal and not (flags.quiet or flags.verbose)
    usual = logging.WARNING if flags.quiet else logging.DEBUG if is_live else logging.INFO
    with ExitStack() as stack:
        for logger, level in ((_LIBRARY, usual), (_TENSORRT, logging.WARNING)):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.DEBUG if flags.verbose else level)
        handler = _Progress(flags.verbose, stack.enter_context(_live_line()) if is_live else None)
        _LIBRARY.addHandler(handler)
        stack.callback(_LIBRARY.removeHandler, handler)
        with redirect_stdout(sys.stderr):  # What a plugin prints must not spoil the report.
            yield


@contextmanager
def _live_line() -> Iterator[Callable[[str], None]]:
    from rich.console import Console
    from rich.progress import Progress, TextColumn, TimeElapsedColumn
    from rich.table import Column

    step = TextColumn("{task.description:.200}", markup=False, table_column=Column(no_wrap=True))
    columns = TimeElapsedColumn(table_column=Column(min_width=7)), step
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("Starting", total=None)
        yield lambda text: progress.update(task, description=text)
