"""Stratified splits of labelled bags. The bags of a group always stay together."""

import numpy as np

from tami_dask.data.bags import Array, offsets_of
from tami_dask.engine.sampling import generator

_HANDS_PER_FOLD = 40
"""Many groups are dealt a handful at a time."""


def fold_numbers(
    targets: Array, groups: Array | None, n_folds: int, n_repeats: int, seed: int
) -> Array:
    """``(n_repeats, n_bags)``: the fold in which each bag is tested.

    Without groups, these are scikit-learn's folds.
    """
    from sklearn.model_selection import RepeatedStratifiedKFold

    numbers = np.empty((n_repeats, len(targets)), dtype=np.min_scalar_type(n_folds))
    if groups is not None:
        for repeat in range(n_repeats):
            numbers[repeat] = deal(targets, groups, n_folds, seed, f"repeat {repeat}")
        return numbers
    folds = RepeatedStratifiedKFold(
        n_splits=n_folds, n_repeats=n_repeats, random_state=seed % 2**32
    )
    for index, (_, test) in enumerate(folds.split(targets, targets)):
        numbers[index // n_folds, test] = index % n_folds
    return numbers


def deal(targets: Array, groups: Array | None, n_folds: int, seed: int, purpose: str) -> Array:
    """Each bag's fold, with every class spread as evenly as its groups allow.

    scikit-learn's StratifiedGroupKFold loops over the groups, which may be millions.
    """
    if groups is None:
        return ranks_within_classes(targets, seed, purpose) % n_folds
    random, fold_of = generator(seed, purpose), np.full(groups.max() + 1, -1)
    for code in groups_per_class(targets, groups).argsort(kind="stable"):
        mine = groups[targets == code]
        filled = np.bincount(fold_of[mine] + 1, minlength=n_folds + 1)[1:]
        due, sizes = np.unique(mine[fold_of[mine] < 0], return_counts=True)
        order = random.permutation(len(due))
        # Large groups go first, so that the small ones can even the folds out.
        is_large = 2 * n_folds * sizes[order] > len(mine)
        hands = *order[is_large, None], *np.array_split(order[~is_large], _HANDS_PER_FOLD * n_folds)
        for hand in filter(len, hands):
            fold_of[due[hand]] = emptiest = filled.argmin()
            filled[emptiest] += sizes[hand].sum()
    return fold_of[groups]


def groups_per_class(targets: Array, groups: Array | None) -> Array:
    """How many groups hold each class. Without groups, each bag is one."""
    if groups is None:
        return np.bincount(targets)
    n_classes = int(targets.max()) + 1
    return np.bincount(np.unique(groups.astype(np.int64) * n_classes + targets) % n_classes)


def ranks_within_classes(targets: Array, seed: int, purpose: str) -> Array:
    """Each bag's place in a random order of its class. Stratified samples and folds follow."""
    shuffled = generator(seed, purpose).permutation(len(targets))
    order = shuffled[np.argsort(targets[shuffled], kind="stable")]
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - offsets_of(np.bincount(targets))[targets[order]]
    return ranks
