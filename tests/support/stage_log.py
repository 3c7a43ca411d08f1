"""``tami-dask`` with a line at the end of every stage, so that others can tell where it is."""

from tami_dask.commands import main
from tami_dask.commands.display import LogDisplay
from tami_dask.engine.progress import Stage


def ended(display: LogDisplay, stage: Stage, *, completed: bool) -> None:
    if completed and stage.done:
        display.say(f"{stage.name}: {stage.done:,} {stage.unit} in {stage.seconds:.2f} s")


if __name__ == "__main__":
    LogDisplay.ended = ended
    main()
