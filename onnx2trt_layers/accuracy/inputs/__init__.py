"""What a check feeds the model: samples from files, seeded ones, extremes, and their shapes."""
