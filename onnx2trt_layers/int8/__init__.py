"""Quantizes a float model on sample inputs, for `--int8`."""
