"""What the user asked for, and the steps from there to a checked engine. See `driver.py`."""
