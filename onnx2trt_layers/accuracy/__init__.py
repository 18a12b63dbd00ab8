"""The accuracy check: input data, the reference, and tolerances that follow the model."""
