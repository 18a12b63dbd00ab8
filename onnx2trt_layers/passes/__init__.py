"""Rewrites of a model's graph, one a file. `order.py` lists and runs them."""
