"""Content tokens of trees, and the inverted index over them."""
