"""Everything that is kept in Zarr. storage/FORMAT.md specifies the layout."""
