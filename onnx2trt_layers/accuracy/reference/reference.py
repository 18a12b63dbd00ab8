"""The right values of a model's outputs, and of the tensors inside it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeVar

import numpy as np
import onnx
from onnx import helper

from onnx2trt_layers.accuracy.reference.arithmetic import Arithmetic
from onnx2trt_layers.accuracy.reference.evaluation import Evaluation, ReferenceFailure
from onnx2trt_layers.accuracy.reference.model_copy import without_weights
from onnx2trt_layers.accuracy.reference.noisy_copy import Noise, NoisyCopy
from onnx2trt_layers.frontend.decoding import decode_declared
from onnx2trt_layers.frontend.graph import Declared, Model
from onnx2trt_layers.frontend.new_nodes import Nodes
from onnx2trt_layers.frontend.protos import Names, replace_all
from onnx2trt_layers.network import Array, DType, dtypes
from onnx2trt_layers.passes.remove_dead_nodes import without_dead_nodes

Arrays = Mapping[str, Array]
Types = Mapping[str, DType | None]
Kind = TypeVar("Kind")


@dataclass(frozen=True)
class _Question:
    """What one copy of a model gives out, and what it is given."""

    model: Model
    wanted: tuple[tuple[str, DType | None], ...]
    #: With their types and ranks. Without a rank, onnxruntime may infer sizes that do not load.
    held: tuple[tuple[str, tuple[DType, int]], ...] = ()
    arithmetic: Arithmetic | None = None
    measured: tuple[str, ...] = ()


class _Copy:
    def __init__(self, question: _Question, by_evaluator: bool) -> None:
        proto, self._noise = without_weights(question.model), None
        if question.arithmetic is not None:
            self._noise = NoisyCopy(proto, question.arithmetic)
            proto = self._noise.proto
        graph, names = proto.graph, Names(proto)
        own = {name: names.fresh(name) for name, _ in question.held}
        declared, nodes = {info.name: info for info in graph.output}, []
        self._ends: dict[str, list[str]] = {}
        for node in graph.node:
            node.output[:] = [own.get(name, name) for name in node.output]
            new = Nodes(names)
            for name in {*node.output}.intersection(question.measured):
                self._ends[name] = [new.op("ReduceMin", name), new.op("ReduceMax", name)]
            nodes += [node, *new.made]
        graph.input.extend(value_info(name, *kind) for name, kind in question.held)
        self._names = {name: own.get(name, name) for name, _ in question.wanted}
        outputs = [
            declared[name] if name in declared.keys() - own else value_info(self._names[name], kind)
            for name, kind in question.wanted
        ]
        outputs += (value_info(x, dtypes.FLOAT32) for pair in self._ends.values() for x in pair)
        replace_all(graph.node, nodes)
        replace_all(graph.output, outputs)
        self.evaluation = Evaluation(proto, question.model, by_evaluator=by_evaluator)

    def run(self, feeds: Arrays, noise: Noise | None) -> dict[str, Array]:
        knobs = self._noise.feeds(noise) if self._noise and noise else {}
        results = self.evaluation.run({**feeds, **knobs})
        return {name: results[own] for name, own in self._names.items()} | {
            name: np.ravel([results[x] for x in pair]) if name not in self._names else results[name]
            for name, pair in self._ends.items()
        }


class Reference:
    """Takes each tensor from the model as it was before the user's passes, where that can be."""

    def __init__(self, model: Model, *, by_evaluator: bool = False) -> None:
        """`by_evaluator` asks ONNX's own evaluator, which is slow, in place of onnxruntime."""
        self._copy = lru_cache(6)(lambda question: _Copy(question, by_evaluator))
        self.model = model
        self._original: Model | None = None
        self._outputs = {x.name: decode_declared(x).dtype for x in model.proto.graph.output}
        self._remembered: dict[bytes, dict[str, Array]] = {}
        #: Why the model as the user's passes left it is used, if it is.
        self.after_passes: str | None = None
        #: By input and axis, the original's fixed sizes that the passes made dynamic.
        self.opened: dict[tuple[str, int], int] = {}
        #: The FP32 tensors whose least and largest elements `outputs` notes for `ranges`.
        self.measured: tuple[str, ...] = ()
        if model.original is not None:
            in_place = model.updates_cache_in_place
            self._open_original(replace(model.original, updates_cache_in_place=in_place))

    @property
    def name(self) -> str:
        """Says which runtime computes the values. It loads the model if need be."""
        model = self._original or self.model
        measured = self.measured if model is self.model else ()
        question = _Question(model, _known(model, self._outputs), measured=measured)
        name: str = self._copy(question).evaluation.name
        when = "after" if not self._original else "before" + " and after" * bool(self.after_passes)
        return name if self.model.original is None else f"{name} ({when} your passes)"

    def _open_original(self, original: Model) -> None:
        fed = {declared.name: declared for declared in self.model.graph.inputs}
        live = without_dead_nodes(original.graph)
        read = {name for node in live.nodes for name in node.reads}
        read.update(declared.name for declared in live.outputs)
        opened: dict[tuple[str, int], int] = {}
        for old in (declared for declared in live.inputs if declared.name in read):
            if (axes := _opened_axes(old, fed.get(old.name))) is None:
                self.after_passes = f"they change the input '{old.name}'"
                return
            opened |= axes
        shared = _known(original, self._outputs)
        for name in self._outputs.keys() - dict(shared):
            self.after_passes = f"they add the output '{name}'"
        try:
            if shared and self._copy(_Question(original, shared)):
                self._original, self.opened = original, opened
        except ReferenceFailure as failure:
            self.after_passes = f"before them, {failure}"
        for name, _ in self.opened:
            self.after_passes = f"the model before them takes '{name}' in one size only"

    def outputs(self, feeds: Arrays) -> dict[str, Array]:
        """Gives the model's outputs, and remembers them for the same inputs."""
        return {name: self._remembering(feeds)[name] for name in self._outputs}

    def ranges(self, feeds: Arrays) -> dict[str, Array]:
        """Gives an array for each `measured` tensor that has its least and largest elements."""
        return {n: x for n, x in self._remembering(feeds).items() if n in self.measured}

    def _remembering(self, feeds: Arrays) -> dict[str, Array]:
        digest = hashlib.sha256(repr([(n, x.shape, x.dtype) for n, x in feeds.items()]).encode())
        for array in feeds.values():
            digest.update(array.tobytes())
        if (key := digest.digest()) not in self._remembered:
            self._remembered[key] = self.run(feeds, measured=self.measured)
        return self._remembered[key]

    def run(
        self,
        feeds: Arrays,
        wanted: Types | None = None,
        held: Arrays | None = None,
        noise: Noise | None = None,
        measured: tuple[str, ...] = (),
    ) -> dict[str, Array]:
        """Computes the `wanted` tensors, by default the outputs.

        Whatever reads a `held` tensor gets the given array in its place. The result still has the
        reference's own value for it.
        """
        left, held = dict(self._outputs if wanted is None else wanted), held or {}
        fits = all(feeds[name].shape[axis] == size for (name, axis), size in self.opened.items())
        order, results = list(left), dict[str, Array]()
        for model in filter(None, [self._original if fits else None, self.model]):
            given = _known(model, {name: (x.dtype, x.ndim) for name, x in held.items()})
            watched = measured if model is self.model else ()
            if (asked := _known(model, left)) or watched:
                question = _Question(
                    model, asked, given, noise.arithmetic if noise else None, watched
                )
                results = self._copy(question).run({**feeds, **held}, noise) | results
            for name, _ in asked:
                if (dtype := left.pop(name)) is not None:  # A pass may have cast it.
                    results[name] = dtypes.convert(results[name], dtype)
        for name in left:
            raise ReferenceFailure(f"the model has no tensor '{name}'")
        return {name: results[name] for name in order} | results

    def run_node(self, result: str, cases: list[Arrays]) -> list[Array]:
        """Computes a result of one node of the main graph alone, for each set of its inputs."""
        whole = self.model.proto
        source = next(each for each in whole.graph.node if result in each.output)
        inputs = [value_info(name, array.dtype) for name, array in cases[0].items()]
        graph = helper.make_graph([source], "node", inputs, [value_info(result, None)])
        proto = helper.make_model(graph, ir_version=10, opset_imports=whole.opset_import)
        evaluation = Evaluation(proto, self.model)
        return [evaluation.run(case)[result] for case in cases]


def value_info(name: str, dtype: DType | None, rank: int | None = None) -> onnx.ValueInfoProto:
    if dtype is None:
        return helper.make_empty_tensor_value_info(name)
    shape = None if rank is None else [None] * rank
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def _known(model: Model, types: Mapping[str, Kind]) -> tuple[tuple[str, Kind], ...]:
    graph = model.proto.graph
    known = {name for node in graph.node for name in node.output}
    known.update(each.name for each in (*graph.input, *graph.initializer, *graph.output))
    return tuple(item for item in types.items() if item[0] in known)


def _opened_axes(old: Declared, new: Declared | None) -> dict[tuple[str, int], int] | None:
    """The fixed sizes of `old` that are dynamic in `new`. None if no array fits both."""
    if new is None or new.dtype is None or old.dtype is None:
        return None
    if dtypes.is_float(new.dtype) != dtypes.is_float(old.dtype):
        return None
    if old.shape is None:
        return {}
    if new.shape is None or len(new.shape) != len(old.shape):
        return None
    pairs = enumerate(zip(old.shape, new.shape, strict=True))
    changed = {axis: (a, b) for axis, (a, b) in pairs if isinstance(a, int) and a != b}
    if any(isinstance(b, int) for _, b in changed.values()):
        return None
    return {(old.name, axis): a for axis, (a, _) in changed.items()}
