"""Measurements beside NVIDIA's parser. Run them from the root, as `python -m benchmarks.NAME`."""
