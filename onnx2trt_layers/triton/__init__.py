"""Writes an engine into a model repository of the Triton Inference Server."""
