"""A trained witness model as an embedding: a bag's vector is its score from each machine."""

from typing import Any

import numpy as np

from tami_dask.data.bags import BLOCK_BYTES, Array, Bags, Matrix
from tami_dask.kernels.pooling import log_mean_exp
from tami_dask.methods.fitted import FittedEmbedding
from tami_dask.solvers.problem import Machines
from tami_dask.solvers.scaling import Scaling


class StrongestInstances(FittedEmbedding):
    state_names = (
        "weights_",
        "intercepts_",
        "landmarks_",
        "gamma_",
        "divisors_",
        "centre_",
        "sign_",
        "witness_class_",
    )

    def keep(self, machines: Machines, sign: int, witness_class: Any) -> None:
        for name, value in machines.state().items():
            setattr(self, f"{name}_", value)
        self.sign_, self.witness_class_ = sign, witness_class

    def embed(self, bags: Bags) -> Matrix:
        """A machine at a time, where the scores of all would outgrow a block."""
        step, pooled = max(BLOCK_BYTES // (8 * int(bags.offsets[-1])), 1), []
        for first in range(0, self.n_outputs, step):
            scores = self._machines(slice(first, first + step)).scores(bags.instances)
            pooled += [log_mean_exp(column, bags.offsets)[0] for column in scores.T]
        return self.sign_ * np.column_stack(pooled)

    def instance_scores(self, bags: Bags) -> Array:
        return self.sign_ * self._machines(slice(None)).scores(bags.instances)

    @property
    def n_outputs(self) -> int:
        return len(self.intercepts_)

    def _machines(self, some: slice) -> Machines:
        scaling = Scaling(self.divisors_, self.centre_)
        return Machines(
            self.weights_[some], self.intercepts_[some], self.landmarks_, self.gamma_, scaling
        )
