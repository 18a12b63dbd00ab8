"""Reads the user's own sample inputs."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from onnx2trt_layers.engine.signature import typed_feeds
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.network import Array, dtypes

Sample: TypeAlias = Mapping[str, ArrayLike] | str | os.PathLike[str]
Samples: TypeAlias = Sample | Sequence[Sample]


def read_samples(given: Samples | None, model: Model) -> list[dict[str, Array]]:
    if given is None:
        return []
    types = {
        declared.name: declared.dtype
        for declared in model.graph.inputs
        if declared.dtype is not None
    }
    samples = []
    for sample in given if isinstance(given, Sequence) and not isinstance(given, str) else [given]:
        if isinstance(sample, str | os.PathLike):
            sample = {
                name: _restore_type(array, types.get(name, array.dtype))
                for name, array in _read_npz(sample).items()
            }
        if not isinstance(sample, Mapping):
            raise UsageError("Sample inputs are a dict of arrays by name, or an .npz file of them.")
        samples.append(typed_feeds(sample, types))
    return samples


def _restore_type(array: Array, dtype: dtypes.DType) -> Array:
    """NumPy saves bfloat16 and its like as plain bytes."""
    is_raw = array.dtype.kind == "V" and array.dtype.itemsize == dtype.itemsize
    return array.view(dtype) if is_raw and dtype.type.__module__ != "numpy" else array


def _read_npz(path: str | os.PathLike[str]) -> dict[str, Array]:
    try:
        with np.load(path) as archive:
            return dict(archive)
    except OSError as error:
        raise UsageError(f"Cannot read '{path}': {error.strerror}.") from None
    except (EOFError, TypeError, ValueError, zipfile.BadZipFile):
        raise UsageError(
            f"'{path}' is not an .npz file of arrays. Write it with numpy.savez(path, name=array)."
        ) from None
