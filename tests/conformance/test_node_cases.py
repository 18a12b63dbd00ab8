"""ONNX's own node cases, in replay. `python -m benchmarks.conformance` runs them on a GPU."""

import re
import tomllib
from pathlib import Path

import onnx
import pytest

from benchmarks.conformance.cases import load_cases
from benchmarks.conformance.scoring import score
from tests.support.harness import trt

SHARDS = 8
REFUSALS = tomllib.loads(Path(__file__).with_name("refusals.toml").read_text())["refusal"]
# Another release has other cases. There, a case may be refused, but still not be wrong.
HAS_LISTED_CASES = onnx.__version__.startswith("1.24.")


def problem_with(case):
    outcome, detail = score(trt, case, "replay")
    listed = next((entry for entry in REFUSALS if re.search(entry["cases"], case.name)), None)
    if outcome == "refused":
        as_expected = not HAS_LISTED_CASES or (listed and listed["says"] in detail)
    else:
        as_expected = outcome in ("pass", "random") and not (HAS_LISTED_CASES and listed)
    return None if as_expected else f"{case.name}: {outcome}: {detail}"


@pytest.mark.parametrize("shard", range(SHARDS))
def test_each_case_passes_or_is_refused_as_listed(shard):
    cases = list(load_cases().values())[shard::SHARDS]
    assert list(filter(None, map(problem_with, cases))) == []


@pytest.mark.skipif(not HAS_LISTED_CASES, reason="the list is for onnx 1.24")
def test_the_list_is_current():
    names = list(load_cases())
    assert len(names) == 1526
    assert all(any(re.search(entry["cases"], name) for name in names) for entry in REFUSALS)
