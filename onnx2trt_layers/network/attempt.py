"""What a conversion has decided by itself, beside what the user asked for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from onnx2trt_layers.network.facts import Barrier
from onnx2trt_layers.network.settings import Settings

#: A choice, and the node that it is made for.
Place = tuple[str, str]


@dataclass(frozen=True)
class Attempt:
    """Plain data, from which the same model always gives the same network."""

    settings: Settings = field(default_factory=Settings)
    #: For "fp16": by node, the least and largest float that it was measured to see.
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict, repr=False)
    #: The forms of single nodes, which go before those in `settings`.
    node_forms: Mapping[Place, str] = field(default_factory=dict)
    #: The nodes that stay in FP32, and those that take no form for speed, each with the reason.
    fp32_nodes: Mapping[str, str] = field(default_factory=dict)
    plain_nodes: Mapping[str, str] = field(default_factory=dict)
    #: The nodes whose layers TensorRT must not fuse with the next ones.
    unfused: frozenset[str] = frozenset()
    #: Where some profile wants the form for a few tokens.
    for_few_tokens: frozenset[Place] = frozenset()
    #: Whether some profile is for one shape; and the barriers that a static network would get.
    has_static_profile: bool = False
    barriers: frozenset[Barrier] = frozenset()
    #: What the rules pick at the typical shapes.
    typical_forms: Mapping[Place, str] = field(default_factory=dict, repr=False)
    #: The repairs so far, each told in a sentence, with its nodes.
    repairs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: How many searches for FP32 nodes `--max-error` has taken.
    limit_searches: int = 0

    def with_settings(self, **changes: Any) -> "Attempt":
        return replace(self, settings=replace(self.settings, **changes))

    def with_forms(self, node_forms: Mapping[Place, str]) -> "Attempt":
        return replace(self, node_forms={**self.node_forms, **node_forms})

    def with_fp32_nodes(self, nodes: Iterable[str], reason: str) -> "Attempt":
        return replace(self, fp32_nodes={**self.fp32_nodes, **dict.fromkeys(nodes, reason)})

    def with_plain_nodes(self, nodes: Iterable[str], reason: str) -> "Attempt":
        return replace(self, plain_nodes={**self.plain_nodes, **dict.fromkeys(nodes, reason)})

    def forced_form(self, choice: str, node: str) -> str | None:
        return self.node_forms.get((choice, node)) or self.settings.forms.get(choice)
