"""Writes docs/operators.md from the registry: python -m benchmarks.operator_table"""

from itertools import groupby
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from onnx2trt_layers.lowering.operators import Operator, list_operators
from onnx2trt_layers.lowering.registry import ANY_DOMAIN, built_in

PAGE = Path(__file__).resolve().parents[1] / "docs" / "operators.md"
#: From this heading on, the page depends on the installed onnx and onnxruntime.
BODIES = "## By their function bodies"
RELEASES = [
    f"{module.__name__} {'.'.join(module.__version__.split('.')[:2])} "
    for module in (onnx, onnxruntime)
]

_DOMAIN_NAMES = {"": "ai.onnx", ANY_DOMAIN: "any (`*`): TensorRT plugins"}
_INTRODUCTION = """\
# Operators

`make docs` writes this page from the registry, and `onnx2trt-layers ops` prints the same list
for your installation. A listed operator can still be refused for an attribute, a type or a shape
that no engine can hold: `onnx2trt-layers check model.onnx` lists such nodes with their reasons.
[Plugin nodes](plugin-nodes.md) says what the nodes of TensorRT plugins compute.
"""
_WAYS_OUT = """Convert the model as it was
before onnxruntime's optimizer, or [write a converter](converters.md)."""


def page() -> str:
    operators = list_operators([built_in()])
    own = [operator for operator in operators if operator.served_by == "converter"]
    expanded = [operator for operator in operators if operator not in own]
    defined = {each.name for each in get_all_operator_schema() if each.domain == "com.microsoft"}
    refused = defined - {operator.name for operator in own if operator.domain == "com.microsoft"}
    return (
        f"{_INTRODUCTION}\n## By a converter\n\n{_table(own)}\n{BODIES}\n\n"
        f"{RELEASES[0]}defines these by other operators, into which they are "
        f"expanded. So are a model's own functions.\n\n{_table(expanded)}\n"
        f"## Refused in com.microsoft\n\n{RELEASES[1]}defines these too, and they have no "
        f"converter. {_WAYS_OUT}\n\n{', '.join(sorted(refused))}\n"
    )


def _table(operators: list[Operator]) -> str:
    def row_of(operator: Operator) -> tuple[str, str]:
        domain = _DOMAIN_NAMES.get(operator.domain, operator.domain)
        return domain, "" if operator.domain else operator.name[0]

    rows = [
        f"| {domain} | {', '.join(operator.name for operator in group)} |\n"
        for (domain, _), group in groupby(operators, row_of)
    ]
    return "".join(["| Domain | Operators |\n|---|---|\n", *rows])


if __name__ == "__main__":
    PAGE.write_text(page())
