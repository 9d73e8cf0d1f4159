"""The public functions and `Store`."""
