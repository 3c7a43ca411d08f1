"""Each command, from its inputs to its outputs."""
