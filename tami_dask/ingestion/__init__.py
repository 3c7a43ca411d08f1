"""Readers' batches checked, grouped into whole bags, and kept in a store or in memory."""
