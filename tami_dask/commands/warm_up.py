"""Compiling the dense float32 kernels on a core that would otherwise idle.

After an install this takes some ten seconds, about as long as importing the libraries and
starting a cluster. The workers then find the kernels in numba's cache.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def kernels_warming_up() -> Iterator[None]:
    # If it fails or comes too late, the workers compile for themselves.
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as compiler:
        try:
            yield
        finally:
            compiler.kill()


def _compile() -> None:
    import numpy as np

    from tami_dask.kernels.density import prototype_rows
    from tami_dask.kernels.distances import squared_distances
    from tami_dask.kernels.references import Gram, Panels
    from tami_dask.kernels.residuals import residual_vectors

    rows, offsets = np.eye(3, dtype=np.float32), np.array([0, 3])
    prototype_rows(rows, offsets, 1.0)
    squared_distances(rows, rows)
    Panels(rows).measure(rows)
    Gram(rows).measure(rows)
    residual_vectors(rows, offsets, rows, concat=False)


if __name__ == "__main__":
    _compile()
