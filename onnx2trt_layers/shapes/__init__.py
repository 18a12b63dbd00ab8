"""Axes, their ranges, and the shape profiles that an engine gets."""
