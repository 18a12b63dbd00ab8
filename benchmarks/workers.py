"""Runs jobs in worker processes, and survives one that crashes or hangs."""

import fcntl
import multiprocessing
import os
import queue
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from multiprocessing.connection import Connection
from typing import Any, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


class GpuTurns:
    """Lets workers build and compile side by side, yet time with the GPU to themselves."""

    def __enter__(self) -> "GpuTurns":
        descriptor, self._path = tempfile.mkstemp()
        os.close(descriptor)
        return self

    def __exit__(self, *error: object) -> None:
        os.unlink(self._path)

    def timed(self) -> AbstractContextManager[None]:
        return self._locked(fcntl.LOCK_EX)

    def untimed(self) -> AbstractContextManager[None]:
        """For any other use of the GPU, which would slow down the worker that is timing."""
        return self._locked(fcntl.LOCK_SH)

    @contextmanager
    def _locked(self, mode: int) -> Iterator[None]:
        with open(self._path) as lock:
            fcntl.flock(lock, mode)
            yield


def _serve(connection: Connection, function: Callable[[Any], Any]) -> None:
    while True:
        connection.send(function(connection.recv()))


class _Worker:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, function), daemon=True)
        self.process.start()
        theirs.close()


def run_isolated(
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    workers: int,
    timeout: float,
    lost: Callable[[str], Result],
    spoils_worker: Callable[[Result], bool],
) -> Iterator[Result]:
    """Results in the order of `jobs`. `lost` makes the result of a job that never answered."""
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()

    def run(job: Job) -> Result:
        try:
            worker = idle.get_nowait()
        except queue.Empty:
            worker = _Worker(function)
        try:
            worker.connection.send(job)
            if not worker.connection.poll(timeout):
                raise TimeoutError
            result: Result = worker.connection.recv()
        except (EOFError, OSError) as error:
            worker.process.kill()
            return lost("it hung" if isinstance(error, TimeoutError) else "the process died")
        if spoils_worker(result):
            worker.process.kill()
        else:
            idle.put(worker)
        return result

    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(run, jobs)
    while not idle.empty():
        idle.get().process.kill()
