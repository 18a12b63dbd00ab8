"""Names come from the model, and must not be able to steer a terminal or a page."""


def printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
