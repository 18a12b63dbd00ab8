"""Branches, loops, sequences, and the nodes that passes leave between stages."""
