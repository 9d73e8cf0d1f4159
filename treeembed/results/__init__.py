"""The result types of the commands and API functions."""
