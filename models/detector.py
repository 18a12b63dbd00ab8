"""A small single-shot detector with seeded weights. It ends as YOLO's end-to-end exports do."""

from pathlib import Path

import numpy as np
import onnx

TEXT = """
<ir_version: 8, opset_import: ["" : 17]>
detector (float[batch, 3, 64, 64] image)
    => (float[found, 4] boxes, float[found] scores, int64[found] labels, int64[found] images)
<
    int64[3] flat = {0, 7, -1}, int64[3] parts = {2, 2, 3}, int64[2] image_and_box = {0, 2},
    float stride = {8}, float largest = {40}, int64[1] most = {10}, float[1] overlap = {0.3},
    float[1] confidence = {0.7}, int64 first = {0}, int64 second = {1}
>
{
    [stem] stem = Conv <strides = [4, 4]> (image, stem_kernel)
    [relu] active = Relu (stem)
    [head] head = Conv <strides = [2, 2]> (active, head_kernel)
    [flatten] cells = Reshape (head, flat)
    [squash] squashed = Sigmoid (cells)
    [split] shifts, extents, classes = Split <axis = 1> (squashed, parts)
    [place] places = Add (shifts, grid)
    [centres] centres = Mul (places, stride)
    [sizes] sizes = Mul (extents, largest)
    [join] joined = Concat <axis = 1> (centres, sizes)
    [candidates] candidates = Transpose <perm = [0, 2, 1]> (joined)
    [nms] kept = NonMaxSuppression <center_point_box = 1> (
        candidates, classes, most, overlap, confidence
    )
    [which_box] which = Gather <axis = 1> (kept, image_and_box)
    [boxes] boxes = GatherND (candidates, which)
    [scores] scores = GatherND (classes, kept)
    [labels] labels = Gather <axis = 1> (kept, second)
    [images] images = Gather <axis = 1> (kept, first)
}
"""


def detector() -> onnx.ModelProto:
    """It has no biases, so in a black image every score is 0.5, and it finds nothing."""
    model, random = onnx.parser.parse_model(TEXT), np.random.default_rng(0)
    arrays = {
        "stem_kernel": random.standard_normal((8, 3, 4, 4)) / 7,
        "head_kernel": random.standard_normal((7, 8, 2, 2)) / 6,
        "grid": np.indices((8, 8))[::-1].reshape(2, 64),
    }
    for name, array in arrays.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float32), name))
    return model


def write(target: Path) -> None:
    onnx.save(detector(), target)
