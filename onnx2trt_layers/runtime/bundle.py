"""The file of a staged model: a ZIP archive of a manifest and its stages.

docs/data-dependent.md describes the format.
"""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from onnx2trt_layers.errors import EngineError
from onnx2trt_layers.network import DType
from onnx2trt_layers.runtime.bundle_steps import Bound, Compute, Measure, Step
from onnx2trt_layers.runtime.profiles import Profile
from onnx2trt_layers.target.tensorrt import Plan

_FORMAT, _VERSION = "onnx2trt-layers bundle", 2
_MANIFEST = "manifest.json"
_SUFFIXES = {"engine": "plan", "onnxruntime": "onnx"}


def is_bundle(content: Plan) -> bool:
    return bytes(content[:4]) == b"PK\x03\x04"


@dataclass(frozen=True)
class Bundle:
    #: The model's own, in its order.
    inputs: Mapping[str, DType]
    outputs: Mapping[str, DType]
    #: The ranges of the model's inputs, and among the values those of the bounds.
    profile: Profile
    steps: tuple[Step, ...]
    #: The plan or ONNX model of each `Compute`, by its position in `steps`.
    files: Mapping[int, Plan]
    #: The bool input that picks which steps run, if there is one.
    switch: str | None = None

    @property
    def plans(self) -> list[Plan]:
        steps = enumerate(self.steps)
        return [self.files[i] for i, s in steps if isinstance(s, Compute) and s.kind == "engine"]

    def pack(self) -> memoryview:
        steps = [_step_entry(position, step) for position, step in enumerate(self.steps)]
        manifest = {
            "format": _FORMAT,
            "version": _VERSION,
            "inputs": {name: dtype.name for name, dtype in self.inputs.items()},
            "outputs": {name: dtype.name for name, dtype in self.outputs.items()},
            "shapes": self.profile.shapes,
            "values": self.profile.values,
            "switch": self.switch,
            "steps": steps,
        }
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, indent=1))
            for position, content in self.files.items():
                archive.writestr(zipfile.ZipInfo(steps[position]["file"]), content)
        return buffer.getbuffer()

    @classmethod
    def unpack(cls, content: Plan) -> Bundle:
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                bundle = cls._read(archive)
            bundle._check_names()
        except (zipfile.BadZipFile, AttributeError, KeyError, TypeError, ValueError) as error:
            raise EngineError(
                f"The file is a damaged bundle, or some other ZIP archive ({error}). "
                "Convert the model again."
            ) from None
        if not bundle.plans:
            raise EngineError("The bundle holds no engine. Convert the model again.")
        return bundle

    @classmethod
    def _read(cls, archive: zipfile.ZipFile) -> Bundle:
        if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
            raise ValueError("its members are compressed")
        manifest = json.loads(archive.read(_MANIFEST))
        if manifest["format"] != _FORMAT:
            raise ValueError(f"its format is {manifest['format']!r}")
        if manifest["version"] > _VERSION:
            raise EngineError("The bundle was made by a newer onnx2trt-layers. Upgrade to load it.")
        if manifest["version"] == 1:  # It had no switch, so each step always ran.
            manifest |= {"switch": None, "steps": [{"when": None} | e for e in manifest["steps"]]}
        inputs, outputs = (
            {name: np.dtype(dtype) for name, dtype in manifest[side].items()}
            for side in ("inputs", "outputs")
        )
        profile = Profile.of_json(manifest["shapes"], manifest["values"])
        entries = manifest["steps"]
        files = {i: archive.read(e["file"]) for i, e in enumerate(entries) if e["kind"] != "sizes"}
        steps = tuple(map(_step, entries))
        return cls(inputs, outputs, profile, steps, files, manifest["switch"])

    def _check_names(self) -> None:
        known, missing = set(self.inputs), set(filter(None, [self.switch])) - set(self.inputs)
        for step in self.steps:
            if isinstance(step, Measure):
                missing |= {step.tensor} - known
                known.update(bound.ruler for bound in step.bounds)
            else:
                missing |= set(step.inputs) - known
                known.update(step.outputs)
        if missing := missing | (self.outputs.keys() - known):
            raise ValueError(f"no step gives '{min(missing)}'")


def _step_entry(position: int, step: Step) -> dict[str, Any]:
    if isinstance(step, Measure):
        return {"kind": "sizes", **asdict(step)}
    return {**asdict(step), "file": f"step-{position}.{_SUFFIXES[step.kind]}"}


def _step(entry: Mapping[str, Any]) -> Step:
    if entry["kind"] == "sizes":
        return Measure(entry["tensor"], tuple(Bound(**bound) for bound in entry["bounds"]))
    if entry["kind"] not in _SUFFIXES:
        raise ValueError(f"a step has the kind {entry['kind']!r}")
    return Compute(entry["kind"], tuple(entry["inputs"]), tuple(entry["outputs"]), entry["when"])
