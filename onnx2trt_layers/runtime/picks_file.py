"""What the tuner picked, as a file with which any machine builds the same engine.

docs/speed.md describes the format.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.files import PICKS, write_atomically
from onnx2trt_layers.network.settings import PRECISIONS

_FORMAT, _VERSION = "onnx2trt-layers picks", 1


@dataclass(frozen=True)
class Picks:
    precision: str | None
    compute_capabilities: tuple[str, ...]
    #: Each a choice, a node, and its form.
    forms: tuple[tuple[str, ...], ...]

    def write(self, path: Path) -> None:
        write_atomically(path, self.serialized(), PICKS)

    def serialized(self) -> bytes:
        forms: dict[str, dict[str, str]] = {}
        for choice, node, form in self.forms:
            forms.setdefault(choice, {})[node] = form
        document = {
            "format": _FORMAT,
            "version": _VERSION,
            "precision": self.precision,
            "compute_capabilities": self.compute_capabilities,
            "forms": forms,
        }
        return f"{json.dumps(document, indent=2)}\n".encode()


def read_picks(path: Path) -> Picks:
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read the picks '{path}': {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The picks '{path}' are not JSON: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise UsageError(f"'{path}' is not a file that --tune wrote.")
    if isinstance(version := document.get("version"), int) and version > _VERSION:
        raise UsageError(
            f"The picks '{path}' are from a newer onnx2trt-layers. Upgrade to use them."
        )
    precision, names, forms = map(document.get, ("precision", "compute_capabilities", "forms"))
    is_valid = {
        "version": version == _VERSION,
        "precision": precision in PRECISIONS,
        "compute_capabilities": isinstance(names, list) and all(isinstance(n, str) for n in names),
        "forms": isinstance(forms, dict) and all(map(_maps_to_texts, forms.values())),
    }
    for key in (key for key, valid in is_valid.items() if not valid):
        raise UsageError(f"In the picks '{path}', '{key}' is missing or wrong. Tune again.")
    listed = (
        (c, node, form) for c, nodes in document["forms"].items() for node, form in nodes.items()
    )
    return Picks(precision, tuple(document["compute_capabilities"]), tuple(listed))


def _maps_to_texts(nodes: Any) -> bool:
    return isinstance(nodes, dict) and all(isinstance(form, str) for form in nodes.values())
