"""From users' files to a store.

`api` has the Python functions. They call `destinations`, which runs these steps:

1. `inputs` expands paths, globs and folders to files, and `files` makes those a source.
2. A module in `formats` scans each file into *pieces*, which workers can read independently.
3. `first_pass` reads the pieces into *blocks* in the scratch space. A block holds *runs*: stretches
   of consecutive rows of one bag. `blocks` is the workers' part of this.
4. `second_pass` has `grouping` join the runs into bags, applies `labels`, and saves the shards.
5. `destinations` publishes the shards as a store.
"""
