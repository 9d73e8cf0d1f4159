"""Clone detection, leakage checks and deduplication."""
