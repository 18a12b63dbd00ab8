"""What the accuracy check found."""

from dataclasses import dataclass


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


@dataclass(frozen=True)
class Comparison:
    """One run beside the reference."""

    #: "replay" (the network, on the CPU) or "engine" (the plan, on the GPU).
    stage: str
    shapes: dict[str, tuple[int, ...]]
    outputs: tuple[OutputError, ...]

    @property
    def passed(self) -> bool:
        return all(output.passed for output in self.outputs)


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

    @property
    def passed(self) -> bool:
        return self.error is None and all(comparison.passed for comparison in self.comparisons)

    def explain(self) -> str:
        """The outcome in a few lines."""
        if self.passed:
            return f"The outputs match {self.reference}."
        lines = ["The accuracy check failed."]
        for comparison in self.comparisons:
            shapes = ", ".join(f"{name} {list(shape)}" for name, shape in comparison.shapes.items())
            lines += [
                f"  In the {comparison.stage} at {shapes or 'no inputs'}, '{output.name}' differs "
                f"from {self.reference}: {output.detail}."
                for output in comparison.outputs
                if not output.passed
            ]
        return "\n".join([*lines, *([f"  {self.error}"] if self.error else [])])
