"""ONNX's node cases that an engine could run: tensors in, tensors out."""

import pickle
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from onnx2trt_layers.files import write_atomically
from onnx2trt_layers.network import Array

CACHE = Path(__file__).resolve().parents[2] / "models" / "cache"

# Formal input names that hold weights or settings in real models. Integer vectors do too.
_PARAMETERS = {"W", "w", "R", "P", "roi", "values", "ratio", "training_mode", "window", "depth"}
_PARAMETER_WORDS = ("scale", "zero_point", "threshold", "hertz", "limit", "delta")


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict[str, Array]
    outputs: dict[str, Array]

    @property
    def operators(self) -> set[str]:
        return {node.op_type for node in self.model.graph.node}

    @property
    def is_random(self) -> bool:
        if "Dropout" in self.operators and "training" in self.name:
            return "zero_ratio" not in self.name
        return any(op.startswith(("Random", "Bernoulli", "Multinomial")) for op in self.operators)

    def with_constant_parameters(self) -> "Case":
        """The case as a real model would hold it. The first input is always fed."""
        node = self.model.graph.node[0]
        formal = [item.name for item in onnx.defs.get_schema(node.op_type, node.domain).inputs]
        roles = dict(zip(node.input, formal, strict=False))
        model, fed = onnx.ModelProto(), dict(self.inputs)
        model.CopyFrom(self.model)
        for info in list(model.graph.input)[1:]:
            role, array = roles.get(info.name, ""), fed[info.name]
            is_setting = array.dtype in (np.int32, np.int64) and array.ndim <= 1
            is_bias = role == "B" and "W" in formal
            named = role in _PARAMETERS or any(word in role for word in _PARAMETER_WORDS)
            if is_setting or is_bias or named:
                model.graph.initializer.append(
                    numpy_helper.from_array(fed.pop(info.name), info.name)
                )
                model.graph.input.remove(info)
        return Case(self.name, model, fed, self.outputs)


@cache
def load_cases() -> dict[str, Case]:
    """ONNX computes its cases when they are imported, which is slow, so they are kept on disk."""
    versions = f"{onnx.__version__}-{ml_dtypes.__version__}"  # Both decide expected values.
    path = CACHE / f"node-cases-onnx-{versions}.pickle"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        write_atomically(path, pickle.dumps(_generate()))
    cases: dict[str, Case] = pickle.loads(path.read_bytes())
    return cases


def _generate() -> dict[str, Case]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests: list[Any] = collect_testcases(None)  # type: ignore[arg-type, unused-ignore]
    cases = {}
    for test in tests:
        graph = test.model.graph
        types = {info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)}
        if "_expanded" not in test.name and not types & {TensorProto.UNDEFINED, TensorProto.STRING}:
            inputs, outputs = (
                {info.name: _array(item) for info, item in zip(infos, items, strict=True)}
                for infos, items in zip((graph.input, graph.output), test.data_sets[0], strict=True)
            )
            cases[test.name] = Case(test.name, test.model, inputs, outputs)
    return dict(sorted(cases.items()))


def _array(item: Any) -> Array:
    return numpy_helper.to_array(item) if isinstance(item, TensorProto) else np.asarray(item)
