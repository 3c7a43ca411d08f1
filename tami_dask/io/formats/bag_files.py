"""Files that hold one bag each, named after it: HDF5 and NumPy."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tami_dask.data.bags import LARGEST_BAG_BYTES, MOST_INSTANCES_PER_BAG, Array, Bags, offsets_of
from tami_dask.data.classes import NO_LABEL
from tami_dask.data.errors import InputError, listed, notify
from tami_dask.io.formats.batches import Batch, ReadOptions
from tami_dask.store.places import Place

_USUAL_NAMES = ("features", "feats", "embeddings")


def read_hdf5(path: Place, _options: ReadOptions) -> Iterator[Batch]:
    """Yield the file's dataset of features as one bag."""
    with path.local_copy() as local:
        yield _batch(path, _hdf5_instances(path, local))


def read_npy(path: Place, _options: ReadOptions) -> Iterator[Batch]:
    """Yield the file's array as one bag."""
    with path.local_copy() as local:
        yield _batch(path, _npy_instances(path, local))


def _hdf5_instances(path: Place, local: Path) -> Array:
    import h5py

    try:
        with h5py.File(local, "r") as file:
            return _read_dataset(path, _features_dataset(path, file))
    except InputError:
        raise
    except Exception as error:  # h5py fails in many ways on a damaged file.
        raise InputError(
            f"{path} cannot be read as an HDF5 file: {error}. Copy it again, or check --format."
        ) from error


def _npy_instances(path: Place, local: Path) -> Array:
    try:
        # A map tells the shape without reading the values, and never unpickles.
        mapped = np.lib.format.open_memmap(local, mode="r")
    except Exception as error:  # NumPy's header parser fails in many ways on a damaged file.
        raise InputError(
            f"{path} cannot be read as a NumPy array of numbers: {error}. Copy it again if it "
            "was cut short, or write the bag with numpy.save(path, array.astype('float32'))."
        ) from error
    _check_bag(str(path), mapped.shape, mapped.dtype)
    if local.stat().st_size > mapped.offset + mapped.nbytes:
        raise InputError(f"{path} goes on after its first array. Save each bag in its own file.")
    return np.array(mapped, order="C")


def _features_dataset(path: Place, file: Any) -> Any:
    import h5py

    names = list(file)  # Links are listed here, but not visited.
    file.visit(names.append)
    datasets = {name: file[name] for name in names if isinstance(file.get(name), h5py.Dataset)}
    usual = [name for name in _USUAL_NAMES if name in datasets]
    if usual:
        if len(usual) > 1:
            notify(f"{path}: read the dataset {usual[0]!r}, and left out {listed(usual[1:])}.")
        return datasets[usual[0]]
    matrices = [
        name
        for name, dataset in datasets.items()
        if dataset.ndim == 2 and dataset.dtype.kind == "f" and "coord" not in name.lower()
    ]
    if len(matrices) != 1:
        raise InputError(
            f"{path} holds {listed(list(datasets), 12) or 'no datasets'}, but none named "
            "'features', nor a single 2-D float dataset that is not coordinates. Save the "
            "instances as 'features', one a row."
        )
    notify(f"{path} has no dataset 'features': read {matrices[0]!r}, its only 2-D float dataset.")
    return datasets[matrices[0]]


def _read_dataset(path: Place, dataset: Any) -> Array:
    name = f"{path}: dataset {dataset.name.lstrip('/')!r}"
    _check_bag(name, dataset.shape or (), dataset.dtype)
    if "MATLAB_class" in dataset.attrs:
        raise InputError(f"{name} is a MATLAB variable, stored transposed. Give --format mat.")
    # HDF5 would give zeros for what was never written, or for a virtual dataset's lost sources.
    if dataset.id.get_storage_size() == 0:
        raise InputError(f"{name} is virtual, or was never written. Save the values in the file.")
    instances: Array = dataset[()]
    return instances


def _check_bag(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "fiub":
        raise InputError(f"{name} holds {dtype}, not real numbers. Save it as float32.")
    if len(shape) != 2:
        raise InputError(
            f"{name} has shape {shape}, but a bag is a 2-D array. Save one bag per file, with "
            "the shape (instances, features)."
        )
    if 0 in shape:
        raise InputError(f"{name} is empty, with shape {shape}. Leave the file out.")
    nbytes = math.prod(shape) * dtype.itemsize
    if shape[0] > MOST_INSTANCES_PER_BAG or nbytes > LARGEST_BAG_BYTES:
        raise InputError(
            f"{name} has {shape[0]:,} instances in {nbytes / 2**30:,.1f} GiB, but a bag may have "
            f"at most {MOST_INSTANCES_PER_BAG:,} in {LARGEST_BAG_BYTES // 2**30} GiB. Sample its "
            "instances, or split it into several bags."
        )


def _batch(path: Place, instances: Array) -> Batch:
    columns = {"ids": np.array([path.stem], object), "labels": np.array([NO_LABEL], object)}
    bag = Bags(instances, offsets_of([len(instances)]), columns)
    return Batch(bag, str(path), lines=np.arange(1, len(instances) + 1), unit="row")
