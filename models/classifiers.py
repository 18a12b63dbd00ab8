"""ResNet-18 and MobileNetV2 from timm's weights, in the nodes that PyTorch exports them as.

Writing the graphs here spares a PyTorch install.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class _Writer:
    def __init__(self, weights: Path) -> None:
        from safetensors.numpy import load_file

        self.weights = load_file(weights)
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[TensorProto] = []

    def node(self, op: str, *inputs: Any, **attributes: Any) -> str:
        name = f"{op}_{len(self._nodes)}"
        names = [item if isinstance(item, str) else f"{name}.{i}" for i, item in enumerate(inputs)]
        self._initializers += [
            numpy_helper.from_array(np.asarray(item, np.float32), label)
            for item, label in zip(inputs, names, strict=True)
            if not isinstance(item, str)
        ]
        self._nodes.append(helper.make_node(op, names, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def conv(
        self, x: str, conv: str, norm: str, stride: int = 1, *, depthwise: bool = False
    ) -> str:
        """A convolution with its batch normalization folded in."""
        kernel = self.weights[f"{conv}.weight"]
        gain = self.weights[f"{norm}.weight"] / np.sqrt(self.weights[f"{norm}.running_var"] + 1e-5)
        bias = self.weights[f"{norm}.bias"] - gain * self.weights[f"{norm}.running_mean"]
        return self.node(
            "Conv",
            x,
            kernel * gain[:, None, None, None],
            bias,
            kernel_shape=kernel.shape[2:],
            strides=[stride] * 2,
            pads=[kernel.shape[2] // 2] * 4,
            group=len(kernel) if depthwise else 1,
        )

    def save(self, features: str, head: str, target: Path) -> None:
        pooled = self.node("Flatten", self.node("GlobalAveragePool", features))
        self.node(
            "Gemm", pooled, self.weights[f"{head}.weight"], self.weights[f"{head}.bias"], transB=1
        )
        self._nodes[-1].output[0] = "logits"
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 224, 224])
        logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])
        graph = helper.make_graph(self._nodes, "classifier", [image], [logits], self._initializers)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        target.write_bytes(model.SerializeToString())


def resnet18(weights: Path, target: Path) -> None:
    w = _Writer(weights)
    x = w.node("Relu", w.conv("image", "conv1", "bn1", 2))
    x = w.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        shrinks = f"{block}.downsample.0.weight" in w.weights
        y = w.node("Relu", w.conv(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        y = w.conv(y, f"{block}.conv2", f"{block}.bn2")
        if shrinks:
            x = w.conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = w.node("Relu", w.node("Add", y, x))
    w.save(x, "fc", target)


def mobilenetv2(weights: Path, target: Path) -> None:
    w = _Writer(weights)

    def relu6(x: str) -> str:
        return w.node("Clip", x, 0.0, 6.0)

    x = relu6(w.conv("image", "conv_stem", "bn1", 2))
    x = relu6(w.conv(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1", depthwise=True))
    x = w.conv(x, "blocks.0.0.conv_pw", "blocks.0.0.bn2")
    for stage, (count, stride) in enumerate([(2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1)], 1):
        for index in range(count):
            block = f"blocks.{stage}.{index}"
            y = relu6(w.conv(x, f"{block}.conv_pw", f"{block}.bn1"))
            y = w.conv(
                y, f"{block}.conv_dw", f"{block}.bn2", 1 if index else stride, depthwise=True
            )
            y = w.conv(relu6(y), f"{block}.conv_pwl", f"{block}.bn3")
            x = w.node("Add", y, x) if index else y
    w.save(relu6(w.conv(x, "conv_head", "bn2")), "classifier", target)
