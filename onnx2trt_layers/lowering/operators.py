"""Which operators convert: those in the registry, and those that ONNX defines by others."""

from collections.abc import Iterable
from dataclasses import dataclass

import onnx

from onnx2trt_layers.lowering.registry import Registry
from onnx2trt_layers.lowering.schemas import has_function_body
from onnx2trt_layers.passes.internal_nodes import INTERNAL


@dataclass(frozen=True, order=True)
class Operator:
    domain: str
    name: str
    #: "converter", or "function body" for one that is expanded into other operators.
    served_by: str


def list_operators(registries: Iterable[Registry]) -> list[Operator]:
    schemas = filter(has_function_body, onnx.defs.get_all_schemas())
    served = {(schema.domain, schema.name): "function body" for schema in schemas}
    served |= {(each.domain, each.op): "converter" for registry in registries for each in registry}
    return sorted(Operator(*key, how) for key, how in served.items() if key[0] != INTERNAL)
