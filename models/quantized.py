"""Quantized and FP16 copies of float models, made with onnxruntime's own tools."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray


def images(count: int, seed: int = 0) -> Iterator[NDArray[np.float32]]:
    """Seeded pictures with detail at several scales, as photographs have."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        layers = (
            np.kron(random.standard_normal((1, 3, cells, cells)), np.ones((224 // cells,) * 2))
            for cells in (7, 28, 224)
        )
        yield np.asarray(sum(layers) / np.sqrt(3), np.float32)


class _Calibration:
    def __init__(self, name: str) -> None:
        self._name, self._images = name, images(8)

    def get_next(self) -> dict[str, NDArray[np.float32]] | None:
        return next(({self._name: image} for image in self._images), None)


def static(
    source: Path,
    target: Path,
    *,
    form: str = "QDQ",
    unsigned: bool = False,
    symmetric: bool = False,
    float_bias: bool = False,
) -> None:
    from onnxruntime import quantization as q

    kind = q.QuantType.QUInt8 if unsigned else q.QuantType.QInt8
    extra: dict[str, Any] = {"ActivationSymmetric": symmetric, "QuantizeBias": not float_bias}
    model = onnx.load(source)
    for node in [node for node in model.graph.node if node.op_type == "Constant"]:
        model.graph.initializer.append(node.attribute[0].t)  # The quantizer wants weights there.
        model.graph.initializer[-1].name = node.output[0]
        model.graph.node.remove(node)
    q.quantize_static(
        model,
        target,
        _Calibration(model.graph.input[0].name),
        quant_format=q.QuantFormat[form],
        per_channel=symmetric,
        activation_type=kind,
        weight_type=kind,
        extra_options=extra,
    )


def dynamic(source: Path, target: Path) -> None:
    from onnxruntime import quantization as q

    q.quantize_dynamic(onnx.load(source), target, weight_type=q.QuantType.QUInt8)


def half(source: Path, target: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = convert_float_to_float16(onnx.load(source), keep_io_types=True)
    target.write_bytes(model.SerializeToString())


def four_bit(source: Path, target: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=False)
    quantizer.process()
    target.write_bytes(quantizer.model.model.SerializeToString())
