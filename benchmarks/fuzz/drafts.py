"""A model that grows node by node. onnxruntime runs each new node, so all of them are valid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from onnx2trt_layers.network import Array

Option = TypeVar("Option")

_OPSET = 18
#: Larger values would overflow FP16 in a later node, and larger tensors only cost time.
_LARGEST_VALUE, _MOST_ELEMENTS = 2000, 400_000


class Misfit(Exception):
    """The node cannot follow this tensor, or its result would show nothing."""


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    #: Its elements in each run.
    arrays: Sequence[Array]

    @property
    def shape(self) -> list[int | str]:
        """A dynamic axis is named after its sizes."""
        columns = zip(*(array.shape for array in self.arrays), strict=True)
        return [n[0] if len(set(n)) == 1 else "n" + "_".join(map(str, n)) for n in columns]

    @property
    def rank(self) -> int:
        return self.arrays[0].ndim

    @property
    def code(self) -> int:
        return helper.np_dtype_to_tensor_dtype(self.arrays[0].dtype)

    @property
    def info(self) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, self.code, self.shape)

    def least(self, axis: int) -> int:
        return min(int(array.shape[axis]) for array in self.arrays)

    def fixed(self, axis: int) -> int:
        if not -self.rank <= axis < self.rank or not isinstance(size := self.shape[axis], int):
            raise Misfit
        return size


@dataclass(frozen=True)
class Case:
    nodes: Sequence[onnx.NodeProto]
    weights: Mapping[str, Array]
    #: The inputs, and all that the nodes make.
    tensors: Mapping[str, Tensor]
    outputs: Sequence[str]
    precision: str | None = None
    #: What the forms of its nodes are drawn with. Without it, the rules pick them.
    form_seed: int | None = None

    @property
    def live_nodes(self) -> list[onnx.NodeProto]:
        needed, live = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                live.append(node)
        return live[::-1]

    @property
    def inputs(self) -> list[Tensor]:
        nodes = self.live_nodes
        fed = {n for node in nodes for n in node.input} - {n for node in nodes for n in node.output}
        return [tensor for name, tensor in self.tensors.items() if name in fed]

    @property
    def feeds(self) -> list[dict[str, Array]]:
        inputs = self.inputs
        runs = range(len(inputs[0].arrays))
        return [{tensor.name: tensor.arrays[run] for tensor in inputs} for run in runs]

    @property
    def model(self) -> onnx.ModelProto:
        nodes = self.live_nodes
        read = {name for node in nodes for name in node.input}
        graph = helper.make_graph(
            nodes,
            "random",
            [tensor.info for tensor in self.inputs],
            [
                self.tensors[name].info
                if name in self.tensors
                else helper.make_empty_tensor_value_info(name)
                for name in self.outputs
            ],
            [numpy_helper.from_array(a, name) for name, a in self.weights.items() if name in read],
        )
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)


class Draft:
    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.dtype: np.dtype[Any] = np.dtype(np.float32)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, Array] = {}
        self.tensors: dict[str, Tensor] = {}
        #: The float tensors that a later operator may read.
        self.results: list[Tensor] = []

    def pick(self, *options: Option) -> Option:
        return options[self.below(len(options))]

    def below(self, limit: int) -> int:
        if limit < 1:
            raise Misfit
        return int(self.random.integers(limit))

    def noise(self, *shape: int, scale: float = 1) -> Array:
        return np.asarray(self.random.standard_normal(shape) * scale, self.dtype)

    def input(self, shapes: Sequence[Sequence[int]]) -> Tensor:
        name = f"x{len(self.tensors)}"
        self.tensors[name] = Tensor(name, [self.noise(*shape) for shape in shapes])
        return self.tensors[name]

    def node(self, op: str, *operands: Any, **attributes: Any) -> Tensor:
        return self.node_of(1, op, *operands, **attributes)[0]

    def node_of(self, count: int, op: str, *operands: Any, **attributes: Any) -> list[Tensor]:
        """A node with `count` outputs. An operand is a tensor, a constant, or None."""
        names = [f"t{len(self.tensors) + index}" for index in range(count)]
        node = helper.make_node(op, list(map(self._name, operands)), names, **attributes)
        known = {name: tensor for name, tensor in self.tensors.items() if name in node.input}
        alone = Case([node], self.weights, known, names)
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        try:
            session = onnxruntime.InferenceSession(alone.model.SerializeToString(), options)
            runs = [session.run(None, feeds) for feeds in alone.feeds]
        except Exception:  # onnxruntime's errors have no common base.
            raise Misfit from None
        for array in (array for run in runs for array in run):
            if not (0 < array.size <= _MOST_ELEMENTS and np.abs(array).max() <= _LARGEST_VALUE):
                raise Misfit
        made = list(map(Tensor, names, zip(*runs, strict=True)))
        self.nodes.append(node)
        self.tensors.update(zip(names, made, strict=True))
        return made

    def _name(self, operand: Any) -> str:
        if operand is None or isinstance(operand, Tensor):
            return operand.name if operand else ""
        name = f"w{len(self.weights)}"
        self.weights[name] = np.asarray(operand, self.dtype if type(operand) is float else None)
        return name
