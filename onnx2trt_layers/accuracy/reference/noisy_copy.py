"""A copy of the model that rounds as a correct engine might, to show how far each element moves.

Each node's operands and results go through `(x * a - x * (a - s)) / s`. The two products round,
which leaves `x` with about `log2(a / s)` bits fewer. That behaves as real rounding does: equal
values move alike, small whole numbers stay exact, and the error of a sum follows its terms.
Of the conversion it uses only each node's form and the type that it computes in, never a value.
"""

from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import onnx.inliner
from onnx import NodeProto, TensorProto, helper

from onnx2trt_layers.accuracy.reference.arithmetic import (
    CHOOSING,
    EXACT,
    INTEGER_PRODUCTS,
    Arithmetic,
    Rounding,
)
from onnx2trt_layers.accuracy.reference.classical_models import Scores, scores_of
from onnx2trt_layers.frontend.new_nodes import Nodes
from onnx2trt_layers.frontend.protos import (
    Names,
    all_graphs,
    element_types,
    label_of,
    replace_all,
    subgraphs,
)
from onnx2trt_layers.lowering.sensitivity import ONLY_FIRST_INPUT
from onnx2trt_layers.network import Array, dims, dtypes
from onnx2trt_layers.shapes.input_axes import Point

#: A kernel gets them right to the last bit, so their operands need no noise of their own.
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Sqrt")
#: Their fast kernels are accurate to a step of 1.0, not to a step of their result.
_SATURATING = """Sigmoid Tanh Erf Sin Cos Tan Log Softplus Elu Selu Celu Gelu Mish LogSoftmax Asinh
    Atanh Sinh Swish HardSigmoid HardSwish LSTM GRU RNN BlackmanWindow HammingWindow
    HannWindow""".split()  # noqa: SIM905
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
#: A depthwise kernel may round its sum after each tap, where tensor cores add 16 at once.
#: Past `_MANY_TAPS` that counts twice, as a few partial sums stray far from their result.
_EACH_TAP = _MANY_TAPS = 16
#: A kernel may scale each term before it adds them, so that even whole numbers do not cancel.
_AVERAGES = ("AveragePool", "GlobalAveragePool", "ReduceMean", "Mean", "RoiAlign", "GridSample")
#: Some kernels cut their operands down to TF32. Unlike rounding, that adds up from layer to layer.
_TRUNCATION = 3 * 2**-13
#: Masks hold larger numbers, which the products would overflow.
_LARGEST = 1e28


@dataclass(frozen=True)
class Noise:
    """The settings of one noisy run."""

    arithmetic: Arithmetic
    point: Point
    on_gpu: bool
    seed: int
    #: How many times as large as usual the noise is.
    gain: float = 1


class NoisyCopy:
    """Edits a copy of the model, whose noise then comes from further inputs."""

    def __init__(self, proto: onnx.ModelProto, arithmetic: Arithmetic) -> None:
        self.proto = proto = (
            onnx.inliner.inline_local_functions(proto) if proto.functions else proto
        )
        self._arithmetic, self._names = arithmetic, Names(proto)
        values, code_of = arithmetic.lowered.net.values, helper.np_dtype_to_tensor_dtype
        self._types: dict[str, int] = {name: code_of(value.dtype) for name, value in values.items()}
        if any(
            x not in values for graph in all_graphs(proto) for n in graph.node for x in n.output
        ):
            known = (helper.make_tensor_value_info(*each, None) for each in self._types.items())
            proto.graph.value_info.extend(known)
            self._types |= {name: code for name, code in element_types(proto).items() if code}
        #: Attention's, whose rounding averages out over the keys.
        self._huge_weights: set[str] = set()
        #: The tensors that hold results of arithmetic.
        self._inexact: set[str] = set()
        #: The floats that hold whole numbers, which the noise leaves as they are.
        self._whole: set[str] = set()
        #: The new inputs, by their purpose and the rounding that they serve.
        self._knobs: dict[tuple[str, Rounding], str] = {}
        opset = next((x.version for x in proto.opset_import if x.domain in ("", "ai.onnx")), 1)
        # The bodies of other operators cannot read the new inputs.
        bodies = subgraphs(x for x in proto.graph.node if x.op_type in ("If", "Loop", "Scan"))
        for graph in reversed([proto.graph, *bodies]):
            self._nodes = Nodes(self._names, opset=opset)
            self._limits = [self._nodes.number(n) for n in (-_LARGEST, _LARGEST, -1, 1, 2.0**60)]
            for node in map(deepcopy, graph.node):
                self._add(node)
            replace_all(graph.node, self._nodes.made)
        scalar = helper.make_tensor_value_info
        proto.graph.input.extend(scalar(x, TensorProto.FLOAT, []) for x in self._knobs.values())

    def feeds(self, noise: Noise) -> dict[str, Array]:
        """Gives the further inputs for one run."""
        random, feeds = np.random.default_rng(noise.seed), {}
        shift = float(1 + 2 * (noise.seed % 4))  # It moves the grid that values are rounded to.
        drift = _TRUNCATION * (-1) ** (noise.seed // 2)  # Both ways, to cross ties on either side.
        for rounding in dict.fromkeys(rounding for _, rounding in self._knobs):
            steps = rounding.steps(noise.point, noise.on_gpu) * noise.gain * random.uniform(1, 2)
            quick, a = (_in_eighths(min(steps, 2**20) * s) for s in (1, shift))
            offset = noise.gain * random.uniform(0.7, 1.4) * (-1) ** noise.seed
            is_fp16 = rounding.half == dtypes.FLOAT16
            numbers = {"a": a, "b": a - shift, "s": shift, "quick a": quick, "quick b": quick - 1}
            # Even without fast kernels, Mish multiplies a subnormal FP16 number by up to 17.
            numbers["floor"] = offset * (
                (2**-12 if noise.on_gpu else 2**-20) if is_fp16 else 2**-22
            )
            numbers["lift"] = abs(numbers["floor"]) * 2**23  # Its float32 step is about the floor.
            numbers["drift"] = 1 - drift * noise.gain * noise.on_gpu
            numbers |= {"subnormal": offset * 2**-24, "spread": steps * 2**-24}
            numbers |= {"side": (-1) ** noise.seed, "angle": 1 + 0.618 * noise.seed}
            for purpose, number in numbers.items():
                if name := self._knobs.get((purpose, rounding)):
                    feeds[name] = np.array(number, np.float32)
        return feeds

    def _add(self, node: NodeProto) -> None:
        arithmetic, op, outputs = self._arithmetic, node.op_type, list(node.output)
        is_kept = not outputs or arithmetic.is_outweighed(op, outputs[0])
        self._huge_weights.update(outputs if is_kept and op == "Softmax" else ())
        if is_kept or not arithmetic.exact_tensors.isdisjoint(outputs):
            self._nodes.made.append(node)
            return
        self._label, first = label_of(node), next(iter(node.input), "")
        rounding = arithmetic.of(self._label, op, list(node.input), outputs[0])
        is_nearest = op in ("Resize", "Upsample") and not any(
            each.name == "mode" and each.s != b"nearest" for each in node.attribute
        )
        is_exact = op in EXACT or is_nearest or "Sequence" in op or op.startswith("Quantize")
        plain = Rounding(rounding.half, rounding.is_product and not is_exact)
        summed = rounding
        if rounding.half == dtypes.FLOAT16 and self._is_depthwise(node):
            each = _EACH_TAP * (1 + (dims.bounds(rounding.terms)[0] > _MANY_TAPS))
            summed = rounding._replace(terms=rounding.terms * each)
        # Moving data rounds it only where it comes into 16 bits.
        narrows = rounding.half is not None and any(
            self._types.get(x) in _FLOATS and arithmetic.half_of(x) is None for x in node.input
        )
        moves_inexact = not self._inexact.isdisjoint(node.input)
        is_contracted = self._types.get(first) in _FLOATS[:3] and self._may_be_contracted(node)
        floats = {x for x in node.input if self._types.get(x) in _FLOATS}
        if op in CHOOSING - {"TopK"} or (is_exact and first and floats <= self._whole):
            self._whole.update(outputs)
        # One operand carries the error of the sum.
        carrier = int(rounding.is_product and first in self._whole and len(node.input) > 1)
        has_settings = op in ONLY_FIRST_INPUT and "Normalization" not in op
        for index in range(len(node.input[: 1 if has_settings else None])):
            name = node.input[index]
            is_rounded = narrows and arithmetic.half_of(name) is None
            if op not in CHOOSING and not op.startswith("TreeEnsemble"):
                is_amplified = rounding.terms != 1 or op not in _ARITHMETIC
                is_rounded = not is_exact and (is_rounded or is_amplified)
            is_averaged = op == "MatMul" and name in self._huge_weights
            if is_rounded and self._types.get(name) in _FLOATS and not is_averaged:
                node.input[index] = self._rounded(name, name, summed if index == carrier else plain)
        if is_contracted:
            node.input[0] = self._scatter_by_place(node.input[0], first, plain)
        if not is_exact or moves_inexact:
            self._inexact.update(outputs)
        is_normalized = "Normalization" in op and self._types.get(first) == TensorProto.FLOAT
        if is_normalized and not arithmetic.is_quick(first, self._label):
            node.input[0] = self._scattered(node.input[0], Rounding(None, terms=rounding.terms))
        is_rounded = not is_exact or (narrows and op not in CHOOSING and not _has_graphs(node))
        results = [x for x in outputs if is_rounded and self._types.get(x) in _FLOATS]
        if op in INTEGER_PRODUCTS and rounding.half:
            self._add_rounded_sums(node, rounding)
            return
        if (scores := scores_of(node)) and (scores.labels or results == outputs):
            self._add_scores(node, scores)
            return
        raw = {name: self._names.fresh(name) for name in results}
        node.output[:] = [raw.get(name, name) for name in outputs]
        self._nodes.made.append(node)
        for name in results:
            moved = self._rounded(raw[name], name, plain if is_exact else rounding, op)
            code = self._types[name]
            if op in ("Resize", "Upsample") and not is_exact and code != TensorProto.DOUBLE:
                positions = Rounding(None, terms=rounding.terms)  # FP32, in a 16-bit model too.
                steps = plain if code == TensorProto.FLOAT else positions
                self._scatter_by_place(moved, name, steps, self._largest_blended(node, first))
            elif arithmetic.rounds_by_place(name, self._label):
                self._scatter_by_place(moved, name, plain, self._largest_nearby(moved, name))
            self._nodes.made[-1].output[0] = name

    def _scatter_by_place(self, x: str, like: str, rounding: Rounding, size: str = "") -> str:
        moved = self._scattered(self._nodes.as_float(x), rounding, size)
        return self._nodes.op("Cast", moved, to=self._types[like])

    def _largest_blended(self, resize: NodeProto, source: str) -> str:
        """A rounded position takes in a trace of the next sample, even where that has no weight."""
        twin = deepcopy(resize)
        twin.name, twin.output[0] = "", self._names.fresh("sizes")
        twin.input[0] = self._largest_nearby(resize.input[0], source)
        self._nodes.made.append(twin)
        return str(twin.output[0])

    def _is_depthwise(self, node: NodeProto) -> bool:
        has_groups = any(each.name == "group" and each.i > 1 for each in node.attribute)
        return node.op_type == "Conv" and has_groups and self._arithmetic.is_thin(node.input[1])

    def _may_be_contracted(self, node: NodeProto) -> bool:
        """A fused multiply-add rounds one term and not the other, so equal ones do not cancel."""
        if node.op_type in _AVERAGES or self._is_depthwise(node):
            return not self._arithmetic.is_deep
        is_sum = node.op_type in ("Add", "Sub") and len(self._inexact.intersection(node.input)) == 2
        return is_sum and not self._arithmetic.is_quick(node.output[0], self._label)

    def _add_rounded_sums(self, node: NodeProto, rounding: Rounding) -> None:
        """Their operands are exact, and on its way even a small sum is of the usual size."""
        op, name = self._nodes.op, node.output[0]
        node.output[0] = self._names.fresh(name)
        self._nodes.made.append(node)
        sums = self._nodes.as_float(node.output[0])
        usual = op("Mul", op("ReduceMean", op("Abs", sums), keepdims=0), op("Sign", sums))
        moved = self._rounded(op("Add", sums, usual), name, rounding, code=TensorProto.FLOAT)
        op("Cast", op("Sub", moved, usual), output=name, to=TensorProto.INT32)

    def _add_scores(self, node: NodeProto, scores: Scores) -> None:
        """Of the classes within rounding of the best, runs take the first and the last in turn."""
        nodes, op, names = self._nodes, self._nodes.op, list(node.output)
        node.output[:] = map(self._names.fresh, names)
        nodes.made.append(node)
        x, rounding = nodes.as_float(node.output[-1]), Rounding(None, terms=scores.terms)
        size = op("Add", op("Abs", x), nodes.number(scores.size))
        code = self._types.get(names[-1], TensorProto.FLOAT)
        op("Cast", self._scattered(x, rounding, size), output=names[-1], to=code)
        if scores.labels:
            reach = op("Add", x, op("Mul", size, self._knob(rounding, "spread")))
            if nodes.opset >= 18:
                is_near = op("Less", op("ReduceMax", x, nodes.constant([1])), reach)
            else:
                is_near = op("Less", op("ReduceMax", x, axes=[1]), reach)
            places = nodes.number(np.linspace(0, 0.5, len(scores.labels)))
            leaning = op("Mul", places, self._knob(rounding, "side"))
            best = op("ArgMax", op("Add", nodes.as_float(is_near), leaning), axis=1, keepdims=0)
            op("Gather", nodes.constant(scores.labels), best, output=names[0])

    def _rounded(
        self, x: str, like: str, rounding: Rounding, result_of: str = "", code: int = 0
    ) -> str:
        """Adds the nodes that round `x`, which has the type and size of `like`."""
        op, code = self._nodes.op, code or self._types[like]

        knob = partial(self._knob, rounding._replace(is_stored=code in _FLOATS[1:3]))
        x = x if code == TensorProto.FLOAT else self._nodes.as_float(x)
        is_quick = self._arithmetic.is_quick(like, self._label)
        if is_quick and rounding.is_product:  # Among many terms, no grid is a lucky one.
            x = op("Sub", op("Mul", x, knob("quick a")), op("Mul", x, knob("quick b")))
        else:
            bounded = self._clipped(x, _LARGEST)
            coarse = op("Sub", op("Mul", bounded, knob("a")), op("Mul", bounded, knob("b")))
            coarse = op("Div", coarse, knob("s"))
            x = coarse if is_quick else op("Add", x, op("Sub", coarse, bounded))
        if result_of and rounding.half == dtypes.FLOAT16 and not is_quick:
            # Steps have a least size.
            sign = self._clipped(op("Mul", x, self._limits[4]), 1)
            x = op("Add", x, op("Mul", sign, knob("subnormal")))
        if result_of and rounding.is_product and rounding.half is None:
            x = op("Mul", x, knob("drift"))
        if result_of in ("DFT", "STFT"):  # Even the terms of a zero are of the usual size.
            usual = op("ReduceMean", op("Abs", x), keepdims=0)
            x = op("Add", x, op("Mul", usual, knob("spread")))
        if result_of in _SATURATING:
            x = op("Add", x, knob("floor"))
            if not is_quick:  # Unlike an offset, this does not cancel in a difference.
                x = op("Sub", op("Add", x, knob("lift")), knob("lift"))
        return x if code == TensorProto.FLOAT else op("Cast", x, to=code)

    def _scattered(self, x: str, rounding: Rounding, size: str = "") -> str:
        """Moves equal values apart, as a mean or a blend of them is not quite that value."""
        op, constant = self._nodes.op, self._nodes.constant
        if self._nodes.opset < 22:
            random = op("RandomUniformLike", x, low=-1.0, high=1.0, seed=0.0)
        else:  # onnxruntime has no random operators there.
            places = self._nodes.as_float(op("Range", constant(0), op("Size", x), constant(1)))
            angles = op("Mul", op("Add", places, self._limits[3]), self._knob(rounding, "angle"))
            random = op("Reshape", op("Sin", angles), op("Shape", x), allowzero=1)
        return op("Add", x, op("Mul", size or x, op("Mul", random, self._knob(rounding, "spread"))))

    def _largest_nearby(self, x: str, like: str) -> str:
        value, op = self._arithmetic.lowered.net.values.get(like), self._nodes.op
        x = self._nodes.as_float(x)
        if value is None or value.rank not in (3, 4, 5) or dims.bounds(value.size)[0] < 1:
            return x
        sizes, sides = op("Abs", self._clipped(x, _LARGEST)), value.rank - 2
        return op("MaxPool", sizes, kernel_shape=[3] * sides, pads=[1] * 2 * sides)

    def _knob(self, rounding: Rounding, purpose: str) -> str:
        if (purpose, rounding) not in self._knobs:
            self._knobs[purpose, rounding] = self._names.fresh(purpose)
        return self._knobs[purpose, rounding]

    def _clipped(self, x: str, limit: float) -> str:
        if self._nodes.opset < 11:
            return self._nodes.op("Clip", x, min=-float(limit), max=float(limit))
        return self._nodes.op("Clip", x, *(self._limits[2:4] if limit == 1 else self._limits[:2]))


def _in_eighths(number: float) -> float:
    """Rounds it so that float32 holds it, and also what is left of it less a whole number."""
    return float(np.float32(round(number * 8) / 8))


def _has_graphs(node: NodeProto) -> bool:
    return any(attribute.HasField("g") for attribute in node.attribute)
