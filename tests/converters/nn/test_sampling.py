import numpy as np
import pytest
from hypothesis import strategies as st

from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.passes.order import load_model
from tests.support.graphs import Graph, single
from tests.support.harness import FLOATS, check, for_all, layer_kinds, layers_of, refusal


def grid_sample(g, rank, dtype, dynamic, **attributes):
    sizes = [(2, 3, *(4, 5, 6)[:rank]), (1, 3, *(7, 2, 3)[:rank])][: 1 + dynamic]
    grids = [(2, *(3, 2, 4)[:rank], rank), (1, *(5, 3, 2)[:rank], rank)][: 1 + dynamic]
    x, grid = g.input(*sizes, dtype=dtype), g.input(*grids, dtype=dtype)
    return g.finish(g.op("GridSample", x, grid, **attributes))


@st.composite
def grid_samples(draw):
    rank = draw(st.sampled_from([2, 3]))
    return grid_sample(
        Graph(22, draw(st.integers(0, 99))),
        rank,
        np.float32,
        draw(st.booleans()),
        mode=draw(st.sampled_from(["linear", "nearest", *["cubic"] * (rank == 2)])),
        padding_mode=draw(st.sampled_from(["zeros", "border", "reflection"])),
        align_corners=draw(st.integers(0, 1)),
    )


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_each_mode_on_images(mode, padding_mode):
    attributes = {"padding_mode": padding_mode, "align_corners": int(mode == "nearest")}
    lowered = check(*grid_sample(Graph(16), 2, np.float32, True, mode=mode, **attributes))
    if mode != "bicubic" or padding_mode == "zeros":
        assert layer_kinds(lowered) == ["GRID_SAMPLE"]


@for_all(grid_samples(), 10)
def test_any_grid_sample(case):
    check(*case)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("rank", [2, 3])
def test_images_and_volumes_of_each_type(rank, dtype):
    check(*grid_sample(Graph(22), rank, dtype, False))


@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_a_line_is_sampled_like_an_image_of_one_row(mode):
    g = Graph(22)
    x, grid = g.input((2, 3, 5)), g.input((2, 9, 1))
    attributes = {"mode": mode, "padding_mode": "reflection" if mode == "linear" else "zeros"}
    row_grid = g.op("Unsqueeze", g.op("Pad", grid, [0, 0, 0, 0, 0, 1]), [1])
    row = g.op("GridSample", g.op("Unsqueeze", x, [2]), row_grid, **attributes)
    model, feeds = g.finish(g.op("Squeeze", row, [2]))
    expected = list(Reference(load_model(model)).run(feeds[0]).values())
    case = single("GridSample", feeds[0][x], feeds[0][grid], opset=22, **attributes)
    check(*case, expected=[expected])


@pytest.mark.parametrize("align_corners", [0, 1])
def test_affine_grids_need_no_matrix_product(align_corners):
    g = Graph()
    size = g.op("Shape", g.input((2, 3, 4, 5), (2, 3, 7, 2)))
    flat = g.op("AffineGrid", g.input((2, 2, 3)), size, align_corners=align_corners)
    solid = g.op("AffineGrid", g.input((1, 3, 4)), [1, 2, 3, 4, 5], align_corners=align_corners)
    assert not layers_of(check(*g.finish(flat, solid)), "MATRIX_MULTIPLY")


def boxes(g, count):
    """Small and huge boxes, inside and outside an image of about 20 x 20."""
    corners = g.random.uniform(-6, 20, (count, 2))
    sides = g.random.exponential(12, (count, 2))
    return np.concatenate([corners, corners + sides], 1).astype(np.float32)


@st.composite
def roi_aligns(draw):
    g = Graph(16, draw(st.integers(0, 99)))
    counts, shapes = [6, 9], [(2, 3, 9, 11), (3, 3, 12, 7)][: draw(st.integers(1, 2))]
    rois = g.input(*(boxes(g, n) for n, _ in zip(counts, shapes, strict=False)))
    images = g.input(*(g.random.integers(0, 2, n) for n, _ in zip(counts, shapes, strict=False)))
    mode, ratio = draw(
        st.sampled_from([("avg", 0), ("avg", 0), ("avg", 2), ("max", 1), ("max", 3)])
    )
    attributes = {
        "mode": mode,
        "sampling_ratio": ratio,
        "output_height": draw(st.integers(1, 4)),
        "output_width": draw(st.integers(1, 4)),
        "spatial_scale": draw(st.sampled_from([0.25, 0.5, 1.0])),
        "coordinate_transformation_mode": draw(
            st.sampled_from(["half_pixel", "output_half_pixel"])
        ),
    }
    return g.finish(g.op("RoiAlign", g.input(*shapes), rois, images, **attributes))


@for_all(roi_aligns(), 10)
def test_any_roi_align(case):
    check(*case)


@pytest.mark.parametrize(("dtype", "ratio"), [(FLOATS[1], 0), (FLOATS[2], 2)])
def test_roi_align_in_halves(dtype, ratio):
    g = Graph(22)
    operands = g.input((1, 3, 9, 11), dtype=dtype), g.input(boxes(g, 4).astype(dtype)), [0] * 4
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    check(*g.finish(g.op("RoiAlign", *operands, sampling_ratio=ratio, **attributes)))


def test_roi_align_refuses_a_maximum_of_adaptive_samples():
    case = single("RoiAlign", (1, 2, 5, 5), [[0.0, 0.0, 3.0, 3.0]], [0], mode="max")
    assert "positive sampling_ratio" in refusal(*case)


@pytest.mark.parametrize("shapes", [[(2, 3, 9, 16)], [(2, 3, 17, 5), (2, 3, 1, 12)]])
def test_max_roi_pool(shapes):
    g = Graph()
    rois = np.concatenate([g.random.integers(0, 2, (40, 1)), boxes(g, 40)], 1).astype(np.float32)
    y = g.op("MaxRoiPool", g.input(*shapes), g.input(rois), pooled_shape=[2, 3], spatial_scale=0.75)
    check(*g.finish(y), exact=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_deformable_convolution_with_every_attribute(dtype):
    g = Graph(22)
    x = g.input((2, 6, 7, 8), (1, 6, 9, 6), dtype=dtype)
    offset = g.input((2, 36, 4, 5), (1, 36, 5, 3), dtype=dtype)
    mask = g.input((2, 18, 4, 5), (1, 18, 5, 3), dtype=dtype)
    weights, bias = g.data((4, 3, 2, 3), dtype), g.data((4,), dtype)
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    y = g.op("DeformConv", x, weights, offset, bias, mask, group=2, offset_group=3, **window)
    check(*g.finish(y))


def test_whole_offsets_shift_a_volume_before_a_convolution():
    g = Graph(22)
    x, weights = g.data((1, 2, 4, 5, 3)), g.data((3, 2, 1, 1, 1))
    offset = np.broadcast_to(np.float32([1, -2, 0]).reshape(1, 3, 1, 1, 1), (1, 3, 4, 5, 3))
    moved = np.zeros_like(x)
    moved[:, :, :-1, 2:] = x[:, :, 1:, :-2]
    expected = np.einsum("mc,ncdhw->nmdhw", weights.reshape(3, 2), moved)
    y = g.op("DeformConv", g.input(x), g.input(weights), g.input(offset.copy()))
    check(*g.finish(y), expected=[[expected]])
