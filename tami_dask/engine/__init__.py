"""Work over a corpus, in this process or on Dask. It knows no method."""
