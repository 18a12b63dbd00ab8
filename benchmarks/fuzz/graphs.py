"""Makes the graph of a seed: FP32 or FP16, static or dynamic, with up to three outputs."""

import numpy as np

from benchmarks.fuzz import patterns  # noqa: F401  (They join the operators.)
from benchmarks.fuzz.drafts import Case, Draft, Misfit
from benchmarks.fuzz.operators import OPERATORS

FEWEST_NODES, MOST_NODES = 4, 15


def random_case(seed: int) -> Case:
    draft = Draft(seed)
    precision = draft.pick(None, None, "fp16", "exported in FP16")
    if precision == "exported in FP16":
        draft.dtype, precision = np.dtype(np.float16), None
    wanted = FEWEST_NODES + draft.below(MOST_NODES - FEWEST_NODES + 1)
    draft.results.append(draft.input(_input_shapes(draft)))
    while len(draft.nodes) < wanted:
        _grow(draft)
    read = {name for node in draft.nodes for name in node.input}
    ends = [tensor.name for tensor in draft.results if tensor.name not in read]
    inner = draft.pick(*draft.results[1:]).name
    outputs = dict.fromkeys([*ends, inner] if len(ends) < 3 and not draft.below(3) else ends)
    return Case(
        draft.nodes, draft.weights, draft.tensors, list(outputs), precision, draft.pick(None, seed)
    )


def _input_shapes(draft: Draft) -> list[list[int]]:
    """One for each run. Sizes are small, and mostly odd: the fast kernels have many limits."""
    rank = draft.pick(2, 3, 3, 4, 4, 4, 5)
    longest = {2: 130, 3: 70, 4: 24, 5: 8}[rank]
    channels = draft.pick(1, 2, 3, 4, 6, 8, 16, 32, 64)
    sides = [draft.pick(1 + draft.below(longest), 8) for _ in range(max(rank - 2, 1))]
    shape = [1 + draft.below(12), *sides] if rank == 2 else [draft.pick(1, 2, 3), channels, *sides]
    if draft.pick(0, 1):
        return [shape]
    dynamic = draft.pick([0], [0, *range(2, rank)], [rank - 2 if rank < 4 else 2])
    return [shape, [n + (1 + draft.below(9)) * (axis in dynamic) for axis, n in enumerate(shape)]]


def _grow(draft: Draft) -> None:
    """Adds an operator, most often after the latest one, or leaves the draft as it was."""
    nodes, results = len(draft.nodes), len(draft.results)
    read = {name for node in draft.nodes for name in node.input}
    may_branch = sum(tensor.name not in read for tensor in draft.results) < 3
    x = draft.pick(*draft.results) if may_branch and not draft.below(6) else draft.results[-1]
    try:
        result = draft.pick(*OPERATORS)(draft, x)
        is_flat = any(array.size > 1 and np.ptp(array.astype("f4")) == 0 for array in result.arrays)
        if result.rank == 0 or is_flat or len(draft.nodes) > MOST_NODES:
            raise Misfit
        draft.results.append(result)
    except Misfit:
        del draft.nodes[nodes:], draft.results[results:]
