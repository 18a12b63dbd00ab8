"""Layers that only move elements: shuffle, slice, concatenation and padding."""
