"""Finds the fields in protobuf's text format, so that some can change and the rest stay as typed.

protobuf's own parser needs the schema, and drops comments.
"""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_STRING = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_WORD = rf"{_STRING}|[\w.+-]+"
_TOKEN = re.compile(rf"#.*|{_WORD}|[^\s\ufeff]")
_CLOSERS = {"{": "}", "<": ">"}


class Field(NamedTuple):
    """A value, a list of values, or one message, which may be an item of a list."""

    name: str
    start: int
    end: int
    values: Sequence[str] = ()
    fields: Sequence["Field"] = ()

    def all(self, name: str) -> list["Field"]:
        return [each for each in self.fields if each.name == name]

    def get(self, name: str) -> list[str]:
        return [value for each in self.all(name) for value in each.values]


def parse(text: str) -> Field:
    """Reads a whole file as one message. Raises ValueError, with the line at fault."""
    tokens = deque(_tokens(f"{{{text}\n}}"))
    try:
        whole = _message("", -1, tokens)
        if not tokens:
            return whole._replace(end=len(text))
    except (IndexError, RecursionError, ValueError):
        pass
    place = tokens[0].start() - 1 if tokens else len(text.rstrip())
    raise ValueError(f"line {len(text[: place + 1].splitlines())} is not in protobuf's text format")


def edited(text: str, edits: Sequence[tuple[int, int, str]]) -> str:
    """Replaces each span, and drops the separators that no longer follow anything."""
    for start, end, new in sorted(edits, key=lambda edit: edit[:2])[::-1]:
        text = text[:start] + new + text[end:]
    tokens = _tokens(text)
    for index in reversed(range(len(tokens))):
        before = tokens[index - 1][0] if index else "{"
        after = tokens[index + 1][0] if index + 1 < len(tokens) else ""
        if tokens[index][0] in ",;" and (before in "[{<,;" or after == "]"):
            text = text[: tokens[index].start()] + text[tokens.pop(index).end() :]
    return text


def _tokens(text: str) -> list[re.Match[str]]:
    return [token for token in _TOKEN.finditer(text) if not token[0].startswith("#")]


def _message(name: str, start: int, tokens: deque[re.Match[str]]) -> Field:
    closer, fields = _CLOSERS[tokens.popleft()[0]], list[Field]()
    while tokens[0][0] != closer:
        fields += _field(tokens)
        _skip(tokens, ",;")
    return Field(name, start, tokens.popleft().end() - 1, fields=fields)


def _field(tokens: deque[re.Match[str]]) -> Iterator[Field]:
    """Places are one less than the tokens', for the brace that `parse` puts in front."""
    name, values = _word(tokens, r"\w+"), []
    start = name.start() - 1
    _skip(tokens, ":")
    if tokens[0][0] in _CLOSERS:
        yield _message(name[0], start, tokens)
    elif _skip(tokens, "["):
        while tokens[0][0] != "]":
            if tokens[0][0] in _CLOSERS:
                yield _message(name[0], tokens[0].start() - 1, tokens)
            else:
                values.append(_word(tokens, _WORD)[0])
            _skip(tokens, ",")
        end = tokens.popleft().end() - 1
        yield from [Field(name[0], start, end, values)] if values else ()
    else:
        last = value = _word(tokens, _WORD)
        while re.fullmatch(_STRING, tokens[0][0]):  # Strings in a row are one.
            last = tokens.popleft()
        yield Field(name[0], start, last.end() - 1, [value[0]])


def _word(tokens: deque[re.Match[str]], pattern: str) -> re.Match[str]:
    if not re.fullmatch(pattern, tokens[0][0]):
        raise ValueError
    return tokens.popleft()


def _skip(tokens: deque[re.Match[str]], signs: str) -> bool:
    return tokens[0][0] in signs and bool(tokens.popleft())
