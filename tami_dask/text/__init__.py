"""Text to rows of features: split into instances, then hashed or encoded."""
