"""Rewrites the flags of trtexec and Polygraphy as ours, or explains why they do not apply."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath

from onnx2trt_layers.cli import foreign_flags as foreign
from onnx2trt_layers.cli.outcome import tell
from onnx2trt_layers.cli.shape_flags import NEXT_PROFILE, SHAPE_FLAGS, is_shapes
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.files import SAMPLE_SUFFIXES
from onnx2trt_layers.limits import TUNING_SECONDS

#: After --tune, a word such as 60s or 1,5 is a mistyped time, and no model.
_NUMBER = re.compile(r"[-+]?[\d.,]+(e\d+|[smh]|min|sec)?")
_QUIET = re.compile("-q+|--quiet|--silent")
_RANGES = {"--minShapes", "--optShapes", "--maxShapes"}


class _Words:
    """A command line, read one flag at a time."""

    def __init__(self, args: Sequence[str]) -> None:
        self.rest = deque(args)

    def __iter__(self) -> Iterator[str]:
        while self.rest and self.rest[0] != "--":
            word = self.rest.popleft()
            self.flag, equals, inline = word.partition("=")
            self.inline = inline if equals else None
            yield word

    def value(self) -> str:
        if self.inline is None and not self.rest:
            raise UsageError(f"{self.flag} needs a value.")
        return self.rest.popleft() if self.inline is None else self.inline

    def further(self, fits: Callable[[str], object]) -> Iterator[str]:
        while self.rest and not self.rest[0].startswith("-") and fits(self.rest[0]):
            yield self.rest.popleft()


def translate(args: Sequence[str]) -> Iterator[str]:
    """Gives our own words for a command line, and tells the user of the flags that it ignores."""
    words, profile, refused, ignored = _Words(args), -1, {}, {}
    flags = {word.partition("=")[0] for word in args}
    for word in words:
        flag = words.flag
        if flag in foreign.DEFAULTS and words.value().lower() == foreign.DEFAULTS[flag]:
            ignored[flag] = "it is always so"
        elif flag in foreign.REFUSED:
            refused[flag] = f"{flag} does not apply: {foreign.REFUSED[flag]}."
        elif reason := _skipped(words):
            ignored[flag] = reason
        elif flag == "--shapes" and flags & _RANGES and "--onnx" in flags:
            words.value()
            ignored[flag] = "beside ranges, trtexec uses it only for timing"
        elif flag == "--onnx":
            yield os.path.expanduser(words.value())
        elif word == "--tune" and not (words.rest and _NUMBER.fullmatch(words.rest[0])):
            yield f"--tune={TUNING_SECONDS}"
        elif flag == "--verbose" or re.fullmatch("-v+", flag):
            yield "--verbose"
        elif _QUIET.fullmatch(flag):
            yield "--quiet"
        elif flag in foreign.POOL_LIMITS:
            pools = [words.value(), *words.further(re.compile(r"\w+:\d\S*").fullmatch)]
            yield f"--workspace={_workspace(flag, ','.join(pools))}"
        elif flag == "--profile":
            profile += 1
            if words.value() != str(profile):
                raise UsageError("Number the profiles in order: --profile 0, then --profile 1.")
            yield from (f"{names[0]}={NEXT_PROFILE}" for names in SHAPE_FLAGS if profile)
        elif (ours := foreign.SPELLINGS.get(flag, flag)) == "--inputs":
            yield from _inputs(words)
        elif ours == "--profiling-verbosity":
            if (level := words.value()).lower() == "none":
                ignored[flag] = "the plan always keeps its layers' names"
            else:
                yield f"{ours}={level}"
        elif flag in foreign.SPELLINGS:
            given = [words.value(), *(words.further(is_shapes) if "-shapes" in ours else ())]
            yield f"{ours}={' '.join(given)}"
        else:
            yield foreign.SWITCHES.get(word, word)
    if refused:
        raise UsageError("\n  ".join(refused.values()))
    for flag, why in () if any(map(_QUIET.fullmatch, flags)) else ignored.items():
        tell(f"Ignoring {flag}: {why}.")
    yield from words.rest


def spread_inputs(args: Sequence[str]) -> Iterator[str]:
    """Lets `--inputs` have several files, in the commands that take only our own flags."""
    words = _Words(args)
    for word in words:
        yield from _inputs(words) if words.flag == "--inputs" else [word]
    yield from words.rest


def _inputs(words: _Words) -> Iterator[str]:
    """One flag may have several files, as Polygraphy allows and as a shell expands `*.npz`."""
    first = words.value()
    if first.endswith("]") and is_shapes(first) and not os.path.exists(first):
        yield f"--shapes={' '.join([first, *words.further(is_shapes)])}"  # Polygraphy's meaning.
        return

    def is_sample(word: str) -> bool:
        suffix = PurePath(word.rstrip(",;")).suffix.lower()
        may_be_model = suffix == ".pb" and ".pb" not in first
        return os.path.isdir(word) or (suffix in SAMPLE_SUFFIXES and not may_be_model)

    yield from (f"--inputs={each}" for each in (first, *words.further(is_sample)))


def _skipped(words: _Words) -> str | None:
    """If the flag changes nothing, passes over its values and gives the reason."""
    flag = words.flag
    if reason := foreign.IGNORED.get(f"{flag}="):
        words.value()
    elif reason := foreign.IGNORED.get(f"{flag}+"):
        list(words.further(lambda word: not word.lower().endswith(".onnx")))
    return reason or foreign.IGNORED.get(flag)


def _workspace(flag: str, pools: str) -> str:
    pool, _, size = pools.partition(":")
    if pool.lower() != "workspace" or "," in size:
        raise UsageError(f"Only the workspace can be limited, as in {flag} workspace:512M.")
    in_bytes = flag != "--memPoolSize" and size[-1:].isdigit()  # trtexec's plain numbers are MiB.
    return f"{size}B" if in_bytes else size
