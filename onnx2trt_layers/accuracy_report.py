"""What the accuracy check found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from onnx2trt_layers.text import printable

OK, INCONCLUSIVE, FAILED = "ok", "inconclusive", "failed"
IN_FP32 = "in FP32"
OVER_LIMIT = "over --max-error"
#: By stage, what users read.
PLACES = {"replay": "simulation on the CPU", "engine": "engine"}
#: The wrong tensors of a run that a message names.
_NAMED = 3


@dataclass(frozen=True)
class OutputError:
    """How far one output is from the reference."""

    name: str
    passed: bool
    max_abs: float
    #: The norm of the error over the norm of the reference.
    relative_l2: float
    #: What was allowed, or what is wrong, in words.
    detail: str
    #: For a quantized output: the largest error in steps, and the part of its elements that differ.
    max_steps: float | None = None
    differing: float | None = None
    #: The least and largest finite elements of the reference, if the output differs from it.
    span: tuple[float, float] | None = None
    #: For an output that looks like scores, the part of its rows that have the same best one.
    top1: float | None = None
    #: By rule, how many of the differing elements it explains; and how many no rule does.
    explained: dict[str, int] = field(default_factory=dict)
    unexplained: int = 0
    #: Why a wrong output could have passed too, if it could.
    doubt: str | None = None
    #: Whether the tensors before it were judged in its place.
    is_vouched_for: bool = False


@dataclass(frozen=True)
class Comparison:
    """One run beside the reference."""

    #: "replay" (the network, on the CPU) or "engine" (the plan, on the GPU).
    stage: str
    shapes: dict[str, tuple[int, ...]]
    outputs: tuple[OutputError, ...]
    #: How a further run departs from the ordinary ones, such as "in FP32" or "on large values".
    variant: str = ""

    @property
    def passed(self) -> bool:
        return all(output.passed for output in self.outputs)


@dataclass(frozen=True)
class Diagnosis:
    """Where a mismatch begins, and why."""

    #: What is at fault: "mapping" (a converter), "precision", "engine" (TensorRT), "pass" (one
    #: of the user's) or "unknown".
    cause: str
    #: The first node that differs and its output, if one was found.
    node: str | None
    operator: str | None
    tensor: str | None
    detail: str

    @classmethod
    def without_node(cls, cause: str, detail: str) -> Self:
        return cls(cause, None, None, None, detail)

    def __str__(self) -> str:
        if self.cause == "pass":
            return f"One of your passes is at fault. {self.detail}"
        verdict = "" if self.cause == "unknown" else f", and the {self.cause} is at fault"
        if self.node is None:
            return f"No first node that differs was found{verdict}. {self.detail}"
        node = f"The first node that differs is '{self.node}' ({self.operator}){verdict}."
        return "\n  ".join(map(printable, [node, f"In its output '{self.tensor}', {self.detail}"]))


@dataclass(frozen=True)
class AccuracyReport:
    #: What computed the right values.
    reference: str
    comparisons: tuple[Comparison, ...]
    #: The GPU that ran the engine, if one did.
    device: str | None = None
    #: Why the engine was not run, if it was not.
    engine_skipped: str | None = None
    #: Why the check could not finish, if it could not.
    error: str | None = None
    #: Where the first mismatch begins, if there is one.
    diagnosis: Diagnosis | None = None
    #: The arrays on which the check failed, by name.
    failing_inputs: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)
    #: What the check could not show, although it may have passed.
    warnings: tuple[str, ...] = ()
    #: Runs that only look for faults. Their errors say nothing of the engine's precision.
    further: tuple[Comparison, ...] = ()
    #: Why no inputs that were tried can tell a right output from a wrong one, if none can.
    inconclusive: str | None = None
    #: The length that keeps all rows of the user's samples, if `pad_outputs` cuts some off.
    rows_needed: int | None = None

    @property
    def failed(self) -> bool:
        return self.error is not None or self.first_mismatch() is not None

    @property
    def passed(self) -> bool:
        """Whether the outputs were shown to be right. An inconclusive check has not passed."""
        return self.outcome == OK

    @property
    def outcome(self) -> str:
        return FAILED if self.failed else INCONCLUSIVE if self.inconclusive else OK

    def first_mismatch(self) -> Comparison | None:
        """One in the replay goes before one in the engine, which would only repeat it."""
        failed = [
            comparison for comparison in self.comparisons + self.further if not comparison.passed
        ]
        return min(failed, key=lambda comparison: comparison.stage != "replay", default=None)

    def explain(self) -> str:
        """The outcome in a few lines."""
        if self.passed:
            return f"The outputs match {self.reference}."
        if not self.failed:
            return f"The accuracy check is inconclusive: {self.inconclusive}"
        lines = ["The accuracy check failed."]
        for comparison in self.comparisons + self.further:
            run = f"{PLACES[comparison.stage]} {comparison.variant}".strip()
            shapes = ", ".join(f"{name} {list(shape)}" for name, shape in comparison.shapes.items())
            lines += [
                printable(
                    f"  In the {run} at {shapes or 'no inputs'}, '{output.name}' differs "
                    f"from {self.reference}: {output.detail}."
                )
                for output in [each for each in comparison.outputs if not each.passed][:_NAMED]
            ]
        return "\n".join([*lines, *(f"  {text}" for text in (self.error, self.diagnosis) if text)])
