"""Keeps Ctrl-C out of TensorRT's logger, where TensorRT would print it and carry on."""

import _thread
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_LOGGER = ("onnx2trt_layers.target.log", "log")
#: A signal that comes during one of these is handled on the way into the logger.
_LONG_CALLS = {
    *("build_serialized_network", "refit_cuda_engine"),
    *("deserialize_cuda_engine", "create_execution_context"),
}
_RETRY_SECONDS = 0.01


@contextmanager
def outside_the_logger(number: signal.Signals = signal.SIGINT) -> Iterator[None]:
    """A handler runs in the next Python code, which during a build is the logger. So it waits."""
    handler = signal.getsignal(number)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    waiting: list[threading.Timer] = []

    def stop_waiting() -> None:
        while waiting:
            waiting.pop().cancel()

    def handle(_: int, frame: FrameType | None) -> None:
        stop_waiting()
        if frame is not None and _is_inside_tensorrt(frame):
            waiting.append(
                timer := threading.Timer(_RETRY_SECONDS, _thread.interrupt_main, [number])
            )
            timer.start()
        else:
            handler(number, frame)

    signal.signal(number, handle)
    try:
        yield
    finally:
        signal.signal(number, handler)
        if waiting:
            stop_waiting()
            handler(number, None)


def _is_inside_tensorrt(frame: FrameType) -> bool:
    return not _LONG_CALLS.isdisjoint(frame.f_code.co_names) or any(
        (each.f_globals.get("__name__"), each.f_code.co_name) == _LOGGER
        for each, _ in traceback.walk_stack(frame)
    )
