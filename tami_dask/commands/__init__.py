"""The ``tami-dask`` command: parse, call the library, print.

Nothing here imports the numeric stack until a command runs, so that ``--help`` is instant.
"""

import gc

from tami_dask.commands.commands import app
from tami_dask.commands.explain_command import app as explain_command
from tami_dask.commands.job_commands import app as job_commands

app.add_typer(explain_command)
app.add_typer(job_commands)


def main() -> None:
    try:
        app(prog_name="tami-dask")
    finally:
        gc.freeze()  # Or Python spends up to a second searching the libraries for garbage.
