"""The options of a conversion, its steps in order, and what it leaves: cache, report, Triton."""
