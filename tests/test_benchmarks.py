import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize("name", ["detectors", "refit", "speech", "start"])
def test_a_benchmark_that_runs_engines_stops_at_once_without_a_gpu(name):
    result = subprocess.run(
        [sys.executable, "-m", f"benchmarks.{name}"],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("This benchmark runs engines, and ")
