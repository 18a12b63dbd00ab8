"""How a refittable engine was converted, so that a model with other weights gets the same layers.

It is kept in the plan's tag. docs/refit.md describes the format.
"""

import base64
import json
import zlib
from dataclasses import dataclass, replace
from typing import Any

from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.runtime.profiles import Profile

#: The fields that the user or a search sets. The others follow from the model.
_SETTINGS = ("precision", "forms", "fallback", "cache_length", "pad_outputs")
_BY_NODE = ("fp32_nodes", "plain_nodes")
_BY_CHOICE_AND_NODE = ("node_forms", "typical_forms")
_BUILDER = ("workspace", "optimization_level", "tf32", "detailed")


@dataclass(frozen=True)
class Recipe:
    #: The digests of the model's graph, and of the network if TensorRT can refit the plan.
    graph: str
    network: str | None
    #: A checksum of the weights that the plan was built with. A refit does not change it.
    first_weights: int
    compute_capabilities: tuple[str, ...]
    profiles: tuple[Profile, ...]
    attempt: Attempt

    def entry(self) -> dict[str, Any]:
        attempt, settings = self.attempt, self.attempt.settings
        details = {
            "compute_capabilities": self.compute_capabilities,
            "profiles": [(profile.shapes, profile.values) for profile in self.profiles],
            "settings": {name: getattr(settings, name) for name in _SETTINGS}
            | {name: getattr(attempt, name) for name in _BY_NODE},
            "builder": {name: getattr(settings.builder, name) for name in _BUILDER},
            "picks": {name: [*getattr(attempt, name).items()] for name in _BY_CHOICE_AND_NODE},
            "keep_fp32": settings.keep_fp32,
            "unfused": sorted(attempt.unfused),
        }
        packed = zlib.compress(json.dumps(details, default=int).encode(), 9)
        return {
            "graph": self.graph,
            "network": self.network,
            "first_weights": self.first_weights,
            "details": base64.b85encode(packed).decode(),
        }

    @classmethod
    def of_entry(cls, entry: dict[str, Any], given: Settings) -> "Recipe":
        """Of `given` it keeps what no plan can hold, such as the user's converters."""
        details = json.loads(zlib.decompress(base64.b85decode(entry["details"])))
        decided: dict[str, Any] = {
            name: {tuple(place): form for place, form in listed}
            for name, listed in details["picks"].items()
        }
        decided |= {name: details["settings"].pop(name) for name in _BY_NODE}
        settings = replace(
            given,
            **details["settings"],
            builder=replace(given.builder, **details["builder"], refittable=True),
            keep_fp32=tuple(details["keep_fp32"]),
            static_profile=False,  # The profiles include those that the conversion added.
            further_profiles=False,
        )
        profiles = tuple(Profile.of_json(*sides) for sides in details["profiles"])
        digests = entry["graph"], entry["network"], entry["first_weights"]
        attempt = Attempt(settings, unfused=frozenset(details["unfused"]), **decided)
        return cls(*digests, tuple(details["compute_capabilities"]), profiles, attempt)
