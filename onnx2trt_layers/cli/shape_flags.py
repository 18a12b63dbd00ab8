"""Shapes as trtexec and Polygraphy spell them."""

import re
from collections.abc import Iterable

from onnx2trt_layers.errors import UsageError

# A name may hold colons and commas, so an entry ends only where a whole shape does.
_ENTRY = re.compile(
    r"""\s*(?P<name>'[^']+'|"[^"]+"|.+?)\s*:\s*
        (?P<shape>[\[(]\s*(?:-?\d+\s*(?:,\s*|(?=[\])])))*[\])]|-?\d+(?:\s*[xX*\u00d7]\s*-?\d+)*|scalar)
        (?:\s*[,;]\s*|\s+(?![\s:])|\s*$)""",
    re.VERBOSE,
)


def parse_shapes(specs: Iterable[str] | None, flag: str) -> dict[str, tuple[int, ...]]:
    """Reads `x:1x3x32x32,y:1x4` and `x:[1,3,32,32] y:[1,4]`."""
    shapes: dict[str, tuple[int, ...]] = {}
    for spec in specs or ():
        position = 0
        while position < len(spec) or not position:
            entry = _ENTRY.match(spec, position)
            if entry is None:
                raise UsageError(
                    f"Cannot read {flag} '{spec}'. Write name:1x3x32x32 or name:[1,3,32,32], "
                    "with commas between inputs."
                )
            name = entry["name"]
            name = name[1:-1] if name[0] == name[-1] and name[0] in "'\"" else name
            if name in shapes:
                raise UsageError(f"{flag} gives '{name}' twice.")
            shapes[name] = tuple(map(int, re.findall(r"-?\d+", entry["shape"])))
            position = entry.end()
    return shapes
