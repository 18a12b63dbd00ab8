"""Greedy suppression of overlapping boxes. Each trip of a loop keeps one box of every class."""

from collections.abc import Sequence

import numpy as np

from onnx2trt_layers.layers.control.loop import Loop
from onnx2trt_layers.layers.elementwise.operations import equal, maximum, minimum
from onnx2trt_layers.layers.elementwise.select import select
from onnx2trt_layers.layers.indexing.fill import arange, full
from onnx2trt_layers.layers.indexing.gather import gather_elements
from onnx2trt_layers.layers.math.cumulative import cumulative_sum
from onnx2trt_layers.layers.math.nonzero import count_true, first_true, true_positions
from onnx2trt_layers.layers.math.reduce import reduce
from onnx2trt_layers.layers.movement.shuffle import reshape, unsqueeze
from onnx2trt_layers.layers.movement.slice import concat
from onnx2trt_layers.network import Value
from onnx2trt_layers.network.dtypes import INT32
from onnx2trt_layers.target import faults


def suppress(
    edges: Sequence[Value], scores: Value, candidates: Value, limit: Value, threshold: Value
) -> tuple[Value, Value]:
    """The flat positions in `scores` that are kept, best first in each class, and their count.

    `edges` are the boxes' two lower and two upper coordinates, each [batch, boxes]. `scores` and
    `candidates` are [batch, classes, boxes]. A class keeps at most `limit` boxes.
    """
    net, boxes = scores.net, scores.shape[2]
    places = arange(net, boxes, INT32)
    others = [unsqueeze(edge, [1]) for edge in edges]
    # A class with no box left picks a spare one. Without it, no boxes at all could not be run.
    spare = full(net, [scores.shape[0], 1], 0, edges[0].dtype)
    edges = [concat([edge, spare], 1) for edge in edges]
    loop, is_counted = Loop(net), net.target.has(faults.EARLY_LOOP_END)
    if is_counted:
        most = reduce("MAX", count_true(candidates, 2), [0, 1])
        loop.run_times(maximum(minimum(most, reshape(limit, ())), 0))
    first = candidates, net.constant(0, INT32), full(net, scores.shape, -1, INT32)
    alive, trip, ranks = map(loop.carry, first)
    with loop.body():
        top = reduce("MAX", select(alive, scores, -np.inf), [2], keep=True)
        best = first_true(alive & equal(scores, top), 2)
        chosen = [unsqueeze(gather_elements(edge, best, 1, in_range=True), [2]) for edge in edges]
        is_best = alive & equal(places, unsqueeze(best, [2]))
        loop.update(ranks, select(is_best, trip, ranks))
        left = alive & ~is_best & ~_overlap(chosen, others, threshold)
        loop.update(alive, left)
        if not is_counted:
            going = loop.carry(reduce("MAX", candidates & (limit > 0), [0, 1, 2]))
            loop.run_while(going)
            loop.update(going, reduce("MAX", left & (trip + 1 < limit), [0, 1, 2]))
        loop.update(trip, trip + 1)
    final = loop.last(ranks)
    kept = final > -1
    counts = count_true(kept, 2)
    starts = cumulative_sum(reshape(counts, [counts.size]), 0, exclusive=True)
    return true_positions(kept, final + reshape(starts, [*counts.shape, 1]))


def _overlap(a: Sequence[Value], b: Sequence[Value], threshold: Value) -> Value:
    """Whether the intersection over the union is above the threshold."""
    height, width = (maximum(minimum(a[i + 2], b[i + 2]) - maximum(a[i], b[i]), 0) for i in (0, 1))
    one, other = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    shared = height * width
    return (shared > 0) & (shared / (one + other - shared) > threshold)
