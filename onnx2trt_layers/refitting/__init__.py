"""Gives a refittable engine other weights."""
