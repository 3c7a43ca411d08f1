"""How kernels are compiled, and the form in which they take their arguments."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, is_jitted

from tami_dask.data.bags import Array, Matrix

# numba drops a cached kernel when the kernel's own file changes, but not when a file that it
# calls into does. Naming each kernel after all the sources covers both.
_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def _compile(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    function.__qualname__ += f"_{_SOURCES:08x}"
    # Serial and without the GIL: Dask supplies the parallelism.
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    compiled: Callable[..., Any]
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No folder for the cache is writable.
        compiled = numba.njit(**options)(function)
    else:
        if is_jitted(compiled):  # Not under NUMBA_DISABLE_JIT.
            _guard_cache(compiled, f"*.{function.__qualname__.rpartition('.')[2]}-*.nb[ic]")
    return compiled


def _guard_cache(dispatcher: Any, pattern: str) -> None:
    """Compile anew if the kernel's cache files, which match ``pattern``, are not as written.

    numba does not check them, and fails or crashes on a damaged one in every later run.
    """
    load_or_compile, folder = dispatcher.compile, Path(dispatcher.stats.cache_path)

    def checked(signature: Any) -> Any:
        if signature in dispatcher.signatures:
            return load_or_compile(signature)
        with suppress(OSError):  # Another process may be doing the same.
            if not all(_checksum_file(file).exists() for file in folder.glob(pattern)):
                # The index goes last: without it, the others' names would be given out again.
                for file in sorted(folder.glob(f"{pattern}*"), key=lambda f: f.suffix == ".nbi"):
                    file.unlink(missing_ok=True)
        try:
            entry_point = load_or_compile(signature)
        except OSError:  # If it was compiled but could not be saved, this finds it in memory.
            return load_or_compile(signature)
        with suppress(OSError):
            for file in folder.glob(pattern):
                _checksum_file(file).touch()
        return entry_point

    dispatcher.compile = checked


def _checksum_file(file: Path) -> Path:
    """An empty file whose name holds the checksum, so that it cannot be half written."""
    return file.with_name(f"{file.name}.{zlib.crc32(file.read_bytes()):08x}")


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile ``function`` with strict floating-point arithmetic."""
    return _compile(function, fastmath=False)


def vectorised_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile ``function`` so that its sums may be reordered into SIMD lanes."""
    return _compile(function, fastmath={"reassoc", "contract"})


def lanewise_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile ``function`` with fused multiply-adds, but with its sums in the order written."""
    return _compile(function, fastmath={"contract"})


def inlined_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile ``function`` as a part of each kernel that calls it."""
    return _compile(function, inline="always")


def plain(array: Array, dtype: Any = None) -> Array:
    """A contiguous, writable array: any other kind would compile a further signature."""
    return np.require(array, dtype=dtype, requirements=["C", "W", "A", "E"])


def unpack(rows: Matrix) -> Array | tuple[Array, Array, Array]:
    """A dense matrix as it is, and a CSR matrix as ``(data, indices, indptr)``."""
    if isinstance(rows, np.ndarray):
        return plain(rows)
    return plain(rows.data), plain(rows.indices, np.int32), plain(rows.indptr, np.int64)


def blank_row(rows: Matrix) -> Array:
    """A zero per column, where CSR kernels number those in use. They leave it as it was."""
    return np.zeros(0 if isinstance(rows, np.ndarray) else rows.shape[1], dtype=np.uint32)


_CACHE_LINE_BYTES = 64


@kernel
def prefetch_rows(rows: Array, first: int, count: int) -> None:
    """Only a hint, so the rows may lie past the array's end."""
    start = types.intp(rows.ctypes.data) + first * rows.strides[0]
    for offset in range(0, count * rows.strides[0], _CACHE_LINE_BYTES):
        _prefetch(start + offset)


def _lower_prefetch(_typing_context: Any, _address: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        prototype = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        # To read, to keep in every level of the cache, as data.
        builder.call(function, [builder.inttoptr(arguments[0], pointer), flag(0), flag(3), flag(1)])

    return types.void(types.intp), generate


_prefetch = intrinsic(_lower_prefetch)
