"""What the calling process learns of the bags as their blocks are read: a few numbers for each."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tami_dask.data.bags import LARGEST_BAG_BYTES, MOST_INSTANCES_PER_BAG, Array
from tami_dask.data.errors import InputError
from tami_dask.io.blocks import Block
from tami_dask.io.ids import digests_of, find, shortened
from tami_dask.io.runs import too_large


@dataclass(frozen=True)
class Existing:
    """The store that the bags join."""

    n_bags: int
    id_digests: Array
    """Ascending."""


class Census:
    def __init__(self, existing: Existing | None) -> None:
        self._existing = existing
        self._known_sizes: dict[str, Array] = defaultdict(lambda: np.zeros(2, dtype=np.int64))
        self._is_scattered = False
        self._digests: list[Array] = []
        self._run_bytes: list[Array] = []
        self._goes_on: list[bool] = []
        self._n_digests = self._n_checked = 0
        self._last_digest: bytes | None = None
        self.n_instances = 0

    def add(self, block: Block) -> None:
        self._check(block)
        self.n_instances += block.n_instances
        if self._is_scattered:
            return
        goes_on = False
        if block.digests is not None:
            digests = shortened(block.digests)
            goes_on = bool(self._last_digest == block.digests[0])
            self._last_digest = block.digests[-1]
            self._digests.append(digests[goes_on:])
            self._n_digests += len(digests)
        self._run_bytes.append(block.nbytes)
        self._goes_on.append(goes_on)
        # At every doubling, so that scattered rows are not counted one by one for long.
        if self._n_digests > 2 * self._n_checked:
            self._look_for_repeats()

    def grouped_bags(self) -> tuple[Array, Array] | None:
        """Each bag's first run, counted through all blocks, and its bytes; None if scattered."""
        self._look_for_repeats()
        if self._is_scattered:
            return None
        blocks = zip(self._run_bytes, self._goes_on, strict=True)
        is_first = np.concatenate([np.arange(len(runs)) >= goes_on for runs, goes_on in blocks])
        starts = np.flatnonzero(is_first)
        return starts, np.add.reduceat(np.concatenate(self._run_bytes), starts)

    @property
    def largest_bag(self) -> tuple[str, int]:
        """Its id, and the bytes that it is known to have."""
        sizes = ((name, int(nbytes)) for name, (_, nbytes) in self._known_sizes.items())
        return max(sizes, key=lambda size: size[1], default=("", 0))

    def _check(self, block: Block) -> None:
        for name, sizes in block.large_bags.items():
            self._known_sizes[name] += sizes
            if (self._known_sizes[name] > (MOST_INSTANCES_PER_BAG, LARGEST_BAG_BYTES)).any():
                raise InputError(f"{block.kind.source}: {too_large(name)}")
        if self._existing is not None:
            self._check_ids_are_new(block, self._existing)

    def _check_ids_are_new(self, block: Block, existing: Existing) -> None:
        digests, ids = block.digests, None
        if digests is None:
            first = existing.n_bags + sum(map(len, self._run_bytes))
            ids = np.arange(first, first + block.shard.n_bags).astype(str).astype(object)
            digests = digests_of(ids)
        if (is_taken := find(digests, existing.id_digests)[0]).any():
            run = np.argmax(is_taken)
            source, _ = block.places[block.shard.column("piece")[run]]
            bag_id = (block.shard.column("ids") if ids is None else ids)[run]
            raise already_there(source, bag_id)

    def _look_for_repeats(self) -> None:
        if self._digests:
            digests = np.sort(np.concatenate(self._digests))
            self._n_checked = self._n_digests
            if (digests[1:] == digests[:-1]).any():
                self._is_scattered = True
                self._digests, self._run_bytes = [], []


def already_there(source: object, bag_id: str) -> InputError:
    return InputError(
        f"{source}: the store already has a bag {bag_id!r}, so nothing was added. Leave that bag "
        "out, or give it another id."
    )
