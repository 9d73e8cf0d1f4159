"""Errors, logging, progress, URLs, threads and array helpers."""
