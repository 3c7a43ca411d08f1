"""Bag vectors for other programs: one array of vectors and one of ids."""

from collections.abc import Iterable

import numpy as np

from tami_dask.data.bags import Array, Bags
from tami_dask.store.arrays import GrowingArray
from tami_dask.store.manifests import write_manifest
from tami_dask.store.places import Place
from tami_dask.store.records import CSR_PARTS, csr_parts

ARRAY_NAMES = frozenset({"ids", "vectors", *(f"vectors_{part}" for part in CSR_PARTS)})
_CHUNK_BYTES = 4 * 2**20


def write_vectors(path: Place, blocks: Iterable[Bags], shape: tuple[int, int], origin: str) -> None:
    arrays: dict[str, GrowingArray] = {}
    n_entries = 0
    for index, block in enumerate(blocks):
        pieces: dict[str, Array] = {"ids": block.columns["ids"]}
        if isinstance(block.instances, np.ndarray):
            pieces["vectors"] = block.instances
        else:
            pieces |= csr_parts("vectors", block.instances)
            pieces["vectors_indptr"] = pieces["vectors_indptr"][1 if index else 0 :] + n_entries
            n_entries += block.instances.nnz
        for name, piece in pieces.items():
            if name not in arrays:
                arrays[name] = GrowingArray(path / name, piece, _chunk_rows(piece, shape[0]))
            arrays[name].append(piece)
    described = {name: array.close() for name, array in arrays.items()}
    fields = {"shape": list(shape), "sparse": "vectors" not in arrays, "arrays": described}
    write_manifest(path, "vectors", {**fields, "origin": origin})


def _chunk_rows(piece: Array, n_bags: int) -> int:
    # Zarr pads the last chunk, so a small result gets small chunks.
    row_bytes = piece.itemsize * int(np.prod(piece.shape[1:]))
    return min(_CHUNK_BYTES // row_bytes, max(n_bags, len(piece)))
