"""Checks quantized networks, in which rounding errors do not stay small.

A value that lies halfway between two levels may round either way in two correct runs. The next
layer turns that one step into many, and after a few layers the outputs differ by more than a wrong
zero point would move them. So in the replay each quantized tensor is compared with the
reference's, and then replaced by it: every layer is judged alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import onnx

from onnx2trt_layers.accuracy.compare import PEAK_MARGIN, are_rare_flips, base_tolerance, distance
from onnx2trt_layers.accuracy.evaluation import ReferenceFailure
from onnx2trt_layers.accuracy.reference import Reference
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.network import Array, Value, dtypes
from onnx2trt_layers.quantization.levels import Levels, known_levels, known_scaled, roundings_of
from onnx2trt_layers.replay import Noise
from onnx2trt_layers.replay.evaluator import Hook

#: How near to halfway a value may round either way, as a part of the tensor's largest level.
_TIE_WIDTH = 2e-6
#: Noise may move no more than this part of a tensor's elements by more than so many steps.
_SELDOM, _SLIGHT = 0.02, 0.2
#: Unless it is by more steps than any rounding would, as where a phase wraps around.
_LEAP = 16
_QUANTIZING = ("QuantizeLinear", "DynamicQuantizeLinear")

Arrays = Mapping[str, Array]


@dataclass(frozen=True)
class _Rounded:
    """A tensor of the model whose levels the network rounds to."""

    name: str
    #: The zero point, or the name of the model's tensor that holds it.
    zero: Array | str
    #: The name of the model's floats that are rounded, if it has them, and any one fixed scale.
    source: tuple[str, float | None] | None


class Quantization:
    """Where a network rounds to levels, and which tensors of the model those are."""

    def __init__(self, lowered: Lowered) -> None:
        self._lowered, self._values = lowered, lowered.net.values
        self._roundings = roundings_of(lowered.net).levels

    def step(self, output: str) -> Array | None:
        """The distance between neighbouring values of an output, if it is quantized."""
        value = self._values.get(output)
        if value is None:
            return None
        if known_levels(value) is not None:
            return np.ones(())
        scaled = known_scaled(value)
        if scaled is None or scaled.scale.array is None or dtypes.is_float(scaled.levels.dtype):
            return None
        return np.abs(scaled.scale.array) if scaled.scale.array.all() else None

    @cached_property
    def flipped_ties(self) -> dict[str, Hook]:
        """Hooks that round every near tie the other way, as any other run might."""
        return dict.fromkeys(self._roundings, _flip_ties)

    def layer_by_layer(self, feeds: Arrays) -> "LayerByLayer | None":
        """None if nothing is quantized, or if the reference cannot show those tensors."""
        if not self._rounded:
            return None
        try:
            tensors = self._reference.run(feeds)
        except ReferenceFailure:
            return None
        return LayerByLayer(self._lowered, feeds, self._rounded, tensors, self.flipped_ties)

    @cached_property
    def _rounded(self) -> dict[str, _Rounded]:
        """By the name of the network's tensor."""
        named: dict[Value, tuple[str, Levels]] = {}
        for name, value in self._values.items():
            # onnxruntime cannot hand over the types that NumPy lacks.
            if isinstance(value.origin, Levels) and value.dtype.kind in "iu":
                named.setdefault(value.origin.value, (name, value.origin))
        rounded, sources = {}, dict(self._sources())
        for tensor, value in self._roundings.items():
            if value in named:
                name, levels = named[value]
                if levels.zero.array is not None:
                    rounded[tensor] = _Rounded(name, levels.zero.array, sources.get(name))
                elif levels.zero in named:
                    rounded[tensor] = _Rounded(name, named[levels.zero][0], None)
        return rounded

    def _sources(self) -> Iterator[tuple[str, tuple[str, float | None]]]:
        for node in self._lowered.model.graph.nodes:
            if node.op in _QUANTIZING and {*node.inputs[:2]} <= self._values.keys():
                x, *scales = (self._values[name] for name in node.inputs[:2])
                fixed = (s.array.item() for s in scales if s.array is not None and s.size == 1)
                if x.dtype in (dtypes.FLOAT32, dtypes.FLOAT16):
                    scale = next(fixed, None) if x.dtype == dtypes.FLOAT32 else None
                    yield node.outputs[0], (node.inputs[0], scale)

    @cached_property
    def _reference(self) -> Reference:
        model, proto = self._lowered.model, onnx.ModelProto()
        proto.CopyFrom(model.proto)
        del proto.graph.output[:]
        names = [each.name for each in self._rounded.values()]
        names += (each.source[0] for each in self._rounded.values() if each.source)
        for name in dict.fromkeys(names):
            code = onnx.helper.np_dtype_to_tensor_dtype(self._values[name].dtype)
            proto.graph.output.append(onnx.helper.make_tensor_value_info(name, code, None))
        return Reference(replace(model, proto=proto))


class LayerByLayer:
    """Replays in which each quantized tensor is the reference's."""

    def __init__(
        self,
        lowered: Lowered,
        feeds: Arrays,
        rounded: Mapping[str, _Rounded],
        tensors: Arrays,
        other_hooks: Mapping[str, Hook],
    ) -> None:
        self._lowered, self._feeds, self._rounded = lowered, feeds, rounded
        self._tensors, self._other_hooks = tensors, other_hooks
        #: For each tensor that seems wrong: its values before rounding, and what is wrong.
        self._suspects: dict[str, tuple[Array, str]] = {}
        self.outputs = lowered.replay(feeds, hooks={t: partial(self._judge, t) for t in rounded})

    def noisy(self, noise: Noise) -> dict[str, Array]:
        """A run with rounding noise. It clears the suspects that such noise explains."""
        hooks = {tensor: partial(self._excuse, tensor) for tensor in self._rounded}
        return self._lowered.replay(self._feeds, noise, {**self._other_hooks, **hooks})

    @property
    def fault(self) -> str | None:
        """What is wrong with the first tensor that is still suspect."""
        return next((fault for _, fault in self._suspects.values()), None)

    @property
    def faults(self) -> dict[str, str]:
        """What is wrong with each of them, by the model's names."""
        return {self._rounded[tensor].name: fault for tensor, (_, fault) in self._suspects.items()}

    def _levels(self, tensor: str) -> Array:
        each = self._rounded[tensor]
        zero = self._tensors[each.zero] if isinstance(each.zero, str) else each.zero
        return np.asarray(self._tensors[each.name].astype(np.float32) - zero)

    def _judge(self, tensor: str, inputs: Sequence[Array], result: Array) -> Array:
        right, name = self._levels(tensor), self._rounded[tensor].name
        if right.shape != result.shape:
            self._suspects[tensor] = result, f"'{name}' has the shape {list(result.shape)}"
            return result
        steps = distance(result, right)
        if not are_rare_flips(steps):
            unrounded = _unrounded(inputs)
            margin = base_tolerance(dtypes.FLOAT32) * np.abs(right).max()
            if self._from_a_tie(tensor, unrounded).max() > margin:
                fault = f"{np.mean(steps > 0):.2%} of the quantized tensor '{name}' is off"
                self._suspects[tensor] = unrounded, f"{fault}, by up to {steps.max():.0f} steps"
        return right

    def _excuse(self, tensor: str, inputs: Sequence[Array], result: Array) -> Array:
        right = self._levels(tensor)
        if right.shape != result.shape:
            return result
        if tensor in self._suspects:
            unrounded, _ = self._suspects[tensor]
            gaps = self._from_a_tie(tensor, unrounded)
            # A faulty rounding before this one turns noise into steps, which must not excuse it.
            is_noise = np.mean(gaps > _SLIGHT) <= _SELDOM or gaps.max() > _LEAP
            moved = distance(_unrounded(inputs), unrounded).max()
            if is_noise and gaps.max() <= PEAK_MARGIN * moved:
                del self._suspects[tensor]
        return right

    def _from_a_tie(self, tensor: str, unrounded: Array) -> Array:
        """In steps, how far noise must move each element to explain its level."""
        right, source = self._levels(tensor), self._rounded[tensor].source
        gaps = distance(unrounded, right) - 0.5
        if source is None:
            return gaps
        floats, scale = self._tensors[source[0]], source[1]
        if scale is not None:  # The reference's own value must be near the tie too.
            theirs = 0.5 - np.abs(floats / np.float32(scale) - right)
            gaps = np.where(np.rint(unrounded) != right, np.maximum(gaps, theirs), gaps)
        return np.where(np.isnan(floats), 0, gaps)  # ONNX gives NaN no level.


def _unrounded(inputs: Sequence[Array]) -> Array:
    """What a rounding layer, or a quantize layer with its scale, is about to round."""
    return inputs[0] if len(inputs) == 1 else np.clip(inputs[0] / inputs[1], -128, 127)


def _flip_ties(inputs: Sequence[Array], result: Array) -> Array:
    rest = _unrounded(inputs) - result
    near = np.abs(rest) >= 0.5 - _TIE_WIDTH * np.abs(result, dtype=np.float32).max(initial=0)
    return np.where(near, result + np.sign(rest), result)
