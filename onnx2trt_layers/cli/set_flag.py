"""Reads `--set NAME=VALUE`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from onnx2trt_layers.errors import UsageError


def parse_constants(specs: Iterable[str]) -> dict[str, Any]:
    constants: dict[str, Any] = {}
    for spec in specs:
        name, _, text = (part.strip() for part in spec.rpartition("="))
        if not name or not text:
            raise UsageError(f"Cannot read --set '{spec}'. Write name=true, name=3 or name=[1,2].")
        if name in constants:
            raise UsageError(f"--set gives '{name}' twice.")
        constants[name] = _value(text)
    return constants


def _value(text: str) -> Any:
    from onnx2trt_layers.accuracy.inputs.files import only_array

    if (path := Path(text).expanduser()).suffix in (".npy", ".npz", ".pb"):
        return only_array(path)[1]
    try:
        items = json.loads(f"[{text.lower()}]")
    except ValueError:
        raise UsageError(
            f"Cannot read the value '{text}' of --set. Write true, a number such as 0.5, a list "
            "such as [1,2], or the name of an .npy file."
        ) from None
    return items[0] if len(items) == 1 else items
