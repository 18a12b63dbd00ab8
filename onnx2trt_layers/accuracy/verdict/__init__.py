"""Decides whether an output is right: a named rule must explain each element that differs."""
