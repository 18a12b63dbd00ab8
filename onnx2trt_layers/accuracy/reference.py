"""The right values of a model's outputs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import onnx

from onnx2trt_layers.accuracy.evaluation import Evaluation, ReferenceFailure
from onnx2trt_layers.frontend.decoding import decode_declared
from onnx2trt_layers.frontend.graph import Declared, Model
from onnx2trt_layers.frontend.protos import copy_of
from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.passes.remove_dead_nodes import without_dead_nodes


class Reference:
    """Takes each output from the model as it was before the user's passes, where that can be."""

    def __init__(self, model: Model, *, by_evaluator: bool = False) -> None:
        """`by_evaluator` asks ONNX's own evaluator, which is slow, in place of onnxruntime."""
        self._evaluation = partial(Evaluation, by_evaluator=by_evaluator)
        self._model, self._outputs = model, list(model.proto.graph.output)
        self._original: Evaluation | None = None
        self._edited: dict[tuple[str, ...], Evaluation] = {}
        #: Why the model as the user's passes left it is used, if it is.
        self.after_passes: str | None = None
        #: By input and axis, the original's fixed sizes that the passes made dynamic.
        self.opened: dict[tuple[str, int], int] = {}
        if model.original is not None:
            in_place = model.updates_cache_in_place
            self._original = self._open_original(
                replace(model.original, updates_cache_in_place=in_place)
            )
        self.name = (self._original or self._of_edited(self._outputs)).name
        if model.original is not None:
            when = "before and after" if self.after_passes else "before"
            self.name += f" ({when if self._original else 'after'} your passes)"

    def _open_original(self, original: Model) -> Evaluation | None:
        fed = {declared.name: declared for declared in self._model.graph.inputs}
        live = without_dead_nodes(original.graph)
        read = {name for node in live.nodes for name in node.reads}
        read.update(declared.name for declared in live.outputs)
        unused = {declared.name for declared in live.inputs} - read
        opened: dict[tuple[str, int], int] = {}
        for old in (declared for declared in live.inputs if declared.name in read):
            if (axes := _opened_axes(old, fed.get(old.name))) is None:
                self.after_passes = f"they change the input '{old.name}'"
                return None
            opened |= axes
        graph = original.proto.graph
        known = {name for node in graph.node for name in node.output}
        known.update(each.name for each in (*graph.input, *graph.initializer))
        for info in self._outputs:
            if info.name not in known:
                self.after_passes = f"they add the output '{info.name}'"
        if not (shared := [info for info in self._outputs if info.name in known]):
            return None
        try:
            session = self._evaluation(_giving(original, shared, without=unused - fed.keys()))
        except ReferenceFailure as failure:
            self.after_passes = f"before them, {failure}"
            return None
        self.opened = opened
        for name, _ in opened:
            self.after_passes = f"the model before them takes '{name}' in one size only"
        return session

    def _of_edited(self, outputs: Sequence[onnx.ValueInfoProto]) -> Evaluation:
        key = tuple(info.name for info in outputs)
        if key not in self._edited:
            is_whole = len(outputs) == len(self._outputs)
            self._edited[key] = self._evaluation(
                self._model if is_whole else _giving(self._model, outputs)
            )
        return self._edited[key]

    def unload(self) -> None:
        """Frees onnxruntime's copy of the weights. The next run loads the model again."""
        self._edited.clear()

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        results = {}
        fits = all(feeds[name].shape[axis] == size for (name, axis), size in self.opened.items())
        if self._original is not None and fits:
            results = self._original.run(feeds)
            for declared in map(decode_declared, self._outputs):  # A pass may have cast it.
                if declared.name in results and declared.dtype is not None:
                    results[declared.name] = dtypes.convert(results[declared.name], declared.dtype)
        if left := [info for info in self._outputs if info.name not in results]:
            results |= self._of_edited(left).run(feeds)
        return {info.name: results[info.name] for info in self._outputs}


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


def _giving(
    model: Model, outputs: Sequence[onnx.ValueInfoProto], without: Collection[str] = ()
) -> Model:
    proto, own = copy_of(model.proto), {info.name: info for info in model.proto.graph.output}
    del proto.graph.output[:], proto.graph.input[:]
    proto.graph.input.extend(info for info in model.proto.graph.input if info.name not in without)
    proto.graph.output.extend(own.get(info.name, info) for info in outputs)
    return replace(model, proto=proto)
