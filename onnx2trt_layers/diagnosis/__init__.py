"""Traces a wrong output to one node, cuts parts out of a model, and survives a crash."""
