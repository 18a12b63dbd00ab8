"""Checks the values that the user gives for inputs, and builds them in."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.frontend.graph import Declared, Model
from onnx2trt_layers.network import Array
from onnx2trt_layers.passes.set_inputs import with_inputs_set
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.runtime.profiles import ShapeRequest, spell
from onnx2trt_layers.runtime.signature import typed_feeds
from onnx2trt_layers.text import quoted


def typed_constants(model: Model, given: Mapping[str, ArrayLike]) -> dict[str, Array]:
    inputs = {declared.name: declared for declared in model.graph.inputs}
    for name in given.keys() - inputs.keys():
        raise UsageError(f"A value is set for '{name}', but the inputs are: {quoted(inputs)}.")
    return {name: _fitted(inputs[name], value) for name, value in given.items()}


def _fitted(declared: Declared, value: ArrayLike) -> Array:
    """One number fills an input of a fixed shape."""
    name, shape = declared.name, declared.shape
    if declared.dtype is None:
        raise UsageError(f"'{name}' is no tensor, so it cannot be set.")
    array = typed_feeds({name: value}, {name: declared.dtype})[name]
    if shape is None:
        return array
    fixed = [size for size in shape if isinstance(size, int)]
    if array.ndim == 0 and len(fixed) == len(shape):
        return np.full(fixed, array)
    pairs = zip(array.shape, shape, strict=False)
    if array.ndim != len(shape) or any(isinstance(n, int) and n != own for own, n in pairs):
        expected = spell(["?" if size is None else size for size in shape])
        raise UsageError(
            f"The value for '{name}' is {spell(array.shape)}, and the input {expected}."
        )
    return array


def with_constants(job: Job, values: Mapping[str, Array], *, drop_unread: bool = False) -> Job:
    """It keeps the samples that agree with `values`, and the wishes for the inputs that remain."""
    model = with_inputs_set(job.model, values, drop_unread=drop_unread)
    gone = {each.name for each in job.model.graph.inputs} - {
        each.name for each in model.graph.inputs
    }
    samples = [
        {name: array for name, array in sample.items() if name not in gone}
        for sample in job.samples
        if all(np.array_equal(sample[name], value) for name, value in values.items())
    ]
    profiles = tuple(
        ShapeRequest(*({name: end[name] for name in end if name not in gone} for end in request))
        for request in job.options.profiles
    )
    return Job(job.target, model, samples, replace(job.options, profiles=profiles))
