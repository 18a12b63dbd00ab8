"""Small models that ask for too much end quickly, under a cap on memory."""

import numpy as np
import pytest

from onnx2trt_layers import ConversionError, convert, layers
from onnx2trt_layers.compiler.lowered import lower
from onnx2trt_layers.errors import ConverterBug
from onnx2trt_layers.passes.order import load_model
from tests.support.files import parse
from tests.support.harness import check, layer_kinds, refusal, target
from tests.support.mutants import outcomes

PAIR = np.float32([2, -3])


def model(body, inputs="float[1] x", **constants):
    return parse(
        f"({inputs}) => (y) {{ {body} }}", **{k: np.array(v) for k, v in constants.items()}
    )


def repeated(step, count):
    return " ".join(step.format(this=i, next=i + 1) for i in range(count))


def nested_loops(depth):
    body = "r0 = Sin(x)"
    for i in range(depth):
        signature = f"(int64 i{i}, bool c{i}, float[1] v{i}) => (c{i}, q{i})"
        inner = f"{body} q{i} = Add(v{i}, r{i})"
        body = f'r{i + 1} = Loop(n, "", x) <body = g {signature} {{ {inner} }}>'
    return model(f"{body} y = Neg(r{depth})", n=1000)


TOO_MUCH = {
    "[4096, 4096, 4096] is too large": model("y = ConstantOfShape(s)", s=[4096] * 3),
    "[65536, 65536] is too large": model(
        "y = Gather(w, i)", w=np.ones((1, 2**16), np.float32), i=np.zeros(2**16, np.int64)
    ),
    "[2147483648] is too large": model(
        f"c0 = Shape(x) {repeated('c{next} = Concat<axis=0>(c{this}, c{this})', 40)} y = Neg(c40)",
        "float[n] x",
    ),
    "exceed the limit of 1 GiB": model(
        f"c0 = Range(a, b, a) {repeated('c{next} = Add(c{this}, a)', 999)} y = Neg(c999)",
        a=1,
        b=2**22,
    ),
    "prime factor": model("y = DFT(x, n)", "float[1,4,1] x", n=2**28 + 3),
    "makes 9000000 parts": model(
        "s = SplitToSequence(x) y = SequenceLength(s)", "float[9000000] x"
    ),
    "makes 8193 parts": model(
        f"{', '.join(f'p{i}' for i in range(8192))}, y = Split(x)", "float[8193] x"
    ),
    "size is 2000000000": model("y = LRN<size=2000000000>(x)", "float[1,4,2,2] x"),
    "nested too deeply": nested_loops(20),
    "more memory than is free": model("y = Relu(x)", "float[32768,32768] x"),
}


def test_too_much_is_refused():
    results = outcomes([each.SerializeToString() for each in TOO_MUCH.values()])
    for cause, (outcome, message) in zip(TOO_MUCH, results, strict=True):
        assert (outcome != "failed", cause in message) == (True, True), message


@pytest.mark.parametrize(
    "large",
    [
        model("c = ConstantOfShape(s) y = Cast<to=7>(c)", s=[2**15, 2**15]),
        model("y = Tile(w, s)", w=PAIR, s=[2**28]),
        model("y = Pad(w, p)", w=PAIR, p=[0, 2**29]),
    ],
)
def test_large_constants_are_left_to_the_engine(large):
    lowered = lower(target, load_model(large))
    assert "SLICE" in layer_kinds(lowered)
    assert len(lowered.build()) < 2**20


@pytest.mark.parametrize(
    "step",
    [
        "t{this} = Sub(s{this}, k) s{next} = Mul(t{this}, s{this})",
        "t{this} = Div(s{this}, k) s{next} = Add(t{this}, s{this})",
    ],
)
def test_sizes_whose_formulas_explode(step):
    body = f"s0 = Shape(x) {repeated(step, 40)} y = Neg(s40)"
    feeds = [{"x": np.zeros(length, np.float32)} for length in (1, 3)]
    check(model(body, "float[n] x", k=[2]), feeds, exact=True, build=False)


def test_a_long_chain_of_casts():
    steps = repeated("t{this} = Cast<to=11>(s{this}) s{next} = Cast<to=1>(t{this})", 1000)
    check(model(f"{steps} y = Neg(s1000)", "float[2] s0"), [{"s0": PAIR}], exact=True)


def test_a_fault_of_ours_names_the_node(monkeypatch):
    monkeypatch.setattr(layers, "binary", lambda *operands: [][0])
    with pytest.raises(ConverterBug, match=r"'sum' \(Add.*IndexError.*bug in onnx2trt") as raised:
        convert(model("[sum] y = Add(x, x)"))
    assert isinstance(raised.value, ConversionError)
    assert isinstance(raised.value.__cause__, IndexError)


def test_a_fault_that_the_node_provoked_blames_the_node():
    faulty = model("y = ReduceSum(x, axes)", axes=np.float32([np.inf]))
    assert "the input 'axes' cannot be float32" in refusal(faulty)


def test_an_attribute_of_another_opset_has_its_type_checked():
    faulty = model('y = ReduceMean<noop_with_empty_axes="yes">(x)')
    assert "must be of type int" in refusal(faulty)
