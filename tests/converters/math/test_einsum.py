import numpy as np
import pytest
from hypothesis import strategies as st

from tests.support.graphs import BF16, Graph
from tests.support.harness import check, for_all, layer_kinds, layers_of, refusal


def einsum(equation, *shapes, dtype=np.float32):
    g = Graph(28)
    return g.finish(g.op("Einsum", *[g.input(s, dtype=dtype) for s in shapes], equation=equation))


def check_with_numpy(model, feeds, **options):
    equation = model.graph.node[0].attribute[0].s.decode()
    expected = [[np.einsum(equation, *feed.values())] for feed in feeds]
    return check(model, feeds, expected=expected, **options)


@st.composite
def equations(draw):
    g = Graph(seed=draw(st.integers(0, 99)))
    sizes = [{"a": 2, "B": 3, "c": 4, "d": 1, "e": 5}, {"a": 3, "B": 1, "c": 4, "d": 2, "e": 5}]
    sizes = sizes[: draw(st.integers(1, 2))]
    terms = draw(st.lists(st.text("aBcde", max_size=3), min_size=1, max_size=4))
    inputs, spelled = [], []
    for term in terms:
        at = draw(st.integers(0, len(term)))
        extra = draw(st.sampled_from([(), (), (3,), (2, 1), (2, 3)]))
        shapes = [[size[letter] for letter in term] for size in sizes]
        inputs.append(g.input(*[(*shape[:at], *extra, *shape[at:]) for shape in shapes]))
        spelled.append(f"{term[:at]}...{term[at:]}" if extra else term)
    equation = ",".join(spelled)
    if draw(st.booleans()):
        letters = draw(st.permutations(sorted(set("".join(terms)))))
        equation += "->" + "".join(letters[: draw(st.integers(0, 4))]) + "..."
    return g.finish(g.op("Einsum", *inputs, equation=equation))


@for_all(equations(), 20)
def test_any_equation(case):
    check_with_numpy(*case)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("iji", [(3, 2, 3)]),
        ("iii->i", [(3, 3, 3)]),
        ("ij, jk", [(2, 1), (4, 3)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
def test_corners(equation, shapes):
    check_with_numpy(*einsum(equation, *shapes))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_integers_are_exact_and_wrap_around(dtype):
    check_with_numpy(*einsum("bij,jkk,i->bk", (2, 3, 4), (4, 5, 5), (3,), dtype=dtype), exact=True)


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_attention_scores_are_one_product(dtype):
    model, feeds = einsum("bqhd,bkhd->bhqk", (2, 3, 4, 8), (2, 5, 4, 8), dtype=dtype)
    model.opset_import[0].version = 21
    assert layer_kinds(check(model, feeds)) == ["SHUFFLE", "SHUFFLE", "MATRIX_MULTIPLY"]


def test_the_smallest_product_comes_first():
    lowered = check_with_numpy(*einsum("ij,jk,kl->il", (40, 2), (2, 50), (50, 3)))
    shapes = [tuple(layer.get_output(0).shape) for layer in layers_of(lowered, "MATRIX_MULTIPLY")]
    assert shapes == [(2, 3), (40, 3)]


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij,jk", "2 terms for 1 inputs"),
        ("ijk", "does not fit an input of rank 2"),
        ("ij->k", "must name axes of the inputs"),
        ("i..j", "at most one ellipsis"),
        ("ii", "a diagonal needs equal axes"),
    ],
)
def test_bad_equations_are_refused(equation, message):
    assert message in refusal(*einsum(equation, (2, 3)))
