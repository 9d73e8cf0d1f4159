"""The persistent store format: manifest, shards, chunk table and commits."""
