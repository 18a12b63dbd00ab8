"""Converters made wrong on purpose, to measure what the accuracy check catches."""
