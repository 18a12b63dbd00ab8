"""Fetches or makes the real models that tests and benchmarks use, by name."""
