"""What a solver is asked, and what it answers."""

from dataclasses import dataclass

import numpy as np

from tami_dask.bags import Array, Matrix, matrix_bytes

_KERNEL_ROWS = 512


@dataclass(frozen=True, eq=False)
class Problem:
    """Vectors come with it as a corpus whose column ``target`` holds class codes."""

    class_weights: Array
    """What a bag of each class counts for, in every machine."""
    C: float
    seed: int

    @property
    def positives(self) -> list[int]:
        """The class that each machine sets against the rest. Two classes need one machine."""
        n_classes = len(self.class_weights)
        return [1] if n_classes == 2 else list(range(n_classes))


@dataclass(frozen=True, eq=False)
class Machines:
    """Fitted SVMs, one per row of ``weights``.

    With ``landmarks``, the weights apply to a vector's RBF similarity to each of them. They are
    support vectors or Nyström's sample; a prediction need not know which.
    """

    weights: Array
    intercepts: Array
    landmarks: Matrix | None = None
    gamma: float | None = None

    def scores(self, vectors: Matrix) -> Array:
        """The ``(n_vectors, n_machines)`` decision values."""
        if self.landmarks is None:
            products = np.asarray(vectors @ self.weights.T, dtype=np.float64)
        else:
            products = kernel_product(vectors, self.landmarks, self.gamma, self.weights.T)
        return products + self.intercepts

    @property
    def nbytes(self) -> int:
        return self.weights.nbytes + (0 if self.landmarks is None else matrix_bytes(self.landmarks))


def kernel_product(vectors: Matrix, landmarks: Matrix, gamma: float | None, right: Array) -> Array:
    """``rbf_kernel(vectors, landmarks) @ right``, without holding the whole kernel matrix."""
    from sklearn.metrics.pairwise import rbf_kernel

    landmarks = landmarks.astype(np.float64)
    product = np.empty((vectors.shape[0], right.shape[1]))
    for top in range(0, len(product), _KERNEL_ROWS):
        rows = slice(top, top + _KERNEL_ROWS)
        product[rows] = rbf_kernel(vectors[rows].astype(np.float64), landmarks, gamma) @ right
    return product
