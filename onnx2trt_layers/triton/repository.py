"""Makes the configuration of a model for Triton Inference Server, and keeps the user's edits."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from google.protobuf.text_encoding import CEscape, CUnescape

from onnx2trt_layers.errors import ConversionError, Error, UsageError
from onnx2trt_layers.runtime.bundle import is_bundle
from onnx2trt_layers.runtime.engine import Engine, inspect_engine
from onnx2trt_layers.runtime.profiles import Profile
from onnx2trt_layers.runtime.report import Report, TensorReport
from onnx2trt_layers.triton import pbtxt

_log = logging.getLogger(__name__)
_TYPES = {name: name.upper() for name in ("bool", "uint8", "int8", "int32", "int64")}
_TYPES |= {"float16": "FP16", "bfloat16": "BF16", "float32": "FP32"}
# Above a batch size of 0 Triton joins requests, which is wrong for a model that mixes its rows.
_NEW = '# The plan needs TensorRT.\nname: "{}"\nplatform: "tensorrt_plan"\nmax_batch_size: 0\n'

Edit = tuple[int, int, str]


def read_config(path: Path) -> tuple[str, pbtxt.Field]:
    """Reads the configuration that is there, or begins one. Refuses one that cannot be updated."""
    try:
        text = path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""
        text = text if text.strip() else _NEW.format(_escaped(path.parent.name))
        config = pbtxt.parse(text := text.removesuffix("\n") + "\n")
        for backend in config.get("platform") + config.get("backend"):
            if _unquoted(backend) not in ("tensorrt_plan", "tensorrt", ""):
                raise ValueError(f"it serves a model with {backend}, not a TensorRT plan")
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot update '{path}': {error}. Mend it, or move it away.") from None
    return text, config


def updated_config(path: Path, earlier_plan: Path, engine: Engine) -> bytes:
    """Gives the configuration at `path`, with what follows from `engine` brought up to date.

    A value that the earlier plan does not explain is the user's edit, and stays while it fits.
    """
    report = engine.report
    assert report is not None
    if is_bundle(engine._plan):
        raise ConversionError(
            "Triton loads one plan, and this model is cut into stages or branches. Convert a "
            "detector with --pad-outputs N and a merged decoder with --set, or use -o instead."
        )
    (text, config), earlier = read_config(path), None
    with suppress(Error):
        earlier = inspect_engine(earlier_plan, "auto") if path.exists() else None
    edits = [
        *_tensors(config, "input", report.inputs, earlier.inputs if earlier else ()),
        *_tensors(config, "output", report.outputs, earlier.outputs if earlier else ()),
        *_profiles(config, report.profiles, earlier.profiles if earlier else ()),
    ]
    text = pbtxt.edited(text, edits)
    _warn(report, path, _batch_size(config))
    text = re.sub(r"(?m)^(# The plan needs )TensorRT[\w .-]*\.", rf"\g<1>{report.tensorrt}.", text)
    return text.encode(errors="surrogateescape")


def _tensors(
    config: pbtxt.Field, side: str, now: Sequence[TensorReport], earlier: Sequence[TensorReport]
) -> Iterator[Edit]:
    tensors, before = ({t.plan_name or t.name: t for t in each} for each in (now, earlier))
    listed = {_unquoted("".join(entry.get("name"))): entry for entry in config.all(side)}
    yield from ((e.start, e.end, "") for name, e in listed.items() if name not in tensors)
    is_batched = _batch_size(config) > 0
    for name, tensor in tensors.items():
        if tensor.plan_dtype not in _TYPES or not tensor.shape or 0 in tensor.shape:
            raise ConversionError(
                f"Triton cannot serve '{tensor.name}', which is {tensor.dtype}{list(tensor.shape)}."
                " Export it with one of Triton's types, and the shape [1] in place of a scalar."
            )
        dims = _dims(tensor, is_batched)
        fields = {"data_type": f"TYPE_{_TYPES[tensor.plan_dtype]}", "dims": _list(dims)}
        fields["is_shape_tensor"] = "true" * (tensor.values is not None)
        if (entry := listed.get(name)) is None:
            if side == "input" or name not in before or not listed:  # Outputs may be left out.
                lines = "".join(f"  {key}: {value}\n" for key, value in fields.items() if value)
                yield _appended(config, f'{side} {{\n  name: "{_escaped(name)}"\n{lines}}}\n')
            continue
        del fields["dims"]
        for key, value in fields.items():
            yield from _set(entry, key, value)
        # With a reshape, `dims` is what the clients send.
        owner, key = (entry.all("reshape")[0], "shape") if entry.all("reshape") else (entry, "dims")
        given = owner.get(key)
        is_edited = name in before and given != _dims(before[name], is_batched)
        fits = len(given) == len(dims) and all(
            size in ("-1", other) for size, other in zip(dims, given, strict=True)
        )
        if given != dims and not (is_edited and fits):
            yield from _set(owner, key, _list(dims))


def _profiles(
    config: pbtxt.Field, now: Sequence[Profile], earlier: Sequence[Profile]
) -> Iterator[Edit]:
    wanted, valid = _to_list(now), {str(number) for number in range(len(now))}
    if not config.all("instance_group") and wanted not in ([], _to_list(earlier)):
        group = f"instance_group {{\n  kind: KIND_GPU\n  profile: {_list(wanted)}\n}}\n"
        yield _appended(config, group)
    for each in config.all("instance_group"):
        given = each.get("profile")
        if given == _to_list(earlier) or not valid.issuperset(map(_unquoted, given)):
            yield from _set(each, "profile", _list(wanted) if wanted else "")


def _to_list(profiles: Sequence[Profile]) -> list[str]:
    """Triton would never pick a static profile over the range that is tuned for the same shapes."""
    is_needed = profiles[1:] not in ((), tuple(first.at_opt() for first in profiles[:1]))
    return [f'"{number}"' for number in range(len(profiles)) if is_needed]


def _warn(report: Report, path: Path, batch_size: int) -> None:
    if "RTX" in report.tensorrt:
        _log.warning(
            "Triton's TensorRT backend does not load plans of TensorRT-RTX. To serve this model, "
            "convert it with --tensorrt tensorrt, in the release that your Triton has."
        )
    rows = [[e.max[0] for n, e in p.shapes.items() if n not in p.values] for p in report.profiles]
    if batch_size > (largest := max(min(each, default=batch_size) for each in rows)):
        text = "In '%s', max_batch_size is above the engine's %d. Lower it, or raise --max-shapes."
        _log.warning(text, path, largest)


def _set(message: pbtxt.Field, key: str, value: str) -> Iterator[Edit]:
    """Gives a field this value, or removes it for an empty one."""
    new = f"{key}: {value}" if value else ""
    for index, each in enumerate(found := message.all(key)):
        yield each.start, each.end, "" if index else new
    if new and not found:
        yield message.end - 1, message.end - 1, f"  {new}\n"


def _appended(config: pbtxt.Field, text: str) -> Edit:
    return config.end, config.end, text


def _batch_size(config: pbtxt.Field) -> int:
    return max((int(size) for size in config.get("max_batch_size") if size.isdecimal()), default=0)


def _dims(tensor: TensorReport, is_batched: bool) -> list[str]:
    shape = tensor.shape[is_batched and tensor.values is None :]
    return [str(size) if isinstance(size, int) else "-1" for size in shape]


def _list(values: Sequence[str]) -> str:
    return f"[{', '.join(values)}]"


def _escaped(text: str) -> str:
    return str(CEscape(text.encode(errors="replace"), as_utf8=False))


def _unquoted(literal: str) -> str:
    return str(CUnescape(literal[1:-1]).decode(errors="replace"))
