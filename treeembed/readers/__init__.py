"""Input file discovery, and the parsers that convert each file format into trees."""
