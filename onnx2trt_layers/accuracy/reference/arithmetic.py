"""Tells how each node of a conversion rounds, for the copy of the model that imitates it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import ml_dtypes

from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.layers.nn.upsampled_convolution import UPSAMPLING
from onnx2trt_layers.lowering.precision import computed
from onnx2trt_layers.lowering.sensitivity import COMPARISONS
from onnx2trt_layers.network import DType, Size, dims, dtypes
from onnx2trt_layers.network.choices import LAYER
from onnx2trt_layers.network.definition import LONGEST_LABEL
from onnx2trt_layers.passes.internal_nodes import SUPPRESSIONS, data_tensors
from onnx2trt_layers.shapes.input_axes import Point

#: They choose by their operands, or round them.
CHOOSING = {*COMPARISONS, "ArgMax", "ArgMin", "TopK", "Floor", "Ceil", "Round", "Sign", "Hardmax"}
#: With those, the operators whose results no arithmetic moves.
EXACT = CHOOSING.union(
    SUPPRESSIONS,
    """Abs Cast CastLike Clip Compress Concat Constant ConstantOfShape DepthToSpace Dropout Expand
    Flatten Gather GatherElements GatherND GlobalMaxPool Identity If IsInf IsNaN Loop Max MaxPool
    Min Neg NonZero Pad ReduceMax ReduceMin Relu Reshape Scan Shape Size Slice SpaceToDepth Split
    Squeeze Tile Transpose Trilu Unique Unsqueeze Where""".split(),  # noqa: SIM905
)
_PRODUCTS = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}
#: With `--fp16` their sums are rounded, although they are whole numbers.
INTEGER_PRODUCTS = ("ConvInteger", "MatMulInteger")
_PRODUCT_LAYERS = {"CONVOLUTION", "DECONVOLUTION", "MATRIX_MULTIPLY", "ATTENTION_INPUT"}
_ALONG_AN_AXIS = ("Normalization", "Softmax", "Cum", "DFT", "STFT", "Det", "Inverse")
#: The steps by which two FP32 kernels may differ, as those for `exp` do.
_FP32_STEPS = 12
#: Tensors of this size, or in a graph of so many nodes, get their noise in fewer steps, unless
#: they are so tiny that FP16 has fewer bits for them.
_LARGE, _MANY_NODES, _TINY = 2**18, 100, 2**-7
#: In such a graph, what scales and masks attention scores of this size gets none. It would take
#: half of a run's time, and the products on both sides round more.
_ON_SCORES, _HUGE = ("Add", "Mul", "Div", "Softmax"), 2**24


class Rounding(NamedTuple):
    """How a node rounds."""

    #: The 16-bit type that it computes in, if any.
    half: DType | None
    #: Whether tensor cores multiply its operands: as TF32, or with sums in FP16.
    is_product: bool = False
    #: How many terms each of its results is the sum of.
    terms: Size = 1
    #: Whether the model itself has 16 bits there, so that the reference rounds as well.
    is_stored: bool = False

    def steps(self, point: Point, on_gpu: bool) -> float:
        """Gives the size of its errors, in roundings of float32."""
        terms = dims.Evaluator(point)(self.terms) or 1
        wide = math.hypot(_FP32_STEPS, 1.5 * math.sqrt(terms))
        if self.half is None:
            return math.hypot(wide, 2**13 * (on_gpu and self.is_product))
        is_summed = on_gpu and self.is_product and self.half == dtypes.FLOAT16
        narrow = 2 ** (23 + self.is_stored) * float(ml_dtypes.finfo(self.half).eps)
        return math.hypot(wide, narrow * math.sqrt(1 + is_summed * terms / 64))


class Arithmetic:
    """Tells how the nodes of one conversion round."""

    def __init__(self, lowered: Lowered) -> None:
        self.lowered, self._values = lowered, lowered.net.values
        self._halves: defaultdict[str, set[DType]] = defaultdict(set)
        self._products: set[str] = set()
        self._on_levels: set[str] = set()
        self._types: dict[str, DType] = {}
        for net in (each.net for each in reversed(lowered.networks)):
            self._types |= {name: computed(value).dtype for name, value in net.values.items()}
            self._on_levels |= {label[-LONGEST_LABEL:] for label in net.facts.level_products}
            for layer in net.added_layers():
                kind = net.trt.ILayer.type.fget(layer).name
                tensor = layer.get_input(0) if kind in ("ELEMENTWISE", "TOPK") else None
                dtype = dtypes.from_tensorrt(
                    (layer.get_output(0) if tensor is None else tensor).dtype
                )
                self._halves[layer.metadata] |= {dtype}.intersection(dtypes.HALVES)
                self._products |= {layer.metadata} if kind in _PRODUCT_LAYERS else set()
        upsampled = (pick for pick in lowered.picks if pick.choice == UPSAMPLING)
        self._merged = {pick.node for pick in upsampled if pick.form != LAYER}
        self.is_deep = len(lowered.model.graph.nodes) > _MANY_NODES
        self.exact_tensors = _behind_sizes(lowered)
        #: The int32 tensors that are summed in FP16, or are computed from such sums.
        self.rounded_sums: set[str] = set()
        for node in lowered.model.graph.nodes:
            is_sum = node.op in INTEGER_PRODUCTS and self._halves.get(node.label[-LONGEST_LABEL:])
            if is_sum or not self.rounded_sums.isdisjoint(node.inputs):
                self.rounded_sums |= {x for x in node.outputs if self._types.get(x) == dtypes.INT32}

    def half_of(self, name: str) -> DType | None:
        """Gives the 16-bit type that a tensor was computed in, if any."""
        dtype = self._types.get(name)
        return dtype if dtype is not None and dtype in dtypes.HALVES else None

    def is_quick(self, name: str, label: str) -> bool:
        """Whether a tensor's noise may leave out what only matters to few or tiny elements."""
        if max(map(abs, self.lowered.net.attempt.ranges.get(label, (1,)))) < _TINY:
            return False
        return self.is_deep or self._size(name) >= _LARGE

    def is_outweighed(self, op: str, output: str) -> bool:
        """Whether a node's own rounding is lost in that of the products around it."""
        if not (self.is_deep and self._products and op in _ON_SCORES):
            return False
        outputs = (declared.name for declared in self.lowered.model.graph.outputs)
        return self._size(output) >= _HUGE and output not in outputs

    def rounds_by_place(self, name: str, label: str) -> bool:
        """Whether equal windows give unequal results, as each place has its own sums of weights."""
        return label in self._merged and not self.is_quick(name, label)

    def is_thin(self, weights: str) -> bool:
        """Whether each group of a convolution has one channel."""
        return weights in self._values and self._values[weights].shape[1] == 1

    def _size(self, name: str) -> int:
        size = self._values[name].size if name in self._values else 0
        return dims.Evaluator(self.lowered.ends[1])(size) or 0

    def of(self, label: str, op: str, inputs: list[str], output: str) -> Rounding:
        label, narrow = label[-LONGEST_LABEL:], self.lowered.narrow_type
        half = narrow and (self.half_of(output) or next(iter(self._halves.get(label, ())), None))
        if label not in self._halves and output not in self._values:
            half = narrow
        operands = [self._values[name] for name in inputs if name in self._values]
        is_exact = half is None and label in self._on_levels
        is_product = (op in _PRODUCTS or label in self._products) and not is_exact
        if op in EXACT or not operands or not operands[0].rank:
            return Rounding(half, is_product and op not in EXACT)
        x, terms = operands[0], list[Size]([1])
        if op.endswith(("Conv", "ConvInteger")) and len(operands) > 1:
            terms += [dims.product(operands[3 if op == "QLinearConv" else 1].shape[1:])]
        elif op == "ConvTranspose" and len(operands) > 1:
            terms += [operands[1].size // operands[1].shape[1]]
        elif op.endswith(("MatMul", "MatMulInteger", "MatMulNBits", "Gemm", "LayerNormalization")):
            terms += [x.shape[-1]]
        elif op in ("Resize", "Upsample"):  # Its positions are rounded.
            terms += (9 * size * size for size in x.shape[2:])
        elif output in self._values and (op.startswith(("Reduce", "Global")) or "Loss" in op):
            terms += [x.size // dims.maximum(self._values[output].size, 1)]
        elif is_product or any(word in op for word in _ALONG_AN_AXIS):
            terms += [*x.shape, dims.product(x.shape[2:] if "Normalization" in op else ())]
        longest = terms[0]
        for size in terms:
            longest = dims.maximum(longest, size)
        return Rounding(half, is_product, longest)


def _behind_sizes(lowered: Lowered) -> set[str]:
    """The floats that depend on no data and become sizes or indices, which must stay exact."""
    graph, values = lowered.model.graph, lowered.net.values
    data = data_tensors(graph, (declared.name for declared in graph.inputs))

    def leads_to_size(outputs: tuple[str, ...], op: str) -> Iterator[bool]:
        yield op in CHOOSING or op == "Range"
        yield from (x in values and not dtypes.is_float(values[x].dtype) for x in outputs)

    found: set[str] = set()
    for node in reversed(graph.nodes):
        if not found.isdisjoint(node.outputs) or any(leads_to_size(node.outputs, node.op)):
            found.update({*node.reads, *node.outputs} - data)
        elif node.op in ("Resize", "Upsample"):
            found.update(set(node.inputs[1:]) - data)
    return found - {""}
