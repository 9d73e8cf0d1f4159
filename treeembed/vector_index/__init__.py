"""The FAISS index over the unique trees of a store."""
