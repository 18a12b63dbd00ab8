"""Element types and awkward values for tests of arithmetic."""

import numpy as np

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
SPECIALS = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 2.5, -3.5], np.float32)


def edge_integers(g, dtype, count=40):
    """Random integers of every magnitude, after the ends of the range and the numbers near 0."""
    info = np.iinfo(dtype)
    edges = np.array([info.min, info.min + 1, info.max, info.max // 2 + 1, 0, 1, 2], dtype)
    shifts = g.random.integers(0, info.bits - 1, count).astype(dtype)
    return np.concatenate([edges, g.data(count, dtype) >> shifts])
