"""Which software a process runs. Results are the same, bit for bit, only where it is the same."""

import platform
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tami_dask.data.errors import JobError
from tami_dask.store.digests import bytes_digest

DISTRIBUTION = "tami-dask"
ARITHMETIC = ("numpy", "scipy", "scikit-learn", "numba")
_OTHERS = ("dask", "distributed", "zarr", "pyarrow", "obstore")


@cache
def versions() -> dict[str, str]:
    """The versions of Python and the libraries, and as ``code`` a digest of our source files."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"), key=Path.as_posix)
    code = bytes_digest(b"".join(path.read_bytes().replace(b"\r", b"") for path in sources))
    found = {name: version(name) for name in (DISTRIBUTION, *ARITHMETIC, *_OTHERS)}
    return {"python": platform.python_version(), "code": code[:12], **found}


def require_code(code: str, theirs: str, host: str) -> None:
    if theirs != code:
        raise JobError(
            f"{host} has {DISTRIBUTION} from another commit, or was started before it changed. "
            "Install the same one everywhere, and restart the cluster."
        )


def for_same_code(task: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """``task``, which fails on a worker with other code. Workers may join at any time."""
    return partial(_check_and_run, versions()["code"], task)


def _check_and_run(code: str, task: Callable[[Any], Any], item: Any) -> Any:
    require_code(code, versions()["code"], f"A worker on {platform.node()}")
    return task(item)
