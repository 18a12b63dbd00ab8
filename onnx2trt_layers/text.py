"""How users' own names appear in what we print."""

import re
from collections.abc import Iterable, Sequence

#: Fewer names that are alike are listed one by one.
_MANY = 4


def printable(text: str) -> str:
    """Escapes control characters, so that a name cannot start a line or steer a terminal."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


def printable_message(text: str) -> str:
    """Does the same for a message, whose own further lines are all indented."""
    return "\n  ".join(map(printable, text.split("\n  ")))


def alike(names: Iterable[str]) -> dict[str, list[str]]:
    """Gathers the names that differ only in their numbers, under a pattern with `*` for those."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(re.sub(r"\d+", "*", name), []).append(name)
    return {
        key: members if len(members) >= _MANY else [key]
        for pattern, members in groups.items()
        for key in ([pattern] if len(members) >= _MANY else members)
    }


def folded(names: Iterable[str]) -> list[str]:
    return list(alike(names))


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"'{printable(name)}'" for name in folded(names))


def counted(pattern: str, members: Sequence[str]) -> str:
    return pattern if len(members) == 1 else f"{pattern} ({len(members)})"
