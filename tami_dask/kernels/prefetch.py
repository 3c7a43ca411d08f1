"""Asking the CPU for a row before it is needed. numba has no word for it."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tami_dask.data.bags import Array
from tami_dask.kernels.compiled import kernel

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
