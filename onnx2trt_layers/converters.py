"""Points at the top-level `converters/` folder in a checkout; a wheel has the real package."""

from pathlib import Path

__path__ = [str(Path(__file__).resolve().parent.parent / "converters")]
