"""Finds a node that is mapped wrongly only in 16 bits.

The 16-bit network is replayed without rounding its results, and after each node it goes on from
the values of its FP32 copy. So all that may move a node's output is the rounding of its weights.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import ml_dtypes
import numpy as np

from onnx2trt_layers.accuracy.compare import NOISY_RUNS, NORM_MARGIN, distance, norm
from onnx2trt_layers.accuracy_report import OutputError
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.frontend.graph import Node
from onnx2trt_layers.lowering.precision import computed
from onnx2trt_layers.network import Array, DType, dtypes
from onnx2trt_layers.replay.rounding import Noise

#: The relative error that rounded weights may always cause, in FP16 and in BF16.
_ALLOWED = {dtypes.FLOAT16: 0.008, dtypes.BFLOAT16: 0.03}
#: Later nodes are not compared once the copy's tensors take this many elements.
_MAX_ELEMENTS = 2**28
#: A mask's numbers differ between the two networks, and mean the same.
_MASKED = -1e4


def wrong_node(
    narrow: Lowered, wide: Lowered, feeds: Mapping[str, Array], dtype: DType
) -> tuple[Node, OutputError] | None:
    """The first node that computes something else in `dtype`, and the error of its output."""
    ours, theirs = _tensor_names(narrow), _tensor_names(wide)
    right: dict[str, Array] = {}
    room = _MAX_ELEMENTS

    def keep(name: str, inputs: Sequence[Array], result: Array) -> Array:
        nonlocal room
        if (room := room - result.size) > 0:
            right[name] = result
        return result

    shared = [name for name in ours if name in theirs]
    # A node that passes a tensor on shares it with the one before.
    pairs = {theirs[name]: name for name in reversed(shared)}
    wide.replay(
        wide.signature.in_own_types(feeds), hooks={t: partial(keep, n) for t, n in pairs.items()}
    )

    def run(noise: Noise | None, visit: Callable[[str, Array], None]) -> None:
        def swap(name: str, inputs: Sequence[Array], result: Array) -> Array:
            if result.shape != right[name].shape:
                return result
            visit(name, result)
            return (
                right[name]
                if noise is None
                else noise.result(right[name], dtype, "element", "", None)
            )

        hooks = {ours[name]: partial(swap, name) for name in reversed(right)}
        narrow.replayer.run(narrow.signature.to_tensors(feeds), noise, hooks=hooks, rounding=False)

    suspects: dict[str, Array] = {}

    def judge(name: str, result: Array) -> None:
        if _ALLOWED[dtype] < _relative(result, right[name]) < np.inf:
            suspects[name] = result

    def excuse(name: str, result: Array) -> None:
        if name in suspects:
            noise = _relative(result, suspects[name])
            if _relative(suspects[name], right[name]) <= NORM_MARGIN * noise:
                del suspects[name]

    run(None, judge)
    for seed in range(NOISY_RUNS):
        if suspects:
            run(Noise(seed, gpu=False), excuse)
    for node in narrow.model.graph.nodes:
        name = next((name for name in node.outputs if name in suspects), None)
        if name is not None and _has_same_constants(node, narrow, wide, dtype):
            error = _relative(suspects[name], right[name])
            detail = (
                f"given the same inputs, it is {error:.2g} (relative L2) from the FP32 conversion"
            )
            peak = float(distance(suspects[name], right[name]).max())
            return node, OutputError(name, False, peak, error, detail)
    return None


def _tensor_names(lowered: Lowered) -> dict[str, str]:
    """For each float tensor of the model that a layer computes, the network's name for it."""
    values = {name: computed(value) for name, value in lowered.net.values.items()}
    return {
        name: value.tensor.name
        for name, value in values.items()
        if dtypes.is_float(value.dtype) and value.array is None and value.has_tensor
    }


def _relative(actual: Array, right: Array) -> float:
    got, expected = (np.maximum(np.atleast_1d(array), _MASKED) for array in (actual, right))
    size = norm(np.abs(np.nan_to_num(expected, posinf=0)))
    return norm(distance(got, expected)) / size if size else 0.0


def _has_same_constants(node: Node, narrow: Lowered, wide: Lowered, dtype: DType) -> bool:
    """Those that a model computes in 16 bits, or that are too small for them, may be far off."""
    for name in node.reads:
        ours, theirs = (
            getattr(each.net.values.get(name), "array", None) for each in (narrow, wide)
        )
        if ours is not None and theirs is not None and dtypes.is_float(ours.dtype):
            rounded, exact = dtypes.convert(ours, dtype), dtypes.convert(theirs, dtypes.FLOAT32)
            if (
                _relative(dtypes.convert(rounded, dtypes.FLOAT32), exact)
                > ml_dtypes.finfo(dtype).eps
            ):
                return False
    return True
