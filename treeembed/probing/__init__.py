"""Pythagorean embeddings and the structural probe."""
