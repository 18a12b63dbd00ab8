"""Layers that read or write at indices, and those that make indices."""
