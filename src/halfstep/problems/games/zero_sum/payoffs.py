"""A payoff matrix in CPU memory, less an offset."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ....backend import Array
from ..game import get_payoff_bounds
from ..problem import Profile
from .simplices import compute_step_weights

CHUNK_SIZE = 2**16  # entries processed at a time, so that they stay in the cache
DENSE_ENTRY_SECONDS, SPARSE_ENTRY_SECONDS = 1.5e-10, 2e-9  # in a step, for each stored entry
MIN_SPARSE_SIZE = 200_000  # rows times columns; below it, dense products are always faster
MAX_SPARSE_DENSITY = 0.1  # likewise above it
# A dense matrix is worth converting if so many of its rows have at most this density.
SAMPLE_ROW_COUNT, MAX_SAMPLE_DENSITY = 16, 0.04

type MeanFunction = Callable[[Callable[[Array], Array]], Array]


class PayoffMatrix:
    """Dense or sparse entries. Products are in float64, with vectors that sum to 1."""

    __array_ufunc__ = None  # NumPy then defers `x @ self` to `__rmatmul__`
    is_matrix_free = False
    setup_call_count = 0  # operator calls made by the constructor

    def __init__(self, matrix: Any) -> None:
        matrix = _choose_storage(matrix)
        self.is_sparse = not isinstance(matrix, np.ndarray)
        density = matrix.size / math.prod(matrix.shape)
        entry_seconds = SPARSE_ENTRY_SECONDS if self.is_sparse else DENSE_ENTRY_SECONDS
        self.seconds_per_entry: float = density * entry_seconds
        low, high = get_payoff_bounds(matrix)
        self.offset, self.payoff_range = 0.0, high - low or 1.0
        midpoint = float(matrix.dtype.type(low / 2 + high / 2))
        if abs(midpoint) > 2 * (high - low):  # products would lose the digits that matter
            matrix, self.offset = matrix - midpoint, midpoint
        self.matrix, self.transposed, self.shape = matrix, matrix.T, matrix.shape

    def __matmul__(self, y: Array) -> Array:
        return _multiply_vector(self.matrix, y)

    def __rmatmul__(self, x: Array) -> Array:
        return _multiply_vector(self.transposed, x)

    @cached_property
    def float32_matrix(self) -> Any:
        """The entries over `payoff_range`, in float32."""
        matrix = self.matrix
        entries = matrix.data if self.is_sparse else matrix
        scaled = np.empty_like(entries, np.float32)
        np.divide(entries, np.float64(self.payoff_range), out=scaled)
        return _replace_entries(matrix, scaled) if self.is_sparse else scaled

    @cached_property
    def weights(self) -> Profile:
        return tuple(map(_compute_row_weights, (self.float32_matrix, self.float32_matrix.T)))

    def get_dense_block(self, rows: Array, columns: Array) -> Array:
        block = extract_block(self.matrix, rows, columns)
        return np.asarray(block.toarray() if self.is_sparse else block, float)

    def build_mean_function(self, x: Array, y: Array, row: int, column: int) -> MeanFunction:
        """Return f -> x[k] @ f(entries) @ y[k] for each player k, with best responses given."""
        block = self.matrix
        if not self.is_sparse:
            rows, columns = np.flatnonzero(x.any(0)), np.flatnonzero(y.any(0))
            block, x, y = extract_block(block, rows, columns), x[:, rows], y[:, columns]
            x = x.astype(block.dtype)

        def compute_mean(function: Callable[[Array], Array]) -> Array:
            if not self.is_sparse:
                chunks = _split_rows(len(block), block.shape[1])
                return np.vecdot(sum(x[:, k] @ function(block[k]) for k in chunks), y)
            at_zero = function(np.zeros(1))
            values = _replace_entries(block, function(block.data) - at_zero)
            return at_zero + np.array([x[k] @ (values @ y[k]) for k in (0, 1)])

        return compute_mean


class PayoffOperator(PayoffMatrix):
    """A `LinearOperator`. Unless its range is given, a few rows and columns bound it from below."""

    is_matrix_free = True
    setup_call_count = 3
    seconds_per_entry = 1e-10  # assumed, as the cost of a product is unknown

    def __init__(self, operator: Any, payoff_range: float | None) -> None:
        self.matrix, self.transposed, self.shape = operator, operator.T, operator.shape
        self.is_sparse, self.offset, (rows, columns) = False, 0.0, self.shape
        try:
            means = self @ np.full(columns, 1 / columns), np.full(rows, 1 / rows) @ self
        except NotImplementedError:
            raise TypeError("a LinearOperator of payoffs needs both matvec and rmatvec") from None
        samples = []
        for select_index in (np.argmax, np.argmin):
            samples.append(self._get_row(select_index(means[0])))
            samples.append(self._get_column(select_index(means[1])))
        low, high = get_payoff_bounds(np.concatenate(samples))
        if payoff_range is not None and payoff_range < 0.999 * (high - low):
            raise ValueError(f"payoff_range is {payoff_range}, but payoffs differ by {high - low}")
        self.offset, self.payoff_range = min(max(0.0, low), high), payoff_range or high - low or 1.0
        # One sampled norm serves all rows, and one all columns.
        normalized = [
            (np.array(samples[side::2]) - self.offset) / self.payoff_range for side in (0, 1)
        ]
        self.weights = tuple(
            np.full(size, _compute_row_weights(vectors).min())
            for size, vectors in zip(self.shape, normalized, strict=True)
        )

    def __matmul__(self, y: Array) -> Array:
        return self.matrix @ y - np.float64(self.offset)

    def __rmatmul__(self, x: Array) -> Array:
        return self.transposed @ x - np.float64(self.offset)

    def get_dense_block(self, rows: Array, columns: Array) -> Array:
        """This takes a product for each row or for each column, whichever are fewer."""
        if len(rows) < len(columns):
            return np.array([self._get_row(row)[columns] for row in rows])
        return np.array([self._get_column(column)[rows] for column in columns]).T

    def build_mean_function(self, x: Array, y: Array, row: int, column: int) -> MeanFunction:
        """Use the payoffs of the best responses alone, which take one call."""
        row_payoffs, column_payoffs = self._get_row(row), self._get_column(column)
        return lambda f: np.array([f(row_payoffs) @ y[0], x[1] @ f(column_payoffs)])

    def _get_row(self, index: Any) -> Array:
        return np.eye(1, self.shape[0], index)[0] @ self

    def _get_column(self, index: Any) -> Array:
        return self @ np.eye(1, self.shape[1], index)[0]


class MixedPrecisionMatrix:
    """Products with `scale` times a float32 block, as corrections to exact ones at a profile.

    A product is memory-bound, so this halves its time. Its error is proportional to the distance
    from that profile.
    """

    __array_ufunc__ = None

    def __init__(self, block: Any, scale: float, profile: Profile, action_values: Profile) -> None:
        self.block, self.transposed, self.scale = block, block.T, np.float64(scale)
        self.x, self.y = profile
        self.row_values, self.column_values = action_values[0], -action_values[1]

    def __matmul__(self, y: Array) -> Array:
        return self.row_values + self.scale * (self.block @ (y - self.y).astype(np.float32))

    def __rmatmul__(self, x: Array) -> Array:
        return self.column_values + self.scale * (self.transposed @ (x - self.x).astype(np.float32))


def extract_block(matrix: Any, rows: Array, columns: Array) -> Any:
    """Return the given rows and columns, whose indices are sorted."""
    if (len(rows), len(columns)) == matrix.shape:
        return matrix
    if not isinstance(matrix, np.ndarray):
        return matrix[rows][:, columns]
    if matrix.strides[0] < matrix.strides[1]:
        return extract_block(matrix.T, columns, rows).T
    block = np.empty((len(rows), len(columns)), matrix.dtype)
    for chunk in _split_rows(len(rows), matrix.shape[1]):
        # Without "clip", NumPy would copy once more, in case an index were out of range.
        matrix[rows[chunk]].take(columns, 1, block[chunk], "clip")
    return block


def _split_rows(row_count: int, row_length: int) -> list[slice]:
    chunk_size = CHUNK_SIZE // row_length + 1
    return [slice(start, start + chunk_size) for start in range(0, row_count, chunk_size)]


def _compute_row_weights(rows: Any) -> Array:
    ones = np.ones(rows.shape[1], rows.dtype)
    if isinstance(rows, np.ndarray):
        squares = (
            np.vecdot(rows, rows) if rows.flags.c_contiguous else np.einsum("ij,ij->i", rows, rows)
        )
    else:
        squares = _replace_entries(rows, rows.data**2) @ ones
    return compute_step_weights(squares.astype(float), (rows @ ones).astype(float), len(ones))


def _choose_storage(matrix: Any) -> Any:
    """Return the matrix as CSR if it is large and mostly zeros, and dense if not."""
    rows, columns = matrix.shape
    is_large = rows * columns > MIN_SPARSE_SIZE
    if isinstance(matrix, np.ndarray):
        sample = matrix[:: rows // SAMPLE_ROW_COUNT + 1] if is_large else 1
        if np.count_nonzero(sample) > MAX_SAMPLE_DENSITY * np.size(sample):
            return matrix
        from scipy.sparse import csr_array

        row, column = np.divmod(np.flatnonzero(matrix != 0), columns)
        matrix = csr_array((matrix[row, column], (row, column)), matrix.shape)
    if not is_large or matrix.nnz > MAX_SPARSE_DENSITY * rows * columns:
        return matrix.toarray()
    return matrix


def _multiply_vector(matrix: Any, vector: Array) -> Array:
    if isinstance(matrix, np.ndarray) and matrix.dtype != vector.dtype:
        return np.einsum("ij,j->i", matrix, vector)  # unlike @, it makes no copy in float64
    return matrix @ vector


def _replace_entries(matrix: Any, entries: Array) -> Any:
    return type(matrix)((entries, matrix.indices, matrix.indptr), matrix.shape)
