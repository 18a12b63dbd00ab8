"""Fills a key-value cache with the model's own keys and values.

A language model is so sensitive to a cache of noise that rounding would hide a fault.
"""

import re
from collections.abc import Mapping

import numpy as np

from onnx2trt_layers.accuracy.inputs.seeded import draw_inputs
from onnx2trt_layers.accuracy.reference.evaluation import ReferenceFailure
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.network import Array
from onnx2trt_layers.shapes.fixed_cache import caches_of
from onnx2trt_layers.shapes.input_axes import Point
from onnx2trt_layers.shapes.token_profile import token_axis

_PROMPT = 32
_PREFIX = re.compile(r"^(past_key_values|past|present)")


def own_caches(
    lowered: Lowered, point: Point, reference: Reference, feeds: Mapping[str, Array]
) -> dict[str, Array]:
    """What to put in place of the caches in `feeds`: those of a short prompt, repeated."""
    pairs = {past: present for past, present in _pairs(lowered).items() if feeds[past].size}
    if not pairs or lowered.is_staged or (prompt := _prompt(lowered, point)) is None:
        return {}
    try:
        outputs = reference.run(prompt)
    except ReferenceFailure:
        return {}
    caches = {}
    for past, present in pairs.items():
        made, wanted = outputs[present], feeds[past]
        if made.ndim == 4 and (count := min(made.shape[2], _PROMPT)) > 1:
            # The first position draws the attention that no other wants, so it comes only once.
            places = np.arange(wanted.shape[2])
            made = made[:, :, np.where(places, (places - 1) % (count - 1) + 1, 0)]
            if (made.shape, made.dtype) == (wanted.shape, wanted.dtype):
                caches[past] = made
    return caches


def _pairs(lowered: Lowered) -> dict[str, str]:
    if lowered.model.updates_cache_in_place:
        return caches_of(lowered.model.graph)
    lengths = {axis.symbol.dim for axis in lowered.axes.axes if axis.role == "cache"}
    outputs = {_PREFIX.sub("", port.name): port.name for port in lowered.signature.outputs}
    return {
        name: outputs[_PREFIX.sub("", name)]
        for name, shape in lowered.axes.shapes.items()
        if len(shape) == 4 and shape[2] in lengths and _PREFIX.sub("", name) in outputs
    }


def _prompt(lowered: Lowered, point: Point) -> dict[str, Array] | None:
    """Inputs for the same batch, with nothing cached yet."""
    if (tokens := token_axis(lowered)) is None:
        return None
    count = min(_PROMPT, lowered.net.settings.cache_length or _PROMPT)
    caches = [axis.symbol for axis in lowered.axes.axes if axis.role == "cache"]
    totals = {point[cache] + point[tokens] for cache in caches}
    lengths = (axis.symbol for axis in lowered.axes.axes if axis.role in ("length", "value"))
    start = point | {symbol: count for symbol in lengths if point[symbol] in totals}
    feeds = dict(draw_inputs(lowered, start | {tokens: count} | dict.fromkeys(caches, 0), seed=0))
    for name, filled in lowered.net.facts.filled.items():
        if filled.offset is None:
            feeds[name][:, count:] = 0
        elif filled.offset:
            feeds[name][...] = count + filled.offset
    return feeds
