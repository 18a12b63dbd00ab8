"""Runs work in a child process, so that a crash in a native library ends only that.

Nothing heavy is imported here: a child that is forked early costs no time and no memory.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from onnx2trt_layers.errors import Error

Result = TypeVar("Result")

START_METHOD = "fork" if sys.platform == "linux" else "spawn"
#: How long an interrupted child may take to remove what it was writing.
_GRACE_SECONDS = 1.0


class Crash(Error):
    """The child ended without an answer."""

    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        with suppress(ValueError):
            return signal.Signals(-self.status).name
        return f"exit status {self.status}"

    @property
    def was_killed(self) -> bool:
        """Whether something outside the process ended it."""
        return str(self) in ("SIGKILL", "SIGTERM", "SIGHUP", "SIGXCPU")


def isolated(work: Callable[[], Result]) -> Result:
    """Gives what `work` gives in a child, or raises `Crash`. CUDA must not be in use yet.

    `work` and its result must pickle, and it should catch the errors that it expects.
    """
    context: Any = multiprocessing.get_context(START_METHOD)
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(work, sender))
    with receiver:
        with sender:
            child.start()
        try:
            result: Result = receiver.recv()
            child.join()
            return result
        except EOFError:
            child.join()
            raise Crash(child.exitcode) from None
        finally:
            _stop(child)


def _stop(child: Any) -> None:
    try:
        child.terminate()
        child.join(_GRACE_SECONDS)
    finally:
        child.kill()  # Inside a long native call it handles no signal.
        child.join()


def _serve(work: Callable[[], object], sender: Any) -> None:
    # Ctrl-C reaches the parent too, which then ends the child: so it is interrupted only once.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        sender.send(work())
    except KeyboardInterrupt:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
