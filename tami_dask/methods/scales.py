"""Features in unlike units: noticing them, and bringing them to one scale."""

from dataclasses import replace
from functools import partial

import numpy as np

from tami_dask.data.bags import Array, Bags, csr
from tami_dask.data.errors import InputError, notify
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.kernels.rows import Moments

_MOST_DECIDING, _DECIDING_SHARE, _TIMES_AS_WIDE = 5, 0.95, 20
"""Up to so many features decide if they have this share of the variance, and each is this wide."""
_FEWEST_INSTANCES, _MOST_VALUES = 30, 2**20


def with_scales(corpus: Corpus, engine: Engine) -> tuple[Corpus, Array]:
    """The instances with each feature divided by its standard deviation, and those divisors."""
    if corpus.schema.holds_counts:
        raise InputError("scale_instances is for numbers. Hashed text is weighted by its IDF.")
    variances = engine.add_up("scaling", _moments, corpus.shards).variances
    scales = np.sqrt(np.where(variances > 0, variances, 1.0))
    return corpus.adapted(partial(scaled, scales)), scales


def scaled(scales: Array, bags: Bags) -> Bags:
    rows = bags.instances
    if isinstance(rows, np.ndarray):
        return replace(bags, instances=(rows / scales).astype(rows.dtype, copy=False))
    values = (rows.data / scales[rows.indices]).astype(rows.dtype, copy=False)
    return replace(bags, instances=csr(values, rows.indices, rows.indptr, rows.shape[1]))


def point_out_scales(corpus: Corpus, engine: Engine, setting: str) -> None:
    """Give a notice if a few features decide every distance. The first shard shows that."""
    if corpus.schema.text is not None:
        return
    if (found := engine.muted().apply("scales", _deciding_features, corpus.shards[0])) is not None:
        columns, share, ratio = found
        names = ", ".join(map(corpus.schema.column_name, columns))
        notify(
            f"The features' scales differ so much that column{'s' * (len(columns) > 1)} {names} "
            f"decide{'s' * (len(columns) == 1)} every distance, with {share:.1%} of the variance "
            f"and at least {ratio:,.0f} times the spread of a typical other feature. If the units "
            f"are arbitrary, set {setting}."
        )


def _moments(bags: Bags) -> Moments:
    return Moments.of(bags.instances)


def _deciding_features(bags: Bags) -> tuple[list[int], float, float] | None:
    """Their columns, their share of the variance, and how much wider than the others they are."""
    rows = bags.instances
    if rows.shape[0] < _FEWEST_INSTANCES:
        return None
    step = min(rows.size // _MOST_VALUES, rows.shape[0] // _FEWEST_INSTANCES) or 1
    variances = Moments.of(rows[::step]).variances
    varying = np.flatnonzero(variances)
    widest = varying[np.argsort(-variances[varying], kind="stable")]
    for count in range(1, min(_MOST_DECIDING, len(widest) // 2) + 1):
        share = variances[widest[:count]].sum() / variances.sum()
        ratio = np.sqrt(variances[widest[count - 1]] / np.median(variances[widest[count:]]))
        if share >= _DECIDING_SHARE and ratio >= _TIMES_AS_WIDE:
            return widest[:count].tolist(), float(share), float(ratio)
    return None
