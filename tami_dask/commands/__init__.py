"""The ``tami-dask`` program. Each command is a class in a file of its own, and `cli` lists them.

A command's file imports the numeric libraries only inside its functions. So ``--help`` is quick,
and local workers can start to load the libraries while the command does.
"""

from tami_dask.commands.cli import app, main

__all__ = ["app", "main"]
