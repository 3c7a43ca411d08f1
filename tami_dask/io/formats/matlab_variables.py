"""The variables of a MATLAB file of any version, in the shapes that SciPy's loadmat gives."""

from pathlib import Path
from typing import Any

from scipy import sparse

from tami_dask.data.errors import InputError
from tami_dask.io.formats.matlab_hdf5 import load_hdf5_variables
from tami_dask.io.formats.matlab_values import ClassObject
from tami_dask.store.places import Place, local_copy


def load_variables(path: Place) -> dict[str, Any]:
    with local_copy(path) as local:
        return _load(path, local)


def _load(path: Place, local: Path) -> dict[str, Any]:
    from scipy.io.matlab import loadmat, matfile_version

    try:
        with local.open("rb") as file:
            version, _ = matfile_version(file)
            if version == 2:
                variables = load_hdf5_variables(local)
            else:
                variables = _load_one_by_one(file) if version == 1 else loadmat(file)
        for value in variables.values():
            _check_sparse_indices(value)
    except Exception as error:  # The parsers fail in many ways on a damaged file.
        raise InputError(
            f"{path} cannot be read as a MATLAB file: {error}. Copy it again, or save it anew "
            "with save(..., '-v7')."
        ) from error
    return variables


def _load_one_by_one(file: Any) -> dict[str, Any]:
    """loadmat names every class object 'None', so in one call they would hide each other."""
    from scipy.io.matlab import MatlabOpaque, loadmat, varmats_from_mat

    variables = {}
    for stored_name, stream in varmats_from_mat(file):
        with stream:
            # The variable without a name holds the insides of the class objects.
            contents = loadmat(stream) if stored_name else {}
        for name, value in contents.items():
            if isinstance(value, MatlabOpaque):
                texts = [_text(part) for part in value.item() if isinstance(part, str | bytes)]
                variables[texts[0] if name == "None" else name] = ClassObject(texts[-1])
            elif not name.startswith("__"):
                variables[name] = value
    return variables


def _text(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else name


def _check_sparse_indices(value: Any) -> None:
    """SciPy trusts a sparse matrix's indices: a damaged one would crash the process."""
    if sparse.issparse(value):
        if value.format == "csc":
            value.check_format(full_check=True)
    elif hasattr(value, "dtype") and value.dtype.hasobject:
        for part in [value[field] for field in value.dtype.names or ()] or value.flat:
            _check_sparse_indices(part)
