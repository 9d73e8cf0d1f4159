"""The pydantic spec of each command."""
