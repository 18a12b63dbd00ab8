"""Traces a wrong output, a failed build or a crash to one node of the model."""
