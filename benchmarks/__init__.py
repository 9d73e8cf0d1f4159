"""Benchmarks. Each one measures its baseline in the same run."""
