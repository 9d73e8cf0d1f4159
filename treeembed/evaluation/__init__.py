"""Retrieval metrics for models and untrained baselines, and scoring of parsers."""
