"""Nearest-neighbor search, and the pairing of trees for `distance`."""
