"""Writes docs/operators.md from the registry: python -m benchmarks.operator_table"""

from itertools import groupby
from pathlib import Path

import onnx

from onnx2trt_layers.lowering.operators import Operator, list_operators
from onnx2trt_layers.lowering.registry import ANY_DOMAIN, built_in

PAGE = Path(__file__).resolve().parents[1] / "docs" / "operators.md"
#: From this heading on, the page depends on the installed onnx.
BODIES = "## By their function bodies"

_DOMAIN_NAMES = {"": "ai.onnx", ANY_DOMAIN: "any (`*`): TensorRT plugins"}
_INTRODUCTION = """\
# Operators

`make docs` writes this page from the registry, and `onnx2trt-layers ops` prints the same list
for your installation. A listed operator can still be refused for an attribute, a type or a shape
that no engine can hold: `onnx2trt-layers check model.onnx` lists such nodes with their reasons.
"""


def onnx_release(version: str) -> str:
    return f"onnx {'.'.join(version.split('.')[:2])} "


def page() -> str:
    operators = list_operators([built_in()])
    own = [operator for operator in operators if operator.served_by == "converter"]
    expanded = [operator for operator in operators if operator not in own]
    return (
        f"{_INTRODUCTION}\n## By a converter\n\n{_table(own)}\n{BODIES}\n\n"
        f"{onnx_release(onnx.__version__)}defines these by other operators, into which they are "
        f"expanded. So are a model's own functions.\n\n{_table(expanded)}"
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
