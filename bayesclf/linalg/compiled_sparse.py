"""Products of a sparse design matrix with many vectors at once, in SIMD registers. This module imports Numba."""

from functools import cached_property
from typing import Any, override

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from scipy import sparse

from ..utils.arrays import Array
from ..utils.kernel_cache import USES_KERNEL_CACHE
from .sparse_design_matrix import SparseDesignMatrix

LANE_COUNT = 16  # the vectors that one pass over the nonzeros multiplies
_CACHE_LINE_BYTES = 64


@intrinsic
def _add_row_product(_: Any, values: Any, indices: Any, start: Any, stop: Any, vectors: Any, out: Any) -> Any:
    """Add `values[start:stop] @ vectors[indices[start:stop], :LANE_COUNT]` to `out[:LANE_COUNT]`.

    The last axis of every array must be contiguous. This is LLVM code because Numba's would keep the sums in memory.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values, indices, vectors, out = (
            context.make_array(signature.args[index])(context, builder, arguments[index]) for index in (0, 1, 4, 5)
        )
        lanes = ir.VectorType(context.get_data_type(signature.args[0].dtype), LANE_COUNT)
        zeros, row_stride = ir.VectorType(ir.IntType(32), LANE_COUNT)(None), builder.extract_value(vectors.strides, 0)
        out_pointer = builder.bitcast(out.data, lanes.as_pointer())
        sums = cgutils.alloca_once_value(builder, builder.load(out_pointer, align=1))
        with cgutils.for_range(builder, arguments[3], start=arguments[2]) as loop:
            value, row = (builder.load(builder.gep(array.data, [loop.index])) for array in (values, indices))
            factors = builder.shuffle_vector(
                builder.insert_element(lanes(None), value, ir.IntType(32)(0)), lanes(None), zeros
            )
            byte_offset = builder.mul(builder.sext(row, row_stride.type), row_stride)
            row_values = builder.load(
                cgutils.pointer_add(builder, vectors.data, byte_offset, lanes.as_pointer()), align=1
            )
            builder.store(builder.fadd(builder.load(sums), builder.fmul(factors, row_values)), sums)
        builder.store(builder.load(sums), out_pointer, align=1)

    return types.void(values, indices, types.intp, types.intp, vectors, out), generate_code


@njit(cache=USES_KERNEL_CACHE, nogil=True)
def _add_product(values: Array, indices: Array, row_starts: Array, vectors: Array, out: Array) -> None:
    """Add the product of a CSR matrix and `vectors` to `out`. Both are C-contiguous."""
    for lane in range(0, vectors.shape[1], LANE_COUNT):
        lanes = vectors[:, lane:]
        for row in range(len(out)):
            start, stop, sums = row_starts[row], row_starts[row + 1], out[row, lane:]
            _add_row_product(values, indices, start, stop, lanes, sums)  # type: ignore[call-arg]


def _copy_aligned(vectors: Array) -> Array:
    """Return a C-contiguous copy that starts a cache line, so that a random access to a row reads the fewest lines."""
    buffer = np.empty(vectors.nbytes + _CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES
    aligned = buffer[start : start + vectors.nbytes].view(vectors.dtype).reshape(vectors.shape)
    aligned[:] = vectors
    return aligned


def _multiply(matrix: sparse.csr_array, left: Array, right: Array, vectors: Array) -> Array:
    """Return `(matrix - outer(left, right)) @ vectors`."""
    vectors = _copy_aligned(vectors)
    product = np.dot(left[:, None], -(right @ vectors)[None])
    _add_product(matrix.data, matrix.indices, matrix.indptr, vectors, product)
    return product


class CompiledSparseDesignMatrix(SparseDesignMatrix):
    """The same matrix. Its products are compiled if they have its dtype and a multiple of `LANE_COUNT` vectors."""

    @cached_property
    def _factors(self) -> tuple[sparse.csr_array, Array, Array]:
        """[D, S], d, and m with a zero for each column of D."""
        return self.to_uncentred(), self.dense[:, 0].copy(), np.pad(self.offsets, (self.n_dense, 0))

    @cached_property
    def _transposed_factors(self) -> tuple[sparse.csr_array, Array, Array]:
        matrix, intercept, offsets = self._factors
        return matrix.T.tocsr(), offsets, intercept

    def _is_supported(self, vectors: Array, row_count: int) -> bool:
        has_dtype = all(array.dtype == vectors.dtype for array in self._factors)
        return has_dtype and vectors.ndim == 2 and len(vectors) == row_count and vectors.shape[1] % LANE_COUNT == 0

    @override
    def matmat(self, coefficients: Array, out: Array | None = None) -> Array:
        if not self._is_supported(coefficients, self.shape[1]):
            return super().matmat(coefficients, out)
        product = _multiply(*self._factors, coefficients)
        return product if out is None else np.positive(product, out=out)

    @override
    def rmatmat(self, values: Array) -> Array:
        if not self._is_supported(values, len(self)):
            return super().rmatmat(values)
        return _multiply(*self._transposed_factors, values)
