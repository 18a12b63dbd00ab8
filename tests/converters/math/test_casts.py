import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

from onnx2trt_layers.network.dtypes import convert
from tests.support.graphs import BF16, Graph, single
from tests.support.harness import FLOATS, check, refusal
from tests.support.numbers import INTEGERS, SPECIALS, edge_integers

SUB_BYTE = ["int4", "uint4", "int2", "uint2"]
FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def check_casts(array, targets):
    g = Graph(25)
    x = g.input(array)
    expected = [convert(array, np.dtype(target)) for target in targets]
    outputs = [g.op("Cast", x, to=code(target)) for target in targets]
    check(*g.finish(*outputs), expected=[expected], exact=True)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_from_integers(dtype):
    check_casts(edge_integers(Graph(), dtype), [*INTEGERS, *SUB_BYTE, bool, "float32", "float16"])


@pytest.mark.parametrize("dtype", FLOATS)
def test_from_floats(dtype):
    check_casts(np.linspace(-100, 100, 77).astype(dtype), ["int8", "int16", "int32", "int64"])
    check_casts(SPECIALS.astype(dtype), [*FLOATS, bool])


def test_from_bool():
    check_casts(np.array([True, False, True]), [*FLOATS, *INTEGERS])


def test_floats_fill_the_unsigned_range():
    check_casts(np.array([0, 2.9, 2**31, 2**63, 1.8e19], np.float32), ["uint64"])
    check_casts(np.array([0, 2.9, 2**31, 4.2e9], np.float32), ["uint32"])


def test_floats_to_sub_byte_integers():
    check_casts(np.arange(-10, 18, dtype=np.float32), SUB_BYTE)


def around_every_value(dtype):
    """The type's values, the midpoints between them, and the neighbours of both."""
    every = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype)
    values = np.unique(every.astype(np.float32))
    values = values[np.isfinite(values)]
    values = np.concatenate([values, values[:-1] / 2 + values[1:] / 2])
    return np.concatenate([values, np.nextafter(values, 2 * values), np.nextafter(values, 0)])


@pytest.mark.parametrize("dtype", [*FLOAT8, "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"])
def test_narrow_floats_round_to_even(dtype):
    g = Graph(28)
    dtype = np.dtype(dtype)
    values = around_every_value(dtype)
    values = np.concatenate([values, values * 1.1, values * 1e9, SPECIALS])
    expected = {}
    for x in (g.input(values), values):
        for saturate, function in enumerate((convert, numpy_helper.saturate_cast)):
            narrow = g.op("Cast", x, to=code(dtype), saturate=saturate)
            expected[g.op("CastLike", narrow, 0.0)] = function(values, dtype).astype(np.float32)
    check(*g.finish(*expected), expected=[list(expected.values())], exact=True)


def test_powers_of_two_follow_the_round_mode():
    g = Graph(24)
    dtype = np.dtype(ml_dtypes.float8_e8m0fnu)
    with np.errstate(over="ignore"):
        values = around_every_value(dtype)
    values = np.concatenate([values[values >= 2.0**-126], np.float32([3e38, np.nan])])
    x = g.input(values)
    expected = {
        g.op("CastLike", g.op("Cast", x, to=code(dtype), saturate=on, round_mode=mode), 0.0): (
            numpy_helper.to_float8e8m0(values, bool(on), mode).astype(np.float32)
        )
        for mode in ("up", "down", "nearest")
        for on in (0, 1)
    }
    check(*g.finish(*expected), expected=[list(expected.values())], exact=True)


def check_bit_casts(*pairs):
    g = Graph(26)
    outputs = [g.op("BitCast", g.input(array), to=code(target)) for array, target in pairs]
    expected = [array.view(target) for array, target in pairs]
    check(*g.finish(*outputs), expected=[expected], exact=True)


@pytest.mark.parametrize(
    ("dtype", "integer"), [(np.float32, "int32"), (np.float16, "uint16"), (BF16, "int16")]
)
def test_the_bits_of_floats(dtype, integer):
    info = ml_dtypes.finfo(dtype)
    edges = np.array([info.max, info.min, info.smallest_normal, info.smallest_subnormal], dtype)
    values = np.concatenate([Graph().data(500, integer).view(dtype), edges])
    with np.errstate(invalid="ignore"):
        values = np.concatenate([values[~np.isnan(values)], SPECIALS.astype(dtype)])
    check_bit_casts((values, integer), (values.view(integer), dtype))


def test_the_bits_of_integers():
    g = Graph()
    pairs = [("int8", "uint8"), ("uint32", "int32"), ("int64", "uint64"), (bool, "uint8")]
    check_bit_casts(*((g.data(9, source), target) for source, target in pairs))


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (single("Cast", (3,), to=8), "no string tensors"),
        (single("Cast", (3,), to=24, round_mode="odd", opset=24), "round_mode 'odd'"),
        (single("BitCast", (3,), to=code("int64"), opset=26), "differ in width"),
        (single("BitCast", np.ones(3), to=code("int64"), opset=26), "holds float64 as float32"),
    ],
)
def test_refusals(case, cause):
    assert cause in refusal(*case)
