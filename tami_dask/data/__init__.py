"""What every part shares: a block of bags, its schema, classes, checks and errors."""
