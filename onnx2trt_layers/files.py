"""Writing files so that neither a failure nor a wrong name loses anything."""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from onnx2trt_layers.errors import UsageError

#: The kinds of file that sample inputs come in.
SAMPLE_SUFFIXES = (".npz", ".npy", ".pb", ".json")
ENGINE_SUFFIXES = (".engine", ".plan", ".trt")

_read: ContextVar[set[Path] | None] = ContextVar("files read", default=None)
_partial_files: set[Path] = set()
_ENDINGS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]


@contextmanager
def recording_reads() -> Iterator[set[Path]]:
    """Collects the files that Python opens meanwhile, for a plugin too."""
    _watch_opens()
    read: set[Path] = set()
    token = _read.set(read)
    try:
        yield read
    finally:
        _read.reset(token)


@cache
def _watch_opens() -> None:
    def note(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and (read := _read.get()) is not None and not isinstance(args[0], int):
            read.add(Path(os.fsdecode(args[0])))

    sys.addaudithook(note)


def refuse_to_replace(outputs: Iterable[Path | None], read: Collection[Path]) -> None:
    """Compares the files themselves, whatever links or spellings lead to them."""
    for output in (path for path in outputs if path is not None and os.path.isfile(path)):
        for source in read:
            if os.path.isfile(source) and output.samefile(source):
                raise UsageError(
                    f"Writing '{output}' would replace '{source}', which this run reads. "
                    "Name another file."
                )


def check_writable(path: Path) -> None:
    """Catches the usual mistakes before a long build, not after it."""
    if path.is_dir():
        raise UsageError(f"Cannot write '{path}': it is a folder. Name a file.")
    if not path.parent.is_dir():
        raise UsageError(f"Cannot write '{path}': the folder '{path.parent}' does not exist.")
    if not os.access(path.parent, os.W_OK):
        raise UsageError(f"Cannot write '{path}': the folder is not writable.")


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the folder '{folder}': {error.strerror}.") from None


@contextmanager
def before_termination(clean_up: Callable[[], None]) -> Iterator[None]:
    """SIGTERM and SIGHUP end Python with no `finally`. A program's own handlers are left alone."""

    def end(number: int, frame: object) -> None:
        clean_up()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    taken = [each for each in _ENDINGS if is_main and signal.getsignal(each) is signal.SIG_DFL]
    for each in taken:
        signal.signal(each, end)
    try:
        yield
    finally:
        for each in taken:
            signal.signal(each, signal.SIG_DFL)


def remove_partial_files() -> None:
    """For a process that is about to end."""
    for path in list(_partial_files):
        with suppress(OSError):
            path.unlink()


@before_termination(remove_partial_files)
def write_atomically(path: Path, content: bytes | memoryview) -> None:
    target = path.resolve()  # Writes through a symbolic link, as a plain write would.
    partial = target.with_name(f".{os.urandom(6).hex()}.partial")
    _partial_files.add(partial)
    try:
        if target.exists() and not target.is_file():  # A device or pipe must not be replaced.
            target.write_bytes(content)
            return
        with partial.open("xb") as file:
            with suppress(OSError):  # There may be no earlier file, or no permissions on this disk.
                shutil.copymode(target, partial)
            file.write(content)
            if target.exists():  # Slow, and needed only so that a power cut cannot lose both.
                file.flush()
                os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise UsageError(f"Cannot write '{path}': {error.strerror}.") from None
    finally:
        with suppress(OSError):
            partial.unlink()
        _partial_files.discard(partial)
