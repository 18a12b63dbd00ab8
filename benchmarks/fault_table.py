"""Writes docs/faults.md from the catalogue: python -m benchmarks.fault_table"""

from pathlib import Path

from onnx2trt_layers.target.faults import CATALOGUE

PAGE = Path(__file__).resolve().parents[1] / "docs" / "faults.md"

_INTRODUCTION = """\
# Known faults of TensorRT

TensorRT gets some valid networks wrong. The converter avoids those in this table by itself.
Others remain, which [only a run shows](benchmarks.md#random-graphs): convert on the GPU that you
deploy to, where they are [repaired](failures.md#repair), or `verify` there.

`make docs` writes this page from [the catalogue](../onnx2trt_layers/target/faults/), where each
fault has a small model. The faults were found in {found_in}, on H100 and H200 GPUs.
A remedy stays on for every TensorRT and GPU that has not been seen to be free of its fault.
A barrier keeps TensorRT from fusing two layers. After a product it is a zero that the next kernel
must wait for, and elsewhere a copy of the tensor.

| Name | Network | Fault | Remedy |
|---|---|---|---|
"""


def page() -> str:
    entries = sorted(CATALOGUE.values(), key=lambda fault: fault.name)
    found_in = " and ".join(sorted({fault.found_in for fault in entries}))
    rows = (f"| `{f.name}` | {f.network} | {f.symptom} | {f.remedy} |\n" for f in entries)
    introduction = _INTRODUCTION.format(found_in=found_in)
    return "".join([introduction, *rows])


if __name__ == "__main__":
    PAGE.write_text(page())
