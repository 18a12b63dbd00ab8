"""Suppression of 8,400 boxes of 80 classes beside torchvision's: python -m benchmarks.suppression

Ours starts from all scores. `batched_nms` is handed only those above the threshold, for the whole
batch in one call. A time is that of a call with everything on the GPU, until its result is there.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
import torchvision

import onnx2trt_layers
from benchmarks.gpu import require_gpu
from onnx2trt_layers.network import Array
from onnx2trt_layers.runtime.timing import in_turns
from onnx2trt_layers.target import cuda

BOXES, CLASSES, KEPT, LEAST_SCORE, IOU = 8400, 80, 100, 0.25, 0.5
#: The objects in a picture, and the candidates on each.
SCENES = (20, 10), (50, 20), (200, 25)
_PLUGIN = f"""
    count, kept, chances, labels = EfficientNMS_TRT
        <score_threshold = {LEAST_SCORE}, iou_threshold = {IOU}, max_output_boxes = {KEPT}>
        (boxes, scores)"""


def suppression(batch: int) -> onnx.ModelProto:
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        nms (float[{batch}, {BOXES}, 4] boxes, float[{batch}, {BOXES}, {CLASSES}] scores)
            => (count, kept, chances, labels) {{ {_PLUGIN} }}""")


def scene(batch: int, objects: int, each: int) -> dict[str, Array]:
    random = np.random.default_rng(0)
    centres, sides = (random.uniform(*ends, (batch, BOXES, 2)) for ends in ((0, 640), (10, 120)))
    scores = random.uniform(0, 0.05, (batch, BOXES, CLASSES))
    for image in range(batch):
        for at in random.permutation(BOXES)[: objects * each].reshape(objects, each):
            centre, size = centres[image, at[0]], sides[image, at[0]]
            centres[image, at] = centre + random.normal(0, 0.08, (each, 2)) * size
            sides[image, at] = size * random.uniform(0.8, 1.2, (each, 2))
            scores[image, at, random.integers(CLASSES)] = random.uniform(0.26, 1, each)
    boxes = np.concatenate([centres - sides / 2, centres + sides / 2], -1)
    return {"boxes": boxes.astype(np.float32), "scores": scores.astype(np.float32)}


def milliseconds(call: Callable[[], Any]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1000


def compare(engine: onnx2trt_layers.Engine, feeds: dict[str, Array]) -> str:
    tensors = {name: torch.from_numpy(array).cuda() for name, array in feeds.items()}
    images, numbers, labels = (tensors["scores"] > LEAST_SCORE).nonzero().T
    boxes, scores = tensors["boxes"][images, numbers], tensors["scores"][images, numbers, labels]
    theirs = partial(torchvision.ops.batched_nms, boxes, scores, images * CLASSES + labels, IOU)
    found = {name: torch.from_dlpack(x) for name, x in engine.run(tensors).items()}
    ours = partial(engine.run, tensors, stream=torch.cuda.current_stream())
    times = map(statistics.median, in_turns([partial(milliseconds, f) for f in (ours, theirs)]))
    # In FP64: it moves each class to a place of its own, which in FP32 rounds the corners.
    kept = torchvision.ops.batched_nms(
        boxes.double(), scores.double(), images * CLASSES + labels, IOU
    )
    is_same = all(
        torch.equal(chances[:count], scores[kept[images[kept] == image]][:KEPT])
        for image, (count, chances) in enumerate(zip(found["count"], found["chances"], strict=True))
    )
    return " | ".join([*(f"{ms:.3f}" for ms in times), "yes" if is_same else "NO"])


def main() -> None:
    require_gpu()
    print(f"{cuda.device_name()}, torchvision {torchvision.__version__}, in ms")
    print("| Batch | Candidates an image | EfficientNMS_TRT | batched_nms | Same detections |")
    print("|---|---|---|---|---|")
    for batch in (1, 8):
        engine = onnx2trt_layers.convert(suppression(batch), verify=False)
        for objects, each in SCENES:
            print(
                f"| {batch} | {objects * each} | {compare(engine, scene(batch, objects, each))} |"
            )


if __name__ == "__main__":
    main()
