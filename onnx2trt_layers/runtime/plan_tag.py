"""What a plan's name says of it: the model's own types, and the settings that a check needs.

docs/api.md describes the format.
"""

import base64
import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from onnx2trt_layers.errors import EngineError, UsageError
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.target.tensorrt import Plan

_PREFIX = "onnx2trt-layers:"
_VERSION = 2
_LONGEST_NAME, _ROOM_FOR_RUNNER = 4096, 512
#: Asked what memory some shapes need, TensorRT-RTX 1.6.1 gives nonsense if the plan has a
#: conditional. If it has a loop, the answer is plausible but the next run may be wrong.
MEMORY_BY_SHAPE = "memory_by_shape"


def make_tag(tensors: Mapping[str, Any], attempt: Attempt, seed: str | None = None) -> str:
    """Makes a plan's name. `tensors` are those whose name or type in it is not the model's."""
    tag, settings = {"version": _VERSION, "tensors": tensors}, attempt.settings
    tag |= {"seed": seed} if seed else {}
    stored = {name: getattr(settings, name) for name in ("precision", "fallback", "cache_length")}
    # Without the nodes in FP32 a check expects more rounding, but still the right precision.
    for kept in ([*settings.keep_fp32, *attempt.fp32_nodes], settings.keep_fp32, ()):
        given = stored | {"keep_fp32": kept, "forms": settings.forms}
        name = _PREFIX + json.dumps(tag | {"settings": {k: v for k, v in given.items() if v}})
        if len(name) < _LONGEST_NAME - _ROOM_FOR_RUNNER:
            return name
    return _PREFIX + json.dumps(tag)


def with_entry(plan_name: str, key: str, value: object) -> str:
    """With a further key, if there is room for it."""
    name = _PREFIX + json.dumps(read_tag(plan_name) | {key: value})
    return name if len(name) < _LONGEST_NAME else plan_name


def packed(data: object) -> str:
    """Compresses plain data, as a plan's name has little room."""
    return base64.b64encode(zlib.compress(json.dumps(data, default=int).encode(), 9)).decode()


def unpacked(text: str) -> Any:
    """Undoes `packed`. Gives None for a text that is empty or damaged."""
    try:
        return json.loads(zlib.decompress(base64.b64decode(text)))
    except (ValueError, zlib.error):
        return None


def find_tag(plan: Plan) -> str:
    """The name of a plan of ours, from its bytes; else an empty one."""
    found = re.search(_PREFIX.encode() + rb"(\{[ -~]{0,%d})" % _LONGEST_NAME, plan)
    text = "" if found is None else bytes(found[1]).decode()
    try:
        return _PREFIX + text[: json.JSONDecoder().raw_decode(text)[1]]
    except ValueError:
        return ""


def with_recipe(plan_name: str, recipe: Mapping[str, Any]) -> str:
    """The tag of a refittable plan."""
    tag: dict[str, Any] = read_tag(plan_name) | {"refit": recipe}
    if len(_PREFIX + json.dumps(tag)) >= _LONGEST_NAME:
        tag.get("settings", {}).pop("keep_fp32", None)
    if len(name := _PREFIX + json.dumps(tag)) >= _LONGEST_NAME:
        raise UsageError(
            "A refittable plan must remember the settings of each node, and these are too many. "
            "Use patterns in --keep-fp32, or leave out --tune, --picks or --max-error."
        )
    return name


def read_tag(plan_name: str) -> dict[str, Any]:
    """Gives a plan's tag in the current format, or nothing for another tool's plan."""
    if not plan_name.startswith(_PREFIX):
        return {}
    tag = json.loads(plan_name.removeprefix(_PREFIX))
    if tag["version"] > _VERSION:
        raise EngineError("The engine was made by a newer onnx2trt-layers. Upgrade to load it.")
    return _from_version_1(tag) if tag["version"] == 1 else dict(tag)


def _from_version_1(tag: dict[str, Any]) -> dict[str, Any]:
    """Gathers the forms, of which two stood among the settings and the others beside them."""
    settings, forms = tag.setdefault("settings", {}), tag.pop("forms", {})
    for choice in settings.keys() & {"quantization", "deconvolution"}:
        forms[choice] = settings.pop(choice)
    settings["forms"] = forms
    return tag | {"version": _VERSION}


def settings_of(plan_name: str, given: Settings) -> Settings:
    """The settings that a plan was built with, as far as it says and `given` leaves them open."""
    stored = read_tag(plan_name).get("settings", {})
    return replace(
        given,
        precision=given.precision or stored.get("precision"),
        keep_fp32=given.keep_fp32 or tuple(stored.get("keep_fp32", ())),
        fallback=given.fallback or stored.get("fallback"),
        cache_length=stored.get("cache_length"),
        forms={**stored.get("forms", {}), **given.forms},
    )
