"""Bag embeddings, one file each, and what they share."""
