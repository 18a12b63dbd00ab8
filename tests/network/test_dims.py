import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from onnx2trt_layers.network import dims

A, B, C = dims.Symbol("a", 1), dims.Symbol("b", 0), dims.Symbol("c", -50, 50)
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dims.minimum, min),
    (dims.maximum, max),
    (dims.less, operator.lt),
    (dims.equal, operator.eq),
    (operator.floordiv, operator.floordiv),
    (operator.mod, operator.mod),
]
leaves = st.one_of(st.integers(-6, 12), st.sampled_from([A, B, C]))
trees = st.recursive(
    leaves, lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner), max_leaves=8
)


def both(tree, point):
    """The tree as a folded size, and as the number that plain arithmetic gives."""
    if not isinstance(tree, tuple):
        return (tree, tree) if isinstance(tree, int) else (tree.dim, point[tree])
    (symbolic, plain), (left, a), (right, b) = tree[0], both(tree[1], point), both(tree[2], point)
    if b == 0 and plain in (operator.floordiv, operator.mod):
        return left, a
    return symbolic(left, right), int(plain(a, b))


@settings(max_examples=1000, derandomize=True, deadline=None, database=None)
@given(trees, st.integers(1, 40), st.integers(0, 40), st.integers(-50, 50))
def test_folding_keeps_the_value_within_its_bounds(tree, a, b, c):
    point = {A: a, B: b, C: c}
    size, number = both(tree, point)
    assert dims.Evaluator(point)(size) == number
    low, high = dims.bounds(size)
    assert low <= number <= high


def test_what_folds():
    a, b = A.dim, B.dim
    assert (a * b * 12 + a * 4) // (a * 4) == b * 3 + 1
    assert ((a + 1) // 2 + 1) // 2 == (a + 3) // 4
    assert dims.minimum(a, 2**63 - 1) == a
    assert dims.equal(a * b, -1) == 0
    assert a + b - a - b == 0
