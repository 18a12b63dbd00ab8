"""Conditionals and loops."""
