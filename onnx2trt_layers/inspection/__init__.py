"""Shows what a conversion makes of a model: its layers, its refusals, and the HTML report."""
