"""Which candidates to time, and in which order. It knows nothing of GPUs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import TypeAlias

#: A choice, and a node.
Place: TypeAlias = tuple[str, str]

#: A smaller gain may be noise.
_LEAST_GAIN = 0.004


@dataclass(frozen=True)
class Candidate:
    """The forms and the build target of an engine; or as a move, those that change."""

    forms: frozenset[tuple[Place, str]] = frozenset()
    compute_capabilities: tuple[str, ...] = ()

    def after(self, move: Candidate) -> Candidate:
        forms = frozenset((dict(self.forms) | dict(move.forms)).items())
        return Candidate(forms, move.compute_capabilities or self.compute_capabilities)

    @property
    def places(self) -> set[Place]:
        return {place for place, _ in self.forms}


@dataclass
class Search:
    """Tries each move alone, then the good ones together, and starts again from the best."""

    #: The moves from a candidate, the most promising first.
    moves_from: Callable[[Candidate], Sequence[Candidate]]
    #: The time of each candidate, as a share of the default's. It leaves out those that fail or
    #: that there is no time for. With the flag set, it keeps time for one more call.
    time_all: Callable[[Sequence[Candidate], bool], dict[Candidate, float]]
    has_time: Callable[[], bool]
    times: dict[Candidate, float] = field(default_factory=dict)
    #: Whether it ran out of moves before it ran out of time.
    is_complete: bool = False

    def best_from(self, default: Candidate) -> Candidate:
        best, self.times[default] = default, 1.0
        tried: set[tuple[Candidate, tuple[str, ...]]] = set()
        while self.has_time():
            target = best.compute_capabilities
            moves = [move for move in self.moves_from(best) if (move, target) not in tried]
            if not moves:
                self.is_complete = True
                break
            tried.update((move, target) for move in moves)
            best = self._round(best, moves)
        return best

    def _round(self, base: Candidate, moves: Sequence[Candidate]) -> Candidate:
        enough = self.times[base] * (1 - _LEAST_GAIN)

        def time_of(candidate: Candidate) -> float:
            return self.times.get(candidate, float("inf"))

        self._time(list(map(base.after, moves)), more_follows=True)
        good: list[Candidate] = []
        for move in sorted(moves, key=lambda move: time_of(base.after(move))):
            if time_of(base.after(move)) < enough and not any(move.places & m.places for m in good):
                good.append(move)
        # Moves that gain alone may lose together.
        sets = [good[:count] for count in range(len(good), 1, -1)]
        sets += (good[:i] + good[i + 1 :] for i in range(len(good)) if len(good) > 2)
        self._time([reduce(Candidate.after, each, base) for each in sets], more_follows=False)
        best = min(self.times, key=time_of)
        return best if time_of(best) < enough else base

    def _time(self, candidates: Sequence[Candidate], *, more_follows: bool) -> None:
        if new := [each for each in dict.fromkeys(candidates) if each not in self.times]:
            self.times |= self.time_all(new, more_follows)
