"""Refuses a model whose float64 matters, as TensorRT computes it in float32."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import TensorProto

from onnx2trt_layers.accuracy.distances import distance, magnitudes, norm, relative_l2
from onnx2trt_layers.accuracy.inputs.seeded import draw_inputs, is_plain_data
from onnx2trt_layers.accuracy.inputs.shapes import small_point
from onnx2trt_layers.accuracy.reference.evaluation import ReferenceFailure
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.accuracy.reference.widening import widen
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.errors import ConversionError, Refusal
from onnx2trt_layers.frontend.protos import copy_of
from onnx2trt_layers.network import Array, dtypes

Arrays = Mapping[str, Array]

#: The relative error that float32 may cause in an element; and overall, on inputs far from zero.
_HARMLESS, _HARMLESS_FAR = 1e-4, 1e-2
#: Models take float64 for measurements with a large mean, and for the seconds since 1970.
_LARGE_MEAN, _UNIX_TIME = 1000, 1_700_000_000
_WAY_OUT = (
    "Change the model so that it subtracts large offsets first, or works in integers; or accept "
    "float32 with --float64-as-float32"
)


def refuse_lossy_float64(lowered: Lowered, given: Sequence[Arrays]) -> None:
    """Runs the reference with and without float64, on `given` or else on inputs that are hard."""
    model = replace(lowered.model, original=None)
    widen(narrowed := copy_of(model.proto), model.data, [TensorProto.DOUBLE])
    exact, rounded = Reference(model), Reference(replace(model, proto=narrowed))
    for feeds, inputs, is_far in _trials(lowered, given):
        with suppress(ReferenceFailure):
            right, found = exact.run(feeds), rounded.run(feeds)
            is_lost = partial(_is_lost, is_far=is_far)
            for name in (name for name in right if is_lost(found[name], right[name])):
                doubles = dict.fromkeys(lowered.float64_tensors)
                inner = [each.run(feeds, doubles) for each in (rounded, exact) if doubles]
                lost = [x for x in doubles if is_lost(inner[0][x], inner[1][x])] or [name]
                node = next(node for node in model.graph.nodes if lost[0] in node.outputs)
                reason = f"TensorRT has no float64, and float32 changes '{name}' {inputs}"
                if found[name].shape == right[name].shape:
                    reason += f" by up to {distance(found[name], right[name]).max():.3g}"
                refusal = Refusal(node.label, node.operator, reason, _WAY_OUT)
                raise ConversionError(f"Cannot convert {refusal}", [refusal])


def _is_lost(found: Array, right: Array, *, is_far: bool) -> bool:
    if found.shape != right.shape or not right.size:
        return found.shape != right.shape
    found, sizes = dtypes.convert(found, right.dtype), magnitudes(right)
    if is_far:
        return _HARMLESS_FAR < relative_l2(found, right) < np.inf
    if not dtypes.is_float(right.dtype):  # The odd near tie may go either way.
        return bool(np.mean(found != right) > _HARMLESS)
    step = float(np.spacing(np.ones((), right.dtype))) if right.dtype in ("f2", "f4") else 0
    allowed = max(_HARMLESS, step) * (sizes + norm(sizes) / sizes.size**0.5)
    return bool((distance(found, right) > allowed).any())


def _trials(lowered: Lowered, given: Sequence[Arrays]) -> Iterator[tuple[Arrays, str, bool]]:
    yield from ((feeds, "on your inputs", False) for feeds in given)
    if given:
        return
    feeds = dict(draw_inputs(lowered, small_point(lowered), 0))
    yield feeds, "on seeded inputs", False
    plain = {name: array for name, array in feeds.items() if is_plain_data(lowered, name)}
    values = (x.array for x in lowered.net.values.values() if x.dtype == dtypes.FLOAT64)
    numbers = {abs(n) for array in values if array is not None for n in array.flat[:1]}
    inexact = sorted(n for n in numbers if 2**24 < n < 2**62 and np.float32(n) != n)
    own = ((int(number), "if") for number in inexact[:4])
    for offset, kinds in ((_LARGE_MEAN, "if"), (_UNIX_TIME, "i"), *own):
        far = {
            name: np.asarray(array + array.dtype.type(offset))
            for name, array in plain.items()
            if array.dtype.kind in kinds and offset < 2 ** (8 * array.itemsize - 1) - 200
        }
        if far:
            yield feeds | far, f"on inputs near {offset:,}", True
