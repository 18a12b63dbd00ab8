"""Rounds results to float16."""

import numpy as np

from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.replay.kernel import in_blocks

#: The bits of the float32s 2**-14 and 2**15, between which float16 has all its precision.
_FLOAT16_BOTTOM, _FLOAT16_TOP = np.uint32(0x38800000), np.uint32(0x47000000)


def rounded_to_float16(array: Array) -> Array:
    """As float32. NumPy's own two casts take several times as long."""

    def rounded(block: Array) -> Array:
        exponents = block.view(np.uint32) & np.uint32(0x7F800000)
        if exponents.max() >= _FLOAT16_TOP:
            return block.astype(np.float16).astype(np.float32)
        # Beside 1.5 * 2**13 times its binade, an element keeps the bits that float16 has.
        large = (np.maximum(exponents, _FLOAT16_BOTTOM) + np.uint32(0x06C00000)).view(np.float32)
        return np.asarray(np.copysign((block + large) - large, block))

    return in_blocks(rounded, dtypes.convert(array, dtypes.FLOAT32))
