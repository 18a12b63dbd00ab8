"""The opt-in folder of finished conversions."""
