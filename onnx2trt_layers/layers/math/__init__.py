"""Reductions, products, sorting and other arithmetic over whole axes or on bits."""
