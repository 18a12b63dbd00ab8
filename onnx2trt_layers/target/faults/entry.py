"""What the catalogue says of one fault."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

#: A shape, which is filled with seeded values; or the values themselves.
Feed = tuple[int, ...] | list[float] | float


@dataclass(frozen=True)
class Reproducer:
    """A small model that shows a fault, and the inputs to run it on."""

    #: In ONNX's text syntax for opset 18, from the graph's inputs on.
    graph: str
    #: The shapes of its seeded weights.
    weights: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    #: For each run, the inputs that are not noise of their declared shapes.
    feeds: Sequence[Mapping[str, Feed]] = ({},)
    #: Whether the outputs must have onnxruntime's very bits.
    exact: bool = False
    #: By choice, the faulty form, if a rule about speed would pass over it too for this model.
    faulty_forms: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Fault:
    """Builders apply the remedy if `net.target.has(fault)`."""

    name: str
    #: Which networks have it, and what then happens.
    network: str
    symptom: str
    remedy: str
    reproducer: Reproducer
    #: Whether the builder fails, which shows without a GPU.
    in_builder: bool = False
    #: Why the reproducer does not fail without the remedy, if it does not.
    not_shown: str | None = None
    #: The TensorRT that it was found in.
    found_in: str = "TensorRT-RTX 1.6.1"
    #: Those that were tried and do not have it. Where nobody has tried, the remedy stays on.
    absent_from: tuple[str, ...] = ()

    def affects(self, tensorrt: str) -> bool:
        return not any(f"{tensorrt}.".startswith(f"{release}.") for release in self.absent_from)

    @property
    def warning(self) -> str:
        return f"TensorRT may fail on {self.network} (the known fault '{self.name}')"
