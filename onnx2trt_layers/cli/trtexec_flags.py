"""Rewrites the flags of trtexec and Polygraphy as ours, or explains why they do not apply."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import typer
from typer.core import TyperCommand

from onnx2trt_layers.cli.outcome import reporting_errors
from onnx2trt_layers.cli.shape_flags import NEXT_PROFILE, SHAPE_FLAGS, is_shapes
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.limits import TUNING_SECONDS

#: After --tune, a word such as 60s or 1,5 is a mistyped time, and no model.
_NUMBER = re.compile(r"[-+]?[\d.,]+(e\d+|[smh]|min|sec)?")
_SPELLINGS = {
    "--saveEngine": "--output",
    "--builderOptimizationLevel": "--optimization-level",
    "--builder-optimization-level": "--optimization-level",
    "--computeCapabilities": "--compute-capabilities",
    "--timingCacheFile": "--timing-cache",
    "--load-inputs": "--inputs",
    "--external-data-dir": "--external-data",
    **{name: names[0] for names in SHAPE_FLAGS for name in names},
}


def _each(reasons: dict[str, str]) -> dict[str, str]:
    return {flag: reason for flags, reason in reasons.items() for flag in flags.split()}


#: Without these the engine computes the same. Those that end in = take a value.
_IGNORED = _each(
    {
        "--stronglyTyped --strongly-typed": "every network is strongly typed",
        "--explicitBatch": "the batch axis is always explicit",
        "--skipInference --buildOnly": "nothing is timed, and --no-verify skips the check",
        "--load-timing-cache= --save-timing-cache=": "--timing-cache FILE both loads and saves one",
        "--noDataTransfers --useCudaGraph --useSpinWait --warmUp= --duration= --iterations= "
        "--avgRuns=": "nothing is timed",
        "--verbose": "TensorRT's messages go to the Python logger onnx2trt_layers.tensorrt",
        "--convert-to=": "the result is always an engine",
    }
)
#: Ignoring these would give another engine than the one that was asked for.
_REFUSED = _each(
    {
        "--fp8 --int4 --calib --calibration-cache": (
            "a strongly typed network is quantized only where the model says so. Quantize the "
            "model first, with QuantizeLinear and DequantizeLinear nodes"
        ),
        "--best": "the builder does not choose types. Use --fp16, or a quantized model",
        "--layerPrecisions --layerOutputTypes --precisionConstraints --layer-precisions "
        "--precision-constraints": "use --keep-fp32 with --fp16",
        "--inputIOFormats --outputIOFormats": "inputs and outputs keep the model's types",
        "--loadEngine": "this command makes engines. To check one, use onnx2trt-layers verify",
        "--loadInputs": "raw files have no types or shapes. Use --inputs with .npz or .npy files",
        "--plugins --staticPlugins --dynamicPlugins": (
            "plugin libraries are not loaded. For a converter in Python, use --plugin FILE.py"
        ),
        "--useDLACore --allowGPUFallback --use-dla --sparsity --sparse-weights "
        "--stripWeights --versionCompatible --version-compatible "
        "--hardwareCompatibilityLevel --hardware-compatibility-level "
        "--tacticSources --tactic-sources": (
            "for this builder setting, call populate_network() and build the network yourself"
        ),
    }
)


class TranslatingCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with reporting_errors("--json" in args):
            return super().parse_args(ctx, list(translate(args)))


def translate(args: Sequence[str]) -> Iterator[str]:
    words, profile = deque(args), -1
    flags = {word.partition("=")[0] for word in args}
    ranged = not flags.isdisjoint({"--minShapes", "--optShapes", "--maxShapes"})

    def value() -> str:
        if not equals and not words:
            raise UsageError(f"{flag} needs a value.")
        return inline if equals else words.popleft()

    while words:
        word = words.popleft()
        flag, equals, inline = word.partition("=")
        if word == "--":
            yield from (word, *words)
            return
        if flag in _REFUSED:
            raise UsageError(f"{flag} does not apply: {_REFUSED[flag]}.")
        if reason := _IGNORED.get(flag) or _IGNORED.get(f"{flag}="):
            if flag not in _IGNORED and value() != "trt" and flag == "--convert-to":
                raise UsageError(f"{flag} can only be trt: {reason}.")
            _say_ignored(flag, reason)
        elif flag == "--shapes" and ranged and "--onnx" in flags:
            value()
            _say_ignored(flag, "beside ranges, trtexec uses it only for timing")
        elif flag == "--onnx":
            yield value()
        elif word == "--tune" and not (words and _NUMBER.fullmatch(words[0])):
            yield f"--tune={TUNING_SECONDS}"
        elif flag == "--noTF32":
            yield "--no-tf32"
        elif flag == "--useGpu":
            yield "--compute-capabilities=current"
        elif flag in ("--memPoolSize", "--pool-limit"):
            yield f"--workspace={_workspace(flag, value())}"
        elif flag == "--profile":
            profile += 1
            if value() != str(profile):
                raise UsageError("Number the profiles in order: --profile 0, then --profile 1.")
            yield from (f"{names[0]}={NEXT_PROFILE}" for names in SHAPE_FLAGS if profile)
        elif ours := _SPELLINGS.get(flag):
            given = [value()]
            while ours.endswith("-shapes") and words and is_shapes(words[0]):
                given.append(words.popleft())
            yield f"{ours}={' '.join(given)}"
        else:
            yield word


def _say_ignored(flag: str, reason: str) -> None:
    typer.echo(f"Ignoring {flag}: {reason}.", err=True)


def _workspace(flag: str, pools: str) -> str:
    pool, _, size = pools.partition(":")
    if pool.lower() != "workspace" or "," in size:
        raise UsageError(f"Only the workspace can be limited, as in {flag} workspace:512M.")
    in_bytes = flag == "--pool-limit" and size[-1:].isdigit()  # trtexec's plain numbers are MiB.
    return f"{size}B" if in_bytes else size
