"""The columns in which instances are scored linearly: their own, or Nyström features."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Bags, Matrix, as_csr
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.shards import Shard, split
from tami_dask.kernels.moments import Moments
from tami_dask.methods.samples import SampleSize, sample_instances
from tami_dask.solvers.problem import Machines
from tami_dask.solvers.rbf import Nystroem
from tami_dask.solvers.scaling import Scaling, moments_of


@dataclass(frozen=True, eq=False)
class Space:
    scaling: Scaling
    columns: Array
    """Those that vary, or the first if none does."""
    width: int
    kernel: Nystroem | None = None

    @classmethod
    def learn(cls, corpus: Corpus, scaling: str | None, engine: Engine) -> "Space":
        moments = engine.add_up("scaling", moments_of, corpus.shards)
        varying = np.flatnonzero(moments.variances)
        columns = varying if len(varying) else np.zeros(1, dtype=np.intp)
        found = Scaling.of(moments, scaling or "overall", sparse=corpus.schema.sparse)
        if scaling is None:
            found = replace(found, divisors=np.ones(1))
        elif scaling == "columns":  # So that one C suits any number of them.
            found = replace(found, divisors=found.divisors * math.sqrt(len(columns)))
        return cls(found, columns, corpus.schema.n_features)

    def with_kernel(
        self, corpus: Corpus, gamma: Any, n_landmarks: int, seed: int, engine: Engine
    ) -> "Space":
        sample = sample_instances(corpus, SampleSize(n_landmarks, n_landmarks), seed, engine)
        sample = Bags.of_rows(self.scaling.apply(sample.instances))
        if gamma == "scale":
            gamma = 1 / (Moments.of(sample.instances).variances.sum() or 1)
        landmarks = corpus.with_shards([engine.scratch.save(sample)])
        kernel = Nystroem.learn(landmarks, float(gamma), n_landmarks, seed, engine)
        return replace(self, kernel=kernel)

    def blocks_of(self, corpus: Corpus, engine: Engine) -> list[Shard]:
        """The shards, cut so that their features fit in a block."""
        if self.kernel is None:
            return list(corpus.shards)
        row_bytes = 8 * len(self.kernel.whitening)
        rooms = engine.map(None, partial(_room_for, engine.block_bytes // row_bytes), corpus.shards)
        return [
            part
            for shard, room in zip(corpus.shards, rooms, strict=True)
            for part in split([shard], room)
        ]

    def features(self, rows: Matrix) -> Matrix:
        scaled = self.scaling.apply(rows)
        if self.kernel is not None:
            return self.kernel.features(scaled).astype(rows.dtype)
        narrow = scaled[:, self.columns].astype(rows.dtype)
        return np.ascontiguousarray(narrow) if isinstance(narrow, np.ndarray) else as_csr(narrow)

    def absorb(self, weights: Array, intercepts: Array, dtype: str) -> Machines:
        """Linear machines over the features, as machines over the instances."""
        if self.kernel is not None:
            return replace(self.kernel.absorb(Machines(weights, intercepts)), scaling=self.scaling)
        wide = np.zeros((len(weights), self.width), dtype=dtype)
        wide[:, self.columns] = weights
        return Machines(wide, intercepts, scaling=self.scaling)


def _room_for(n_instances: int, bags: Bags) -> int:
    return max(int(n_instances / bags.sizes.mean()), 1)
