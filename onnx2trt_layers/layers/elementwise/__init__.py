"""Layers that work on each element alone: arithmetic, casts and activations."""
