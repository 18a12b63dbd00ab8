"""A digest of everything that an engine and its report depend on."""

import platform
import sys
from dataclasses import replace
from functools import cache
from importlib import metadata
from pathlib import Path

from google.protobuf.message import EncodeError

from onnx2trt_layers import converters
from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.frontend.tensors import extent_of, external_tensors
from onnx2trt_layers.lowering.plugins import installed
from onnx2trt_layers.pipeline.cache.digest import Digest, Uncacheable, sources_digest
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.target import cuda
from onnx2trt_layers.version import __version__

#: They fold constants and compute the reference.
_LIBRARIES = ("numpy", "onnx", "onnxruntime", "onnxruntime-gpu")


def key_of(job: Job) -> str:
    """The options and the GPU are part of it, so an entry only ever answers for the same check.

    The user's passes count by what they made, so whatever they read as they ran is covered too.
    """
    digest, model = Digest(), job.model
    gpu = None if cuda.missing_gpu() else (cuda.device_name(), cuda.compute_capability())
    digest.add([_software(), job.target.name, sys.platform, platform.machine(), gpu])
    options = replace(job.options.with_builder(timing_cache=None), inputs=None, picks=None)
    digest.add(replace(options, external_data=None, cache=None, tensorrt="", passes=()))
    digest.add([job.samples, installed(), model.changes])
    for each in filter(None, (model, model.original)):
        try:
            digest.add(each.proto.SerializeToString(deterministic=True))
        except (EncodeError, ValueError):
            raise Uncacheable("the model is too large to serialize") from None
        for tensor in external_tensors(each.proto):
            try:
                digest.add(each.data.read(extent_of(tensor, each.data)))
            except ConversionError:  # If the model needs it, the conversion says so.
                digest.add(None)
    return digest.hash.hexdigest()


@cache
def _software() -> list[object]:
    """A checkout changes without a new version number, so our source counts too."""
    versions = [found.version for name in _LIBRARIES for found in metadata.distributions(name=name)]
    return [
        __version__,
        versions,
        sources_digest([Path(__file__).parents[2], *converters.__path__]),
    ]
