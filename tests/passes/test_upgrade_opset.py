"""Opsets 1 to 6. The right values come from NumPy, as onnxruntime sees the upgraded model."""

import numpy as np
import pytest

from tests.support.files import parse
from tests.support.graphs import Graph
from tests.support.harness import check, refusal

X = np.sin(np.arange(54, dtype=np.float32)).reshape(2, 3, 3, 3)
V = np.float32([0.5, -2, 3])
M = np.cos(np.arange(6, dtype=np.float32)).reshape(2, 3)
CHANNELS = V[:, None, None]


def old(body, opset):
    model = parse(f"(float[n,3,3,3] x) => (y) {{ {body} }}", opset, v=V, m=M, p=V * V)
    model.ir_version = 3
    return model


@pytest.mark.parametrize(
    ("opset", "body", "right"),
    [
        (1, "y = Relu<consumed_inputs=[0]>(x)", np.maximum(X, 0)),
        (6, "y = Sub<broadcast=1>(x, v)", X - V),
        (6, "y = Sub<broadcast=1, axis=1>(x, v)", X - CHANNELS),
        (6, "y = Div<broadcast=1, axis=2>(x, v)", X / V[:, None]),
        (1, "y = Less<broadcast=1, axis=0>(x, m)", np.less(X, M[..., None, None])),
        (6, "y = PRelu(x, v)", np.where(X < 0, X * CHANNELS, X)),
        (1, 'y = Cast<to="FLOAT16">(x)', X.astype(np.float16)),
        (3, "y = Concat(x, x)", np.concatenate([X, X], 1)),
        (4, "y = Reshape<shape=[0, -1]>(x)", X.reshape(2, 27)),
        (6, "y = Dropout<is_test=1, ratio=0.5>(x)", X),
        (
            6,
            "y = BatchNormalization<is_test=1, epsilon=0.0>(x, v, v, v, p)",
            np.sign(CHANNELS) * (X - CHANNELS) + CHANNELS,
        ),
        (6, "y = Gemm<broadcast=1, transA=1>(m, m, v)", M.T @ M + V),
        (1, "y = GlobalLpPool<p=1.0>(x)", np.abs(X).sum((2, 3), keepdims=True)),
        (1, "y = Upsample<height_scale=2.0, width_scale=3.0>(x)", X.repeat(2, 2).repeat(3, 3)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_old_forms(opset, body, right):
    check(old(body, opset), [{"x": X}], expected=[[right]])
    check(old(body, opset), [{"x": X}], build=False)


def test_a_model_from_before_opsets():
    model = old("y = Concat(x, x)", 1)
    model.ClearField("opset_import")
    model.ir_version = 2
    check(model, [{"x": X}], expected=[[np.concatenate([X, X], 1)]])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Dropout<is_test=0>(x)", "training mode"),
        ("y = Pad<paddings=[0,0,0,0,1,1,1,1]>(x)", "order of its paddings"),
        ("y = Tile(x, v, v)", "no successor"),
        ("y = Add<broadcast=1, axis=-1>(x, v)", "from axis -1"),
        ('y = Cast<to="WOOD">(x)', "not the operator's"),
    ],
)
def test_what_cannot_be_upgraded(body, cause):
    assert cause in refusal(old(body, 1))


def test_on_and_off():
    g = Graph(5)
    model, feeds = g.finish(g.op("Add", g.input((2, 3, 4)), g.data((3,)), broadcast=1, axis=1))
    assert check(model, feeds).model.changes == {"upgrade_opset": ("Add_0",)}
    assert "Do not skip the pass upgrade_opset" in refusal(model, feeds, skip=["upgrade_opset"])
