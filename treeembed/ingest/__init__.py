"""Creating and incrementally updating a store."""
