"""The training bags' vectors, and whether they tell the bags apart."""

from collections import Counter
from functools import partial

import numpy as np

from tami_dask.data.bags import Bags
from tami_dask.data.classes import spell_all
from tami_dask.data.errors import InputError, listed, notify
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.scratch import Scratch
from tami_dask.engine.shards import Shard
from tami_dask.kernels.fingerprints import fingerprints
from tami_dask.methods.base import BagEmbedding
from tami_dask.methods.training_set import TrainingSet

_BAGS_TRIED = 32
_A_HANDFUL = 10
"""So few bags are someone trying the commands, and each may be a representative."""

Copies = Counter[tuple[int, int]]
"""The bags with a block's commonest vector, by its fingerprint and their class."""


def training_vectors(method: BagEmbedding, training: TrainingSet, engine: Engine) -> Corpus:
    """Saved in the scratch space, with the column ``target``."""
    blocks = method.blocks_of(training.corpus, engine.block_bytes)
    saved, copies = [], Copies()
    for shard, found in engine.map("vectors", partial(_save, method, engine.scratch), blocks):
        saved.append(shard)
        copies.update(dict(found))
    _check_distinct(copies, training)
    return Corpus(saved, method.vector_schema(training.corpus))


def _save(
    method: BagEmbedding, scratch: Scratch, bags: Bags
) -> tuple[Shard, list[tuple[tuple[int, int], int]]]:
    vectors = method.block_of_vectors("target", bags)
    return scratch.save(vectors), list(_copies(vectors).items())


def _copies(vectors: Bags) -> Copies:
    """A few vectors show whether it is worth comparing all."""
    few = fingerprints(vectors.instances[:: max(len(vectors) // _BAGS_TRIED, 1)])
    ((commonest, count),) = Counter(few.tolist()).most_common(1)
    if 3 * count < len(few):
        return Copies()
    targets = vectors.columns["target"][fingerprints(vectors.instances) == commonest]
    return Counter((commonest, target) for target in targets.tolist())


def _check_distinct(copies: Copies, training: TrainingSet) -> None:
    if not copies:
        return
    commonest = copies.most_common(1)[0][0][0]
    counts = np.array([copies[commonest, code] for code in range(len(training.classes))])
    cause = (
        "Either the bags are alike, or the method hides what differs: TAMI gives 0 for a bag that "
        "only repeats a representative, such as one line. Try --method simple-mi or auto."
    )
    if counts.sum() == len(training.targets) > _A_HANDFUL:
        raise InputError(f"All bags get the same vector, so they cannot be told apart. {cause}")
    if len(mixed := np.flatnonzero(2 * counts > training.counts)) > 1:
        names = listed(spell_all(training.classes[mixed]).tolist())
        notify(
            f"{counts.sum():,} of {len(training.targets):,} bags get the same vector, and so most "
            f"of {names} cannot be told apart. {cause}"
        )
