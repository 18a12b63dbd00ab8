"""The cache's key follows every piece of a user's code that a converter can reach."""

import enum
import re
from pathlib import Path

import numpy as np
import pytest

import onnx2trt_layers as o2t
from tests.support.files import parse

HEAD = """
import collections, dataclasses, functools, typing, numpy.typing
from onnx2trt_layers import converter
@converter("Neg")
def negate(net, x): return scale(x)
"""
HELPERS = {
    "call": "class A:\n def __call__(self, x): return x * N\nscale = A()",
    "operator": "class A:\n def __rmul__(self, x): return N\nscale = lambda x: x * (1 * A())",
    "new": "class scale:\n def __new__(cls, x): return x * N",
    "inherited": "class B:\n def __call__(self, x): return x * N\nclass A(B): pass\nscale = A()",
    "metaclass": "class M(type):\n def __call__(c, x): return x * N\nscale = M('A', (), {})",
    "dataclass": "@dataclasses.dataclass\nclass A:\n def __call__(s, x): return x * N\nscale = A()",
    "tuple": "class A(typing.NamedTuple):\n def __call__(self, x): return x * N\nscale = A()",
    "classmethod": "class A:\n @classmethod\n def f(cls, x): return x * N\nscale = A.f",
    "property": "class A:\n @property\n def n(self): return N\nscale = lambda x: x * A().n",
    "partial": "def times(n, x): return x * n * N\nscale = functools.partial(times, 1)",
    "class body": "K = 1 * N\ndef scale(x):\n class A: k = K\n return x * A.k",
    "dict": "class A(dict): pass\na = A()\na.n = 1 * N\nscale = lambda x: x * a.n",
    "factory": "a = collections.defaultdict(lambda: 1 * N)\nscale = lambda x: x * a.copy()[0]",
    "generic": "class A(typing.Generic[typing.TypeVar('T')]): n = 1 * N\nscale = lambda x: x * A.n",
    "annotated": "def scale(x: numpy.typing.NDArray[numpy.float32]) -> numpy.ndarray: return x * N",
    "member": "class A: pass\na = A()\na.f = lambda x: x * N\nscale = lambda x: a.f(x)",
}


@pytest.mark.parametrize("helper", HELPERS.values(), ids=HELPERS)
@pytest.mark.parametrize("file", ["plugin.py", "select.py"])
def test_a_change_in_a_helper_is_a_miss(tmp_path, helper, file):
    model, plugin = parse("(float[2] x) => (float[2] y) { y = Neg(x) }"), tmp_path / file

    def is_cached(number):
        plugin.write_text(HEAD + helper.replace("* N", f"* {number}").replace("n N", f"n {number}"))
        return o2t.convert(model, converters=[plugin], cache=tmp_path, verify=False).report.cached

    assert [is_cached(2), is_cached(2), is_cached(3)] == [False, True, False]


def test_a_converter_that_was_used_still_hits(tmp_path):
    constants = np.float32(1), np.dtype("f4"), re.compile("a"), Path("a"), enum.Enum("E", "a").a

    @o2t.converter("Neg")
    def negate(net, x):
        return -x * float(constants[0])

    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    reports = [o2t.convert(model, converters=[negate], cache=tmp_path).report for _ in range(2)]
    assert [report.cached for report in reports] == [False, True]
