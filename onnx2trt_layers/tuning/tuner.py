"""From the default engine to the fastest one that passes the check."""

import logging
import os
import pickle
import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from onnx2trt_layers.accuracy.inputs.seeded import draw_inputs
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.errors import EngineError, UsageError
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.pipeline.repair import repairs_of
from onnx2trt_layers.pipeline.trials import quietly
from onnx2trt_layers.runtime import kernel_cache
from onnx2trt_layers.runtime.engine import Engine
from onnx2trt_layers.runtime.picks_file import Picks
from onnx2trt_layers.runtime.report import Tuning
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.target import cuda
from onnx2trt_layers.tuning import trial
from onnx2trt_layers.tuning.moves import candidate_of, form_moves
from onnx2trt_layers.tuning.search import Candidate, Search
from onnx2trt_layers.tuning.trials import Trials

_log = logging.getLogger(__name__)

#: What CUDA itself takes of the GPU's memory in each process.
_CONTEXT_BYTES = 2**30
_LEADERS, _FINAL_REPEATS = 3, 60


def make_tuned_engine(job: Job) -> Engine:
    if reason := unusable_gpu(job.target.trt) or job.target.other_gpu():
        raise UsageError(
            f"--tune times engines on the GPU, and {reason}. Tune on a machine with the GPU, and "
            "give the file that it writes to --picks here."
        )
    return tuned(job, steps.make_checked(job))


def tuned(job: Job, default: steps.Made, lock: Path | None = None, workers: int = 0) -> Engine:
    """Tuners that run at the same time on one GPU must share a `lock` file."""
    with tempfile.TemporaryDirectory(prefix="onnx2trt-tuning-") as name:
        tuner = _Tuner(job, default, Path(name), lock or Path(name, "lock"), workers)
        made, tuning = tuner.run()
    if repairs_of(made.lowered):
        _log.warning("This engine was repaired, and --picks repeats that only on such a GPU.")
    engine = made.engine()
    assert engine.report is not None
    engine.report = replace(engine.report, tuning=tuning)
    return engine


class _Tuner:
    def __init__(
        self, job: Job, default: steps.Made, folder: Path, lock: Path, workers: int
    ) -> None:
        assert job.options.tune is not None
        self._began, self._default, self._folder = time.monotonic(), default, folder
        self._deadline = self._began + job.options.tune
        self._workers, self._lock = workers or os.cpu_count() or 1, lock
        # With its FP32 nodes and its repairs.
        self._job = replace(
            job, options=replace(job.options, settings=default.lowered.net.settings)
        )
        self._start = candidate_of(default.lowered)
        self._timings: dict[Candidate, trial.Timing] = {}
        self._heat: dict[str, float] = {}
        self._failed, self._is_cut_short = 0, False
        self._setup: trial.Setup
        self._trials: Trials

    def run(self) -> tuple[steps.Made, Tuning]:
        search = Search(self._moves_from, self._time_all, self._has_time)
        if self._prepare():
            search.best_from(self._start)
        seconds = time.monotonic() - self._began
        made, timing = self._winner()
        default_time = None if timing is None else timing.default.median
        best_time = (
            default_time if timing is None or made is self._default else timing.candidate.median
        )
        taken = candidate_of(made.lowered)
        picks = Picks(
            self._job.options.settings.precision,
            taken.compute_capabilities,
            tuple(sorted((*place, form) for place, form in taken.forms)),
        )
        counts = len(self._timings), self._failed, search.is_complete and not self._is_cut_short
        return made, Tuning(cuda.device_name(), seconds, *counts, default_time, best_time, picks)

    def _prepare(self) -> bool:
        """Finds the hot nodes, and how many trials the GPU has room for."""
        job, lowered = self._job, self._default.lowered
        feeds = job.samples[0] if job.samples else dict(draw_inputs(lowered, lowered.ends[1], 0))
        model, options = job.model, replace(job.options, inputs=None, passes=())
        parts = model.proto, model.data, model.skipped_passes, job.target, list(job.samples)
        try:
            self._setup = trial.Setup(*parts, options, feeds, self._lock)
            self._trials = Trials(self._folder, self._setup, self._default.plan)
        except (pickle.PicklingError, TypeError, OSError) as error:
            _log.warning("Nothing is tuned, as the model cannot go to other processes: %s", error)
            return False
        if compiled := kernel_cache.default_file(job.target.trt, self._default.plan):
            with suppress(OSError):
                shutil.copy(compiled, self._folder / trial.KERNELS)
        _log.info("Tuning: timing each node")
        for _, outcome in self._trials.run([None], 1, self._deadline):
            if isinstance(outcome, trial.Profile):
                room = cuda.free_memory() // (_CONTEXT_BYTES + 3 * outcome.gpu_bytes)
                self._heat = outcome.milliseconds_by_node
                self._workers = min(self._workers, room or 1)
                return True
            _log.warning("Nothing is tuned, as the default engine cannot be timed: %s", outcome)
        return False

    def _lower(self, candidate: Candidate) -> Lowered:
        job = trial.job_for(self._job, candidate)
        with quietly():
            return steps.lower(job, job.options.settings)

    def _moves_from(self, base: Candidate) -> list[Candidate]:
        lowered = self._default.lowered if base == self._start else self._lower(base)
        # Forms that were forced for the search are still open; those of the user are not.
        asked = self._job.options.settings
        moves = form_moves(lowered, self._heat)
        moves = [m for m in moves if not any(asked.forced_form(*place) for place in m.places)]
        own = self._job.target.for_this_gpu()
        if base.compute_capabilities or self._job.options.compute_capabilities or own is None:
            return moves
        forms: frozenset[tuple[tuple[str, str], str]] = frozenset()
        if own.is_timed:
            rules = self._lower(Candidate(compute_capabilities=own.compute_capabilities))
            forms = candidate_of(rules).forms - self._start.forms
        return [Candidate(forms, own.compute_capabilities), *moves]

    def _has_time(self) -> bool:
        return time.monotonic() + self._trials.longest < self._deadline

    def _time_all(
        self, candidates: Sequence[Candidate], more_follows: bool
    ) -> dict[Candidate, float]:
        outcomes = self._trials.run(candidates, self._workers, self._deadline, more_follows)
        done = 0
        for done, (candidate, outcome) in enumerate(outcomes, 1):
            if candidate is not None and isinstance(outcome, trial.Timing):
                self._timings[candidate] = outcome
                for slower in self._timings.keys() - self._leaders():
                    self._trials.plan_file(slower).unlink(missing_ok=True)
            else:
                _log.debug("A candidate failed: %s", outcome)
                self._failed += 1
            gain = 1 / min((self._timings[each].share for each in self._leaders()), default=1)
            text = "Tuning: %d of %d candidates, %.2f times the default's speed so far"
            _log.info(text, done, len(candidates), gain)
        self._is_cut_short |= done < len(candidates)
        return {each: self._timings[each].share for each in candidates if each in self._timings}

    def _leaders(self) -> list[Candidate]:
        shares = {each: timing.share for each, timing in self._timings.items()}
        faster = (each for each, share in shares.items() if share < trial.WORTH_IT)
        return sorted(faster, key=shares.__getitem__)[:_LEADERS]

    def _winner(self) -> tuple[steps.Made, trial.Timing | None]:
        """The best of many timings may be luck, so each leader is timed again, alone."""
        timing = next(iter(self._timings.values()), None)
        for candidate in self._leaders():
            _log.info("Tuning: timing the fastest engine again, and checking it")
            plan = self._trials.plan_file(candidate).read_bytes()
            with suppress(EngineError):
                timing = trial.time_beside_default(plan, self._setup, self._folder, _FINAL_REPEATS)
                if not timing.is_clear_gain:
                    continue
                lowered = self._lower(candidate)
                if made := steps.passing_instead(self._job, self._default, lowered, plan):
                    return made, timing
            self._failed += 1
        return self._default, timing
