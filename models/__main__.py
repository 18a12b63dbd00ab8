"""Fetch or make models by name, and print their paths."""

import argparse
import contextlib
import sys

from models.catalog import NAMES, fetch
from models.downloads import FetchError

parser = argparse.ArgumentParser(prog="python -m models", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME")
parser.add_argument("--list", action="store_true", help="print every name")
args = parser.parse_args()
if args.list or not args.names:
    print("\n".join(NAMES))
for name in args.names:
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Exporters chatter; stdout is for the path.
            path = fetch(name)
    except FetchError as error:
        sys.exit(str(error))
    print(path)
