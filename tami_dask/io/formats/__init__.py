"""Users' files as batches of bags, one module per format."""
