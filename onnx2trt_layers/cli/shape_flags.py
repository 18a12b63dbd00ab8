"""Shapes as trtexec and Polygraphy spell them."""

import re
from collections.abc import Iterable, Sequence

from onnx2trt_layers.errors import UsageError

#: Our name for each flag, then those of trtexec and Polygraphy.
SHAPE_FLAGS = (
    ("--shapes", "--input-shapes"),
    ("--min-shapes", "--minShapes", "--trt-min-shapes"),
    ("--opt-shapes", "--optShapes", "--trt-opt-shapes"),
    ("--max-shapes", "--maxShapes", "--trt-max-shapes"),
)
#: Stands among a flag's values where `--profile` was. No shell can pass it.
NEXT_PROFILE = "\0"

Shapes = dict[str, tuple[int, ...]]

# A name may hold colons and commas, so an entry ends only where a whole shape does.
_ENTRY = re.compile(
    r"""\s*(?P<name>'[^']+'|"[^"]+"|.+?)\s*:\s*
        (?P<shape>[\[(]\s*(?:-?\d+\s*(?:,\s*|(?=[\])])))*[\])]|-?\d+(?:\s*[xX*\u00d7]\s*-?\d+)*|scalar)
        (?:\s*[,;]\s*|\s+(?![\s:])|\s*$)""",
    re.VERBOSE,
)


def parse_shapes(specs: Iterable[str] | None, flag: str) -> Shapes:
    """Reads `x:1x3x32x32,y:1x4` and `x:[1,3,32,32] y:[1,4]`."""
    shapes: Shapes = {}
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


def is_shapes(word: str) -> bool:
    return not word.startswith("-") and _ENTRY.fullmatch(word) is not None


def parse_profiles(*given: Sequence[str] | None) -> list[tuple[Shapes, ...]]:
    """From the values of each of `SHAPE_FLAGS`, what each of them says for each profile."""
    flags = [names[0] for names in SHAPE_FLAGS]
    series = [_series(specs or (), flag) for specs, flag in zip(given, flags, strict=True)]
    count = max(map(len, series))
    for flag, shapes in zip(flags, series, strict=True):
        if 0 < len(shapes) < count:
            raise UsageError(
                f"There are {count} profiles, but {flag} is given for {len(shapes)}. "
                "Give it for each, or start each profile with --profile."
            )
    return [tuple(shapes[i] if shapes else {} for shapes in series) for i in range(count)] or [()]


def _series(specs: Sequence[str], flag: str) -> list[Shapes]:
    """Without `--profile`, a flag that names an input again starts the next profile."""
    groups: list[list[str]] = [[]] if specs else []
    for spec in specs:
        if spec == NEXT_PROFILE:
            groups.append([])
        elif NEXT_PROFILE not in specs and (
            parse_shapes([spec], flag).keys() & parse_shapes(groups[-1], flag).keys()
        ):
            groups.append([spec])
        else:
            groups[-1].append(spec)
    return [parse_shapes(group, flag) for group in groups]
