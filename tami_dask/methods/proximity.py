"""Distances from bags to reference instances and reference bags.

They do not depend on a fold. For a small corpus `with_table` measures them all once, and bags that
carry their row of that table look them up.
"""

import numpy as np

from tami_dask.data.bags import BLOCK_BYTES, Array, Bags
from tami_dask.data.schema import Schema
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.shards import JoinedShard
from tami_dask.kernels.references import average_hausdorff, nearest_squared

TABLE = "nearest"
"""The column with each bag's squared distance from every instance of the corpus."""
FIRST_ROW = "first_row"
"""The column that says where among those instances a bag's own begin."""

_MOST_INSTANCES_FOR_TABLE = 20_000


def with_table(corpus: Corpus, engine: Engine) -> Corpus:
    """The corpus with the columns `TABLE` and `FIRST_ROW`, if it is small enough for them."""
    if corpus.nbytes > BLOCK_BYTES:
        return corpus
    for name, values in engine.apply("distances", _table, JoinedShard(corpus.shards)).items():
        corpus = corpus.with_column(name, values)
    return corpus


def nearest(bags: Bags, references: Bags) -> Array:
    """``(n_bags, n_reference_instances)``: the squared distance of each bag's nearest instance."""
    if TABLE in bags.columns and FIRST_ROW in references.columns:
        shifts = references.columns[FIRST_ROW] - references.offsets[:-1]
        rows = np.repeat(shifts, references.sizes) + np.arange(references.offsets[-1])
        return bags.columns[TABLE].take(rows, axis=1)
    return nearest_squared(bags, Schema.of(bags.instances).convert(references.instances))


def hausdorff(bags: Bags, references: Bags) -> Array:
    """``(n_bags, n_references)`` average Hausdorff distances."""
    if TABLE not in bags.columns or TABLE not in references.columns:
        return average_hausdorff(bags, Schema.of(bags.instances).conform(references))
    inward, outward = (
        np.add.reduceat(np.sqrt(nearest(near, far)), far.offsets[:-1], axis=1)
        for near, far in ((bags, references), (references, bags))
    )
    return (inward + outward.T) / (bags.sizes[:, None] + references.sizes)


def _table(bags: Bags) -> dict[str, Array]:
    n_instances = int(bags.offsets[-1])
    if n_instances > _MOST_INSTANCES_FOR_TABLE or 8 * len(bags) * n_instances > BLOCK_BYTES:
        return {}
    return {TABLE: nearest_squared(bags, bags.instances), FIRST_ROW: bags.offsets[:-1]}
