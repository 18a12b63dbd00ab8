"""Lets one wish for shapes stand for many inputs: by a pattern, or by the name of an axis."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.frontend.graph import Declared
from onnx2trt_layers.runtime.profiles import ShapeRequest, Shapes


def only(request: ShapeRequest, names: Collection[str]) -> ShapeRequest:
    return ShapeRequest(*({n: end[n] for n in end if n in names} for end in request))


def by_input(request: ShapeRequest, inputs: Sequence[Declared]) -> ShapeRequest:
    """With None for each axis that is left open. Names that mean nothing here stay as they are."""
    return ShapeRequest(*(_by_input(end, inputs) for end in request))


def _by_input(given: Shapes, inputs: Sequence[Declared]) -> Shapes:
    """An input's own name goes before a pattern, and that before an axis."""
    names, axes = [declared.name for declared in inputs], axis_names(inputs)
    found: dict[str, Any] = {}
    sizes: dict[str, int] = {}
    for key, shape in given.items():
        pattern = re.compile(".*".join(map(re.escape, key.split("*"))), re.DOTALL)
        if key in axes and key not in names:
            if len(shape) != 1:
                raise UsageError(f"'{key}' is an axis, so give one number for it.")
            sizes[key] = shape[0]
        elif key not in names and (matches := list(filter(pattern.fullmatch, names))):
            found |= {name: shape for name in matches if name not in given}
        else:
            found[key] = shape
    for declared in inputs:
        own = declared.shape or ()
        if declared.name not in found and not sizes.keys().isdisjoint(own):
            found[declared.name] = tuple(sizes.get(n) if isinstance(n, str) else n for n in own)
    return found


def axis_names(inputs: Sequence[Declared]) -> list[str]:
    labels = (size for declared in inputs for size in declared.shape or ())
    return list(dict.fromkeys(label for label in labels if isinstance(label, str)))


def names_typical_shapes(request: ShapeRequest, inputs: Sequence[Declared]) -> bool:
    """To fix an axis says nothing of the others."""
    axes = axis_names(inputs)
    return any(key not in axes or request.min.get(key) != n for key, n in request.opt.items())
