"""Whole classifiers, the registry of their names, and saving and loading them."""
