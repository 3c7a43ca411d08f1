"""Everything that is kept on a disk or in a bucket. storage/FORMAT.md specifies the layout.

From the top down: `publishing` puts a result in its place, under one of the `claims`. `results`
reads and writes stores, models and vectors, which consist of `records` and `metadata`, checked by
`digests`. All of them lie at `places`, and those in an object store are reached through `buckets`.
"""
