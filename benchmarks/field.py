"""What a checked `convert --fp16` of each field model costs, beside a check with the parser.

The peer builds in FP32 with NVIDIA's parser, for the same shape ranges, and runs its engine and
onnxruntime once each. Both sides run in a fresh process, on the same cores.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

#: The cores that each model gets, of 16.
_CORES = {
    **dict.fromkeys(("resnet50", "yolo11s", "vit_base", "bert_base", "t5_encoder", "conformer"), 1),
    **{"sam_encoder": 2, "whisper_encoder": 2, "dit": 2, "sd_unet": 4},
}


class Cost(NamedTuple):
    seconds: float
    peak_gib: float
    output: str


def _measure(cores: Sequence[int], *arguments: object) -> Cost:
    command = ["taskset", "-c", ",".join(map(str, cores)), sys.executable, *map(str, arguments)]
    with tempfile.TemporaryDirectory() as kernels:  # Neither side finds compiled kernels.
        environment, start = os.environ | {"ONNX2TRT_KERNEL_CACHE": kernels}, time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:
            output, usage = child.stdout.read() if child.stdout else "", os.wait4(child.pid, 0)[2]
        return Cost(time.perf_counter() - start, usage.ru_maxrss / 2**20, output)


def _compare(model: Path, cores: Sequence[int]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        flags = "--fp16", "--json", "-q", "-o", Path(folder, "engine")
        ours = _measure(cores, "-m", "onnx2trt_layers", "convert", model, *flags)
    report = json.loads(ours.output)
    if not (accuracy := report.get("accuracy")) or "inputs" not in report:
        return f"| {model.stem} | {len(cores)} | failed in {ours.seconds:.0f} s: {ours.output} |"
    ranges = {each["name"]: each["shapes"] for each in report["inputs"]}
    peer = _measure(cores, "-m", "benchmarks.parser_check", model, json.dumps(ranges))
    figures = (
        f"{a:.1f} | {b:.1f} | {a / b:.2f}"
        for a, b in ((ours.seconds, peer.seconds), (ours.peak_gib, peer.peak_gib))
    )
    verdict = f"{accuracy['outcome']} on {accuracy['device']}" + (
        "" if peer.output else "; no peer"
    )
    return f"| {model.stem} | {len(cores)} | {verdict} | {' | '.join(figures)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as `python -m models.field_models` fills it")
    parser.add_argument("names", nargs="*", default=list(_CORES))
    arguments, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))
    is_wide = len(cores) >= sum(_CORES[name] for name in arguments.names)
    shares = {
        name: [cores.pop() for _ in range(_CORES[name])] if is_wide else cores
        for name in arguments.names
    }

    def compare(name: str) -> None:
        print(_compare(arguments.folder / f"{name}.onnx", shares[name]), flush=True)

    print("| Model | Cores | Check | Ours, s | Peer, s | Ratio | Ours, GiB | Peer, GiB | Ratio |")
    print("|---" * 9 + "|", flush=True)
    with ThreadPoolExecutor(len(shares) if is_wide else 1) as pool:
        list(pool.map(compare, shares))


if __name__ == "__main__":
    main()
