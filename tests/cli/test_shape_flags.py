import pytest

from onnx2trt_layers import UsageError
from onnx2trt_layers.cli.shape_flags import parse_shapes


@pytest.mark.parametrize(
    ("specs", "shapes"),
    [
        (["x:1x3x32x32,y:1x4"], {"x": (1, 3, 32, 32), "y": (1, 4)}),
        (["x:[1,3] y:[2]"], {"x": (1, 3), "y": (2,)}),
        (["x:[1,3],y:[]", "z:scalar"], {"x": (1, 3), "y": (), "z": ()}),
        (["input:0:1x3,b:1:4"], {"input:0": (1, 3), "b:1": (4,)}),
        (["'in:0,a':1x3"], {"in:0,a": (1, 3)}),
        ([" my input : 1 X 3 , y:2,\r\n"], {"my input": (1, 3), "y": (2,)}),
    ],
)
def test_spellings(specs, shapes):
    assert parse_shapes(specs, "--shapes") == shapes


@pytest.mark.parametrize(
    "spec", ["", "x", "x:", "x:1x", "x:1,3,4", "x:1.5x2", "x:1,x:2", "x:[1-2]", "x:[1,,2]"]
)
def test_mistakes(spec):
    with pytest.raises(UsageError, match="--shapes"):
        parse_shapes([spec], "--shapes")
