"""Reads the user's own sample inputs."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from onnx2trt_layers.accuracy.inputs.array_files import Arrays, read_arrays
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.files import SAMPLE_SUFFIXES
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.network import Array, DType
from onnx2trt_layers.runtime.signature import typed_feeds

Sample: TypeAlias = Mapping[str, ArrayLike] | str | os.PathLike[str]
Samples: TypeAlias = Sample | Sequence[Sample]


def read_samples(
    given: Samples | None, model: Model, constants: Arrays | None = None
) -> list[Arrays]:
    """Takes dicts of arrays, files, folders and `name=file` pairs. Pairs in a row form a sample.

    A sample may leave out the inputs that are set to `constants`, and must not contradict them.
    """
    samples = _read_samples(given, model, constants or {})
    for name, value in (constants or {}).items():
        if not all(np.array_equal(sample[name], value) for sample in samples):
            raise UsageError(f"'{name}' is set to one value, and a sample input has another.")
    return samples


def _read_samples(given: Samples | None, model: Model, constants: Arrays) -> list[Arrays]:
    if given is None:
        return []
    types = {item.name: item.dtype for item in model.graph.inputs if item.dtype is not None}
    samples: list[Arrays] = []
    paired: list[Arrays] = []
    for sample in given if isinstance(given, Sequence) and not isinstance(given, str) else [given]:
        if isinstance(sample, Mapping):
            samples.append(typed_feeds({**constants, **sample}, types))
        elif not isinstance(sample, str | os.PathLike):
            raise UsageError("Sample inputs are a dict of arrays by name, or a file of them.")
        elif pairs := _pairs(os.fspath(sample), list(types)):
            for name, path in pairs:
                if not paired or name in paired[-1]:
                    paired.append({})
                paired[-1][name] = only_array(path)[1]
        else:
            for path, arrays in _sets(Path(sample), [n for n in types if n not in constants]):
                samples.append(_typed({**constants, **arrays}, types, f"In '{path}': "))
    return samples + [_typed({**constants, **arrays}, types) for arrays in paired]


def _pairs(text: str, names: list[str]) -> list[tuple[str, Path]]:
    """Splits `a=a.npy,b:b.npy` at the model's own names, which may hold any of those signs."""
    if os.path.exists(text) or not names:
        return []
    known = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    before, *parts = re.split(rf"""(?:^|[,;])\s*['"]?({known})['"]?\s*[=:]\s*""", text)
    if before and (unknown := re.fullmatch(r"(..+?)[=:](.+)", before)):
        listed = ", ".join(f"'{name}'" for name in names)
        raise UsageError(
            f"There is no file '{before}' and no input '{unknown[1]}'. The inputs are: {listed}."
        )
    paths = (Path(os.path.expanduser(path.rstrip(",; "))) for path in parts[1::2])
    return [] if before else list(zip(parts[::2], paths, strict=True))


def only_array(path: Path) -> tuple[str, Array]:
    found = [entry for arrays in read_arrays(path) for entry in arrays.items()]
    if len(found) != 1:
        raise UsageError(f"'{path}' holds {len(found)} arrays, where one is needed.")
    return found[0]


def _sets(path: Path, names: list[str]) -> Iterator[tuple[Path, Arrays]]:
    """Each sample in a file or folder, with the place that it came from."""
    if not os.path.isdir(path):
        yield from ((path, _named(arrays, names, path)) for arrays in read_arrays(path))
    elif files := _numbered(path, r"input_(\d+)\.pb"):
        yield path, _test_data_set(files, names)
    elif members := _numbered(path, r"test_data_set_(\d+)") or _members(path):
        if sorted(member.name for member in members) == sorted(f"{name}.npy" for name in names):
            yield path, {member.stem: only_array(member)[1] for member in members}
            return
        for member in members:
            yield from _sets(member, names)
    else:
        raise UsageError(
            f"The folder '{path}' holds no .npz, .npy, .pb or .json files. "
            "Save each sample with numpy.savez(path, name=array)."
        )


def _members(folder: Path) -> list[Path]:
    """Its files of arrays, or else the folders that have some, with 2 before 10."""

    def files(inside: Path) -> list[Path]:
        return [path for path in inside.glob("[!.]*") if path.suffix.lower() in SAMPLE_SUFFIXES]

    found = files(folder) or [path for path in folder.glob("[!.]*/") if files(path)]
    return sorted(found, key=lambda p: (re.sub(r"\d+", lambda n: n[0].zfill(20), p.name), p.name))


def _numbered(folder: Path, pattern: str) -> list[Path]:
    matches = ((re.fullmatch(pattern, path.name), path) for path in folder.glob("*"))
    return [path for _, path in sorted((int(match[1]), path) for match, path in matches if match)]


def _named(arrays: Arrays, names: list[str], path: Path) -> Arrays:
    """Gives the inputs' names to arrays that were saved without any."""
    in_order = [f"arr_{index}" for index in range(len(names))]
    if arrays.keys() == set(in_order) and arrays.keys() != set(names):
        return {name: arrays[key] for name, key in zip(names, in_order, strict=True)}
    if list(arrays) != [""]:
        return arrays
    if len(names) != 1:
        example = f" Say which it is, as in {names[0]}={path}." if names else ""
        raise UsageError(f"'{path}' is one array, and the model has {len(names)} inputs.{example}")
    return {names[0]: arrays[""]}


def _test_data_set(files: list[Path], names: list[str]) -> Arrays:
    """By the tensors' names if they are the inputs', else in order, as ONNX's own runner does."""
    found = [only_array(file) for file in files]
    if set(names) <= dict(found).keys():
        return {name: array for name, array in found if name in names}
    if len(found) != len(names):
        raise UsageError(
            f"'{files[0].parent}' holds {len(found)} inputs, and the model has {len(names)}."
        )
    return {name: array for name, (_, array) in zip(names, found, strict=True)}


def _typed(arrays: Arrays, types: Mapping[str, DType], place: str = "") -> Arrays:
    restored = {name: _restore_type(x, types.get(name, x.dtype)) for name, x in arrays.items()}
    try:
        return typed_feeds(restored, types)
    except UsageError as error:
        raise UsageError(f"{place}{error}") from None


def _restore_type(array: Array, dtype: DType) -> Array:
    """NumPy saves bfloat16 and its like as plain bytes."""
    is_raw = array.dtype == np.dtype(f"V{dtype.itemsize}")
    return array.view(dtype) if is_raw and dtype.type.__module__ != "numpy" else array
