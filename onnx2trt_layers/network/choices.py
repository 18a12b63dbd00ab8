"""Nodes that have several right lowerings, and the record of which one each got."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Builder = TypeVar("Builder")
ASKED_FOR = "that was asked for"
#: Forms for a few tokens; and the one that gives those to the profiles that have so few.
FUSED, GROUPED, BY_PROFILE = "fused", "grouped", "by profile"
LAYER, SLOWER = "layer", "another form is faster"


@dataclass(frozen=True)
class Form(Generic[Builder]):
    """One way to lower the node at hand."""

    name: str
    #: What `Network.choose` gives if it picks this form: usually the function that builds it.
    builder: Builder
    #: Why it cannot compute this node. Then it is never picked.
    unfit: str | None = None
    #: Why it is not the default for this node. It may still be forced.
    avoided: str | None = None


@dataclass(frozen=True)
class Pick:
    """The form that one node got."""

    choice: str
    node: str
    form: str
    #: The other forms that could compute the node.
    alternatives: tuple[str, ...]
    #: Why it did not get the first form of the choice, or that its form was forced.
    reason: str | None


def pick_form(
    choice: str, node: str, forms: Sequence[Form[Builder]], forced: str | None
) -> tuple[Form[Builder], Pick]:
    """The forced form if it fits, else the first that fits and is not avoided."""
    fitting = [form for form in forms if not form.unfit]
    chosen = next((form for form in fitting if form.name == forced), None)
    reason: str | None = ASKED_FOR
    if chosen is None:
        chosen = next(form for form in fitting if not form.avoided)
        reason = forms[0].unfit or forms[0].avoided
    others = tuple(form.name for form in fitting if form is not chosen)
    return chosen, Pick(choice, node, chosen.name, others, reason)
