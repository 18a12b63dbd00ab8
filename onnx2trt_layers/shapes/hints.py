"""Reads what a model's metadata, and the files of its export, tell about its inputs' sizes.

These are hints: one that is malformed, or that the graph contradicts, is passed over.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnx2trt_layers.frontend.graph import AxisHint, Declared, Model
from onnx2trt_layers.network import dtypes
from onnx2trt_layers.shapes.roles import role_by_name

#: The longest recording that an engine should take, and the typical one.
LONG_SECONDS, _TYPICAL_SECONDS = 30, 3
_FRAMES_A_SECOND = 100
_TABLE_ROWS = 2**17
_LARGEST_FILE, _LARGEST_NUMBER, _LARGEST_SIDE, _MOST_POSITIONS = 2**22, 2**18, 4096, 8192
_SPECTROGRAM = re.compile(r"(?<![a-z])(log)?mel|fbank|spectro|audio_signal|speech|input_features")

Config = Mapping[str, Any]


def with_hints(model: Model) -> Model:
    """Gives the model with a hint for each axis of its inputs about which its files say more."""
    told = {entry.key: _parsed(entry.value) for entry in model.proto.metadata_props}
    config = _beside(model.path, "config.json")
    preprocessor = _beside(model.path, "preprocessor_config.json")
    # Such models take the rows of a table, in their thousands.
    is_table = any(node.domain == "ai.onnx.ml" for node in model.graph.nodes)
    inputs = tuple(
        replace(each, hints=tuple(hints.items()))
        if (hints := _hints(each, config, {**told, **preprocessor}, is_table))
        else each
        for each in model.graph.inputs
    )
    return replace(model, graph=replace(model.graph, inputs=inputs))


def _hints(declared: Declared, config: Config, told: Config, is_table: bool) -> dict[int, AxisHint]:
    if declared.dtype is None or not (shape := declared.shape):
        return {}
    rank, is_float = len(shape), dtypes.is_float(declared.dtype)
    dynamic = ((i, n) for i, n in enumerate(shape) if not isinstance(n, int))
    roles = {i: role_by_name(n or "", i, rank) for i, n in dynamic}
    lengths = [axis for axis, role in roles.items() if role == "length"]
    if is_table and rank <= 2 and list(roles) == [0]:
        return {0: AxisHint("rows", largest=_TABLE_ROWS)}
    if rank == 4 and (is_float or declared.dtype == dtypes.UINT8):
        sides = (1, 2) if shape[3] in (1, 3) else (2, 3)
        pairs = zip(sides, _picture(declared, config, told), strict=False)
        return {axis: hint for axis, hint in pairs if roles.get(axis) == "image"}
    if rank == 3 and is_float and _SPECTROGRAM.search(declared.name.lower()):
        frames = _number(told.get("nb_max_frames")) or LONG_SECONDS * _FRAMES_A_SECOND
        return dict.fromkeys(lengths[-1:], AxisHint(largest=frames))
    rates = (each.get(key) for each in (told, config) for key in ("sampling_rate", "sample_rate"))
    rate = next(filter(None, map(_number, rates)), None)
    if rate and rank <= 3 and is_float and lengths[-1:] == [rank - 1]:
        return {rank - 1: AxisHint("audio", _TYPICAL_SECONDS * rate, LONG_SECONDS * rate)}
    positions = _number(config.get("max_position_embeddings"))
    if positions and rank == 2 and not is_float:
        return dict.fromkeys(lengths, AxisHint(largest=min(positions, _MOST_POSITIONS)))
    return {}


def _picture(declared: Declared, config: Config, told: Config) -> list[AxisHint]:
    """Gives the hints for a height and a width, or none."""
    if sides := _sides(told.get("imgsz")):  # Ultralytics
        return [AxisHint(typical=n, least=_number(told.get("stride"))) for n in sides]
    if sides := _sides(config.get("sample_size")):  # diffusers: an autoencoder's is in pixels.
        blocks, is_latent = config.get("block_out_channels"), "latent" in declared.name.lower()
        if is_latent and "latent_channels" in config and isinstance(blocks, list):
            sides = [max(2 * n >> len(blocks), 1) for n in sides]
        return [AxisHint(typical=n) for n in sides]
    size = told.get("size") if told.get("do_resize", True) else None
    crop = told.get("crop_size") if told.get("do_center_crop", True) else None
    longest = _number(size.get("longest_edge") if isinstance(size, dict) else told.get("max_size"))
    sides = _sides(crop) or _sides(size) or _sides(config.get("image_size"))
    return [AxisHint(typical=n, largest=longest and min(longest, _LARGEST_SIDE)) for n in sides]


def _sides(size: object) -> list[int]:
    if isinstance(size, dict):
        size = size.get("shortest_edge") or [size.get("height"), size.get("width")]
    given = size if isinstance(size, list) and len(size) == 2 else [size, size]
    sides = [n for n in map(_number, given) if n and n <= _LARGEST_SIDE]
    return sides if len(sides) == 2 else []


def _number(value: object) -> int | None:
    return value if type(value) is int and 0 < value <= _LARGEST_NUMBER else None


def _parsed(text: str | bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None


def _beside(model: Path | None, name: str) -> Config:
    """A Hugging Face repository keeps its exports in a folder `onnx`, below these files."""
    if model is None:
        return {}
    folder = model.absolute().parent
    for path in [folder / name, *[folder.parent / name] * (folder.name == "onnx")]:
        with suppress(OSError):
            if path.is_file() and path.stat().st_size <= _LARGEST_FILE:
                return found if isinstance(found := _parsed(path.read_bytes()), dict) else {}
    return {}
