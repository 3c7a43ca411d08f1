"""From users' files to a store: formats, then columns, labels and grouping."""
