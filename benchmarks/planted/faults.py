"""The planted faults: a model, an operator, which of its nodes, and the mistake."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx

from benchmarks.faults import make_case
from benchmarks.planted import mistakes as m
from models.catalog import fetch
from onnx2trt_layers import layers
from onnx2trt_layers.frontend.protos import label_of
from onnx2trt_layers.target.faults.entry import Reproducer


@dataclass(frozen=True)
class Planted:
    name: str
    #: The name of a real model, or a tiny one.
    model: str | Reproducer
    op: str
    mistake: m.Mistake
    #: Which of the operator's nodes; None for all of them.
    nth: int | None = 0
    #: For `convert`.
    options: Mapping[str, Any] = field(default_factory=dict)
    #: The precisions in which the converter is wrong.
    precisions: tuple[str | None, ...] = (None, "fp16")

    def source(self) -> Any:
        return fetch(self.model) if isinstance(self.model, str) else make_case(self.model)[0]

    def converter(self) -> m.Convert:
        source = self.source()
        model = source if isinstance(source, onnx.ModelProto) else onnx.load(source)
        labels = [label_of(node) for node in model.graph.node if node.op_type == self.op]
        return m.planted(
            self.op, self.mistake, (labels if self.nth is None else [labels[self.nth]]).__contains__
        )


def _tiny(inputs: str, nodes: str, constants: str = "", **weights: tuple[int, ...]) -> Reproducer:
    stored = f"<{constants}>" if constants else ""
    return Reproducer(f"({inputs}) => (y) {stored} {{ {nodes} }}", weights, feeds=())


def _after_conv(nodes: str, constants: str = "", **weights: tuple[int, ...]) -> Reproducer:
    """`nodes` read `c`."""
    first = "c = Conv<pads = [1, 1, 1, 1]>(x, w, b) "
    return _tiny(
        "float[n, 3, 12, 10] x", first + nodes, constants, w=(4, 3, 3, 3), b=(4,), **weights
    )


def _after_product(nodes: str, constants: str = "", **weights: tuple[int, ...]) -> Reproducer:
    """`nodes` read `p`."""
    return _tiny("float[n, 16] x", f"p = MatMul(x, w) {nodes}", constants, w=(16, 12), **weights)


_CONV = _after_conv("y = Relu(c)")
_RELU6 = _after_conv("y = Clip(c, zero, six)", "float zero = {0}, float six = {6}")
_SOFTMAX = _after_product("y = Softmax(p)")
_LAYER_NORM = _after_product("y = LayerNormalization(p, g, h)", g=(12,), h=(12,))
_DECONV = _after_conv(
    "y = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>(c, v)", v=(4, 2, 4, 4)
)
_AVERAGE = _after_conv("y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(c)")
_RESIZE = _after_conv('y = Resize<mode = "linear">(c, , twice)', "float[4] twice = {1, 1, 2, 2}")
_PAD = _after_conv('y = Pad<mode = "reflect">(c, pads)', "int64[8] pads = {0, 0, 2, 1, 0, 0, 0, 2}")
_LOOKUP = _tiny("int64[n, 5] ids", "y = Gather(table, ids)", table=(50, 8))
_LANGUAGE_MODEL = _tiny(
    "int64[1, length] input_ids",
    """e = Gather(table, input_ids) q = MatMul(e, w) k = Transpose<perm = [0, 2, 1]>(e)
    scores = MatMul(q, k) size = Shape<start = 1>(scores)
    hidden = ConstantOfShape<value = float[1] {-10000}>(size) mask = Trilu(hidden, one)
    masked = Add(scores, mask) weights = Softmax(masked) y = MatMul(weights, e)""",
    "int64 one = {1}",
    table=(100, 16),
    w=(16, 16),
)
_ONE_TOKEN = {"opt_shapes": {"input_ids": (1, 1)}, "max_shapes": {"input_ids": (1, 512)}}
_first = m.instead(lambda x, *others: x)

TINY = [
    Planted("Clip without its maximum", _RELU6, "Clip", m.without(2)),
    Planted("Clip without its minimum", _RELU6, "Clip", m.without(1)),
    Planted("Clip at 6.1", _RELU6, "Clip", m.operand(2, lambda limit: limit + 0.1)),
    Planted("Softmax without the maximum", _SOFTMAX, "Softmax", m.naive_softmax),
    Planted("Softmax on the wrong axis", _SOFTMAX, "Softmax", m.attribute(axis=0)),
    Planted("Gather off by one from the end", _LOOKUP, "Gather", m.off_by_one_from_the_end),
    Planted(
        "Gather clamps negative indices",
        _LOOKUP,
        "Gather",
        m.operand(1, lambda i: layers.maximum(i, 0)),
    ),
    Planted("no causal mask", _LANGUAGE_MODEL, "Add", _first, options=_ONE_TOKEN),
    Planted(
        "wrong past 500 tokens", _LANGUAGE_MODEL, "Gather", m.wrong_past(500), options=_ONE_TOKEN
    ),
    Planted("Conv pads with the edge", _CONV, "Conv", m.edge_padding),
    Planted("Conv pads unevenly", _CONV, "Conv", m.shifted_padding),
    Planted("Conv without its bias", _CONV, "Conv", m.without(2)),
    Planted("Conv with a flipped kernel", _CONV, "Conv", m.flipped_kernel),
    Planted("Conv 2% off", _CONV, "Conv", m.two_percent),
    Planted("Conv 0.1% off", _CONV, "Conv", m.result(lambda y: y * 1.001)),
    Planted("Conv repeats the first sample", _CONV, "Conv", m.first_sample_only),
    Planted("ConvTranspose crops unevenly", _DECONV, "ConvTranspose", m.shifted_padding),
    Planted("ConvTranspose with a flipped kernel", _DECONV, "ConvTranspose", m.flipped_kernel),
    Planted(
        "AveragePool counts its padding", _AVERAGE, "AveragePool", m.attribute(count_include_pad=1)
    ),
    Planted(
        "Resize aligns corners",
        _RESIZE,
        "Resize",
        m.attribute(coordinate_transformation_mode="align_corners"),
    ),
    Planted("Pad repeats the edge", _PAD, "Pad", m.attribute(mode="edge")),
    Planted(
        "LayerNormalization with a tenth of its epsilon",
        _LAYER_NORM,
        "LayerNormalization",
        m.attribute(epsilon=1e-6),
    ),
    Planted("LayerNormalization without its bias", _LAYER_NORM, "LayerNormalization", m.without(2)),
    Planted(
        "LeakyRelu with twice its slope",
        _after_product("y = LeakyRelu(p)"),
        "LeakyRelu",
        m.attribute(alpha=0.02),
    ),
    Planted(
        "HardSigmoid with PyTorch's slope",
        _after_product("y = HardSigmoid(p)"),
        "HardSigmoid",
        m.attribute(alpha=1 / 6),
    ),
    Planted(
        "Softplus overflows",
        _after_product("y = Softplus(p)"),
        "Softplus",
        m.instead(lambda x: layers.unary("LOG", layers.unary("EXP", x) + 1)),
    ),
    Planted(
        "Erf by a tanh",
        _after_product("y = Erf(p)"),
        "Erf",
        m.instead(lambda x: layers.activation("TANH", x * 1.128 + x * x * x * 0.1009)),
    ),
    Planted(
        "HardSwish without its upper knee",
        _after_product("y = HardSwish(p)"),
        "HardSwish",
        m.instead(lambda x: x * layers.maximum(x / 6 + 0.5, 0)),
    ),
    Planted(
        "Round takes halves up",
        _tiny("float[n, 9] x", "y = Round(x)"),
        "Round",
        m.instead(lambda x: layers.unary("FLOOR", x + 0.5)),
    ),
    Planted(
        "GreaterOrEqual as Greater",
        _tiny("float[n, 9] x", "y = GreaterOrEqual(x, limit)", "float limit = {7.25}"),
        "GreaterOrEqual",
        m.instead(lambda a, b: a > b),
    ),
    Planted(
        "Cast to integers by Floor",
        _after_product("y = Cast<to = 6>(p)"),
        "Cast",
        m.operand(0, lambda x: layers.unary("FLOOR", x)),
    ),
    Planted(
        "integer Div rounds down",
        _tiny("int32[n, 9] x", "y = Div(x, by)", "int32 by = {7}"),
        "Div",
        m.instead(lambda a, b: a // b),
    ),
    Planted(
        "ArgMax ignores signs",
        _after_product("y = ArgMax<axis = 1>(p)"),
        "ArgMax",
        m.operand(0, lambda x: layers.unary("ABS", x)),
    ),
    Planted(
        "CumSum is exclusive",
        _after_product("y = CumSum(p, one)", "int64 one = {1}"),
        "CumSum",
        m.attribute(exclusive=1),
    ),
    Planted(
        "Sub with swapped operands", _after_product("y = Sub(p, g)", g=(12,)), "Sub", m.swapped
    ),
    Planted(
        "ReduceMax starts from zero",
        _after_product("y = ReduceMax(p, last)", "int64[1] last = {1}"),
        "ReduceMax",
        m.result(lambda y: layers.maximum(y, 0)),
    ),
]

REAL = [
    Planted("first Conv pads with the edge", "ppocr-det", "Conv", m.edge_padding),
    *(Planted(f"Conv {n} 2% off", "ppocr-det", "Conv", m.two_percent, n) for n in (0, 20, 45, 61)),
    Planted("every Clip without its maximum", "ppocr-det", "Clip", m.without(2), None),
    Planted(
        "a HardSigmoid with another slope", "ppocr-det", "HardSigmoid", m.attribute(alpha=0.25), 4
    ),
    Planted("a Resize rounds up", "ppocr-det", "Resize", m.attribute(nearest_mode="ceil"), 1),
    Planted("last ConvTranspose flipped", "ppocr-det", "ConvTranspose", m.flipped_kernel, 1),
    Planted("a Conv 2% off", "ppocr-cls", "Conv", m.two_percent, 30),
    Planted(
        "a BatchNormalization with a large epsilon",
        "ppocr-cls",
        "BatchNormalization",
        m.attribute(epsilon=1e-3),
        10,
    ),
    Planted("a Clip without its maximum", "ppocr-cls", "Clip", m.without(2), 9),
    Planted("a MatMul 2% off", "ppocr-rec", "MatMul", m.two_percent, 6),
    Planted("a Softmax on the wrong axis", "ppocr-rec", "Softmax", m.attribute(axis=2)),
    Planted("a MatMul 2% off", "minilm", "MatMul", m.two_percent, 20),
    Planted("a Softmax 2% off", "minilm", "Softmax", m.two_percent, 3),
    Planted("an Erf 2% off", "minilm", "Erf", m.two_percent, 5),
    Planted("tokens off by one from the end", "minilm", "Gather", m.off_by_one_from_the_end, None),
    Planted("a Conv pads with the edge", "resnet18", "Conv", m.edge_padding, 15),
    Planted("MaxPool pads unevenly", "resnet18", "MaxPool", m.shifted_padding),
    Planted("a shortcut 2% off", "resnet18", "Add", m.operand(1, lambda x: x * 1.02), 4),
    Planted("Gemm without its bias", "resnet18", "Gemm", m.without(2)),
    Planted("first Clip without its maximum", "mobilenetv2", "Clip", m.without(2)),
    Planted("last Clip without its maximum", "mobilenetv2", "Clip", m.without(2), -1),
    Planted("a Conv 2% off", "mobilenetv2", "Conv", m.two_percent, 25),
    Planted("a Tanh 2% off", "magika", "Tanh", m.two_percent),
    *(
        Planted(f"QuantizeLinear {n} {name}", "ppocr-cls-qdq", "QuantizeLinear", mistake, n)
        for name, mistake in (
            ("rounds down", m.rounding_down),
            ("is half a step low", m.half_a_step_down),
            ("floors by hand", m.rounding_down_by_hand),
        )
        for n in (28, 73, 118)
    ),
    *(
        Planted(
            f"a {op} 2% off in 16 bits only",
            model,
            op,
            m.two_percent_in_16_bits,
            20,
            precisions=("fp16",),
        )
        for model, op in (("ppocr-det", "Conv"), ("minilm", "MatMul"), ("minilm-fp16", "MatMul"))
    ),
    Planted("a MatMul 2% off", "minilm-fp16", "MatMul", m.two_percent, 20, precisions=("fp16",)),
]
