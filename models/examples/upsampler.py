"""Writes upsampler.onnx, which uses each core family: python -m models.examples.upsampler"""

from pathlib import Path

import numpy as np
import onnx

TEXT = """
<ir_version: 8, opset_import: ["" : 17]>
upsampler (uint8[batch, height, width, 3] image) => (float[batch, 3, ?, ?] upsampled)
<int64[3] reverse = {2, 1, 0}, int64[8] border = {0, 0, 1, 1, 0, 0, 1, 1}, float full = {255}>
{
    [to_rgb] rgb = Gather <axis = 3> (image, reverse)
    [channels_first] planes = Transpose <perm = [0, 3, 1, 2]> (rgb)
    [to_float] floats = Cast <to = 1> (planes)
    [normalize] normalized = Div (floats, full)
    [pad] padded = Pad <mode = "edge"> (normalized, border)
    [conv] features = Conv (padded, conv_kernel)
    [relu] active = Relu (features)
    [upsample] upsampled = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1]> (active, up_kernel)
}
"""


def upsampler() -> onnx.ModelProto:
    model, random = onnx.parser.parse_model(TEXT), np.random.default_rng(0)
    for name, shape in {"conv_kernel": (8, 3, 3, 3), "up_kernel": (8, 3, 4, 4)}.items():
        weights = random.standard_normal(shape, np.float32) / 4
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


if __name__ == "__main__":
    onnx.save(upsampler(), Path(__file__).with_suffix(".onnx"))
