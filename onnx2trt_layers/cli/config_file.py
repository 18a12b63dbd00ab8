"""Reads `--config FILE.toml` as the flags that it stands for."""

import difflib
import glob
import json
import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx2trt_layers.cli import foreign_flags
from onnx2trt_layers.cli.trtexec_flags import translate
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.files import SAMPLE_SUFFIXES

CONFIG_VERSION = 1
_MAX_BYTES = 2**20
_MODEL_KEYS = ("model", "models", "onnx")
_RANGES = {"min_shapes", "opt_shapes", "max_shapes"}
SHAPES = {"shapes", "profiles", *_RANGES}
#: Each of these replaces the others, where it is given for the model or on the command line.
_RIVALS = (
    *({"shapes", "profiles", each} for each in _RANGES),
    {"precision", "fp16", "bf16"},
    {"tune", "picks"},
)

#: By the name of the command's parameter, the words that set it.
Flags = dict[str, list[str]]


@dataclass(frozen=True)
class Flag:
    """What a value's spelling depends on."""

    name: str
    on: str
    off: str | None
    is_switch: bool
    repeats: bool
    is_path: bool


@dataclass(frozen=True)
class Config:
    shared: Flags
    #: The models that the file lists, each with its own flags.
    models: list[tuple[Path, Flags]]

    def select(self, named: Collection[Path]) -> list[tuple[Path, Flags]]:
        """The models that the command line names, or else all."""
        chosen: list[tuple[Path, Flags]] = []
        for model in named:
            place = os.path.realpath(model)
            tables = [own for path, own in self.models if os.path.realpath(path) == place]
            chosen += [(model, own) for own in tables or [{}]]
        return chosen or self.models


def without(flags: Flags, given: Collection[str]) -> Flags:
    replaced = set(given).union(*(rivals for rivals in _RIVALS if not rivals.isdisjoint(given)))
    if _RANGES.issuperset(SHAPES.intersection(given)):  # One end leaves the other ends.
        replaced -= _RANGES.difference(given)
    return {name: words for name, words in flags.items() if name not in replaced}


def read_config(path: Path, known: Collection[Flag]) -> Config:
    document, reader = _parse(path), _Reader(path.parent, known)
    with blaming(f"In '{path}'"):
        if (version := document.pop("version", CONFIG_VERSION)) != CONFIG_VERSION:
            raise UsageError(
                f"The version is {version!r}, and this release reads {CONFIG_VERSION}."
            )
        tables = [table for key in _MODEL_KEYS for table in _tables(document.pop(key, []))]
        return Config(reader.flags(document), [m for each in tables for m in reader.models(each)])


@contextmanager
def blaming(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None


def _parse(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise UsageError(f"'{path}' is larger than 1 MiB, so it is no file of flags.")
        return tomllib.loads(text := content.decode(json.detect_encoding(content)))
    except OSError as error:
        raise UsageError(f"Cannot read '{path}': {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UsageError(f"Line {line} of '{path}' is not UTF-8. Save the file as that.") from None
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        shown = ", in " + repr(text.split("\n")[int(place[1]) - 1][:80]) if place else ""
        raise UsageError(
            f"'{path}' is not valid TOML: {error}{shown}. Write a flag a line, as fp16 = true "
            "or cache = 'a\\folder', with text in straight quotes."
        ) from None


def _tables(given: Any) -> Iterator[dict[str, Any]]:
    """From files, `[[models]]`, `[model]` or `[models.NAME]`, a table for each model."""
    for item in _listed(given):
        if not isinstance(item, dict):
            yield {"model": item}
        elif item and all(isinstance(x, dict) for x in item.values()):
            yield from item.values()
        else:
            yield item


class _Reader:
    def __init__(self, folder: Path, known: Collection[Flag]) -> None:
        self._folder = folder
        self._known = {word: flag for flag in known for word in (flag.on, flag.off) if word}
        #: The API's keywords, where they are not the flags' names.
        self._keywords = {_dashed(flag.name): flag.on for flag in known}
        self._keywords |= {"--converters": "--plugin", "--passes": "--plugin"}

    def models(self, table: dict[str, Any]) -> list[tuple[Path, Flags]]:
        names = [name for key in ("model", "onnx") for name in _listed(table.pop(key, []))]
        if not names or not all(isinstance(name, str) for name in names):
            raise UsageError('Each of the models needs its file, as in model = "encoder.onnx".')
        with blaming(f"For '{names[0]}'"):
            flags = self.flags(table)
            return [(Path(path), flags) for name in names for path in self._matches(name)]

    def flags(self, table: Mapping[str, Any]) -> Flags:
        flags: Flags = {}
        for key, value in table.items():
            for name, words in self._entry(key, value).items():
                if name in flags and name != "plugins":
                    raise UsageError(f"'{key}' gives a flag that its table already has.")
                flags[name] = flags.get(name, []) + words
        return flags

    def _entry(self, key: str, value: Any) -> Flags:
        word = _dashed(key)
        if word in ("--profile", "--profiles"):
            return {"profiles": list(translate(list(self._profiles(value))))}
        word = foreign_flags.SPELLINGS.get(word, word)
        if flag := self._known.get(word := self._keywords.get(word, word)):
            return {flag.name: list(self._words(flag, word, key, value))}
        if word not in foreign_flags.ALL:
            raise self._unknown(key, word, value)
        if word in foreign_flags.SWITCHES and not isinstance(value, bool):
            raise UsageError(f"'{key}' is true or false, not {value!r}.")
        given = [] if value is False else [word] if value is True else [f"{word}={value}"]
        return {self._known[each.partition("=")[0]].name: [each] for each in translate(given)}

    def _unknown(self, key: str, word: str, value: Any) -> UsageError:
        near = difflib.get_close_matches(word.lower(), [*self._known, "--models", "--profiles"], 1)
        advice = f"Did you mean '{near[0][2:]}'?" if near else "`convert --help` lists the flags."
        if isinstance(value, dict) and not near:
            advice = "Shared flags come first, with no header, and each model's under [[models]]."
        return UsageError(f"There is no flag '{key}'. {advice}")

    def _profiles(self, tables: Any) -> Iterator[str]:
        for number, table in enumerate(_listed(tables)):
            if not isinstance(table, dict) or not (flags := self.flags(table)).keys() <= SHAPES:
                raise UsageError(
                    "Each of the profiles is a table that holds only shapes, min-shapes, "
                    "opt-shapes and max-shapes. Other flags go above it."
                )
            yield f"--profile={number}"
            yield from (word for words in flags.values() for word in words)

    def _words(self, flag: Flag, word: str, key: str, value: Any) -> Iterator[str]:
        if flag.is_switch and not isinstance(value, bool):
            raise UsageError(f"'{key}' is true or false, without quotes, not {value!r}.")
        if flag.is_switch:
            yield from filter(None, [flag.on if value == (word == flag.on) else flag.off])
        elif flag.name == "tune" and isinstance(value, bool):
            yield from translate([word] * value)
        elif isinstance(value, list) and not flag.repeats:
            raise UsageError(f"'{key}' takes one value, not a list.")
        else:
            for item in _listed(value):
                yield from (f"{word}={text}" for text in self._texts(flag, key, item))

    def _texts(self, flag: Flag, key: str, value: Any) -> list[str]:
        if isinstance(value, dict) and flag.name in (*SHAPES, "constants", "inputs"):
            sign = ":" if flag.name in SHAPES else "="
            pairs = [f"{name}{sign}{self._in_pair(item)}" for name, item in _flat(value)]
            return pairs if sign == "=" or not pairs else [" ".join(pairs)]
        if flag.name in SHAPES and not isinstance(value, str):
            raise UsageError(f"'{key}' needs the inputs' names, as in {{ image = [1, 3, 8, 8] }}.")
        if type(value) not in ((str,) if flag.is_path else (str, int, float)) or value == "":
            kind = "a path in quotes" if flag.is_path else "a number or text"
            raise UsageError(f"'{key}' takes {kind}, not {json.dumps(value, default=str)}.")
        if flag.name == "constants":
            name, sign, text = str(value).rpartition("=")
            return [name + sign + self._in_pair(text)]
        if flag.name == "inputs":
            return self._samples(str(value))
        return [self._path(value) if flag.is_path else str(value)]

    def _in_pair(self, value: Any) -> str:
        if not isinstance(value, str):
            return json.dumps(value, default=str)
        return self._path(value) if value.strip().lower().endswith(SAMPLE_SUFFIXES) else value

    def _samples(self, text: str) -> list[str]:
        if not re.search("[=:]", text) or os.path.exists(self._path(text)):
            return self._matches(text)
        return [re.sub(r"(?<=[=:])(?![\\/])[^=:,]+(?=,|$)", lambda file: self._path(file[0]), text)]

    def _matches(self, pattern: str) -> list[str]:
        """No shell expands a `*` here."""
        if "*" not in pattern or os.path.exists(self._path(pattern)):
            return [self._path(pattern)]
        if not (found := glob.glob(os.path.expanduser(pattern), root_dir=self._folder)):
            raise UsageError(f"No file matches '{pattern}'.")
        return [self._path(name) for name in sorted(found)]

    def _path(self, text: str) -> str:
        if re.search(r"[\0-\x1f]", text):
            raise UsageError(f"The path {text!r} holds an escape. Put it in single quotes.")
        name = os.fsdecode(text.strip().encode())  # Whatever the locale, as in a container.
        return str(self._folder / os.path.expanduser(name))


def _dashed(key: str) -> str:
    return "--" + key.lstrip("-").replace("_", "-")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads a name such as input.1 as a table in a table."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
