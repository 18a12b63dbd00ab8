"""Builds small ONNX models."""

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

BF16 = ml_dtypes.bfloat16


class Graph:
    """Collects a model and one or more feeds for it. `op` takes names, arrays and None.

    g = Graph(); x = g.input((1, 3, 5, 6), (2, 3, 5, 9)); y = g.op("Conv", x, g.data((4, 3, 2, 2)))
    check(*g.finish(y))
    """

    def __init__(self, opset=21, seed=0, prefix=""):
        self.opset, self.prefix = opset, prefix
        self.random = np.random.default_rng(seed)
        self.nodes, self.initializers, self.arrays = [], [], {}

    def data(self, shape, dtype=np.float32):
        """Signed random values; integers span their whole range."""
        dtype = np.dtype(dtype)
        if dtype == np.bool_:
            return np.asarray(self.random.random(shape) < 0.5)
        if dtype.name.startswith(("int", "uint")):
            info = ml_dtypes.iinfo(dtype)
            wide = dtype if dtype.kind in "iu" else np.int8
            return self.random.integers(info.min, info.max, shape, wide, endpoint=True).astype(
                dtype
            )
        return self.random.standard_normal(shape).astype(dtype)

    def input(self, *examples, dtype=np.float32, name=None):
        """An input with an array or a shape for each feed. Axes that differ become dynamic."""
        name = name or f"{self.prefix}x{len(self.arrays)}"
        self.arrays[name] = [
            np.asarray(item)
            if isinstance(item, np.ndarray | np.generic)
            else self.data(item, dtype)
            for item in examples
        ]
        return name

    def const(self, value, dtype=None):
        name = f"{self.prefix}c{len(self.initializers)}"
        array = np.asarray(value, dtype)
        if dtype is None and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32 if array.dtype.kind == "f" and array.size else np.int64)
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def operand(self, array, fed):
        """An array as a run-time input if `fed`, else as a constant."""
        return self.input(np.asarray(array)) if fed else self.const(np.asarray(array))

    def op(self, op, *inputs, outputs=None, **attributes):
        """Gives the output's name, or with `outputs=n` a list of n names."""
        name = f"{self.prefix}{op}_{len(self.nodes)}"
        names = ["" if i is None else i if isinstance(i, str) else self.const(i) for i in inputs]
        results = [f"{name}_out{index}" for index in range(outputs or 1)]
        self.nodes.append(helper.make_node(op, names, results, name, **attributes))
        return results if outputs else results[0]

    def finish(self, *outputs):
        """Gives `(model, feeds)`. The outputs' types are left for the runtimes to work out."""
        count = max(map(len, self.arrays.values()), default=1)
        feeds = [
            {name: arrays[index % len(arrays)] for name, arrays in self.arrays.items()}
            for index in range(count)
        ]
        inputs = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(arrays[0].dtype),
                [
                    sizes[0] if len(set(sizes)) == 1 else None
                    for sizes in zip(*(array.shape for array in arrays), strict=True)
                ],
            )
            for name, arrays in self.arrays.items()
        ]
        declared = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", inputs, declared, self.initializers)
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid(d, 1 if d else self.opset) for d in ("", *domains)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def single(op, *inputs, opset=21, **attributes):
    """A one-node model. The first input (a shape or an array) is fed; the rest are constants."""
    g = Graph(opset)
    results = g.op(op, g.input(inputs[0]), *inputs[1:], **attributes)
    return g.finish(*([results] if isinstance(results, str) else results))
