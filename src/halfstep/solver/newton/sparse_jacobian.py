"""A sparse Jacobian from one product for each colour of its columns, with a test of the pattern."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...backend import Array
from ...linalg import build_nonzero_probe, has_finite_entries
from ...linalg.coloring import Coloring, color_pattern
from ...linalg.matrices import MAX_DENSIFIED_SIZE
from ...linalg.pattern_detection import detect_pattern, is_probably_dense
from ..sparsity import SparsityCache
from .dense_rows import fit_dense_rows, replace_rows

MAX_REPAIR_COUNT = 3  # for one Jacobian; the first finds every entry, unless V is not smooth
MAX_DETECTION_FRACTION = 0.7  # of the calls for a dense Jacobian; beyond it colouring saves little
MIN_DETECTION_CALLS = 100  # that a small problem is allowed nevertheless
ROUNDING_FACTOR = 8  # times eps and the terms of a row: a bound on a difference's rounding error
EXACT_ROW_FRACTION = 0.1  # of the calls for exact dense rows: what fitting them may take first
LINEARITY_RTOL = 1e-6  # small, because a row's linear terms may dwarf a nonlinear one
SMALL_ENTRY_RATIO = 0.01  # of a step: a shorter relative step is tried where a row is not linear


@dataclass(frozen=True)
class SparseDifferentiator:
    """Differentiates V at x. The arrays are in float64 NumPy."""

    cache: SparsityCache
    x: Array
    operator_value: Array
    steps: Array  # signed, so that any step up to them stays in the domain; zero omits a column
    is_free: Array  # the entries that a Newton step is expected to move
    eps: float  # of V's values; 0 if the products have no cancellation error
    multiply: Callable[[Array], Array]  # J @ direction, by a difference or by autodiff
    multiply_transposed: Callable[[Array], Array] | None = None  # by autodiff

    def compute_matrix(self, rtol: float, relative_steps: Array = None) -> Any:
        """Return a CSR array, or None if the Jacobian is dense or its pattern keeps growing.

        A row whose relative error exceeds `rtol` in a further product is searched for missing
        entries. `relative_steps` are proportional to x, and mark a Jacobian for a Newton step,
        which does not search a row again in vain.
        """
        cache = self.cache
        for _ in range(MAX_REPAIR_COUNT):
            if cache.is_dense:
                return None
            coloring = cache.get_coloring()
            matrix = self._evaluate_colors(coloring, self.steps)
            row_errors = self._measure_row_errors(matrix)
            row_errors[coloring.dense_rows] = 0
            is_skipped = relative_steps is not None and cache.retested_rows
            is_searched = (row_errors > rtol) & np.logical_not(is_skipped)
            if not self._extend_pattern(is_searched):
                cache.retested_rows = cache.retested_rows | is_searched
                break
            if not cache.is_dense:  # the other rows may lack entries too small to have shown yet
                self._extend_pattern(~is_searched)
        else:
            return None
        if relative_steps is not None:
            self._shorten_steps(coloring, matrix, row_errors > LINEARITY_RTOL, relative_steps)
        if len(coloring.dense_rows) and has_finite_entries(matrix):
            return self._complete_dense_rows(coloring, matrix)
        return matrix

    def _evaluate_colors(self, coloring: Coloring, steps: Array) -> Any:
        """In a dense row, the entries of one colour share its change evenly."""
        rows, columns = coloring.get_entry_rows(), coloring.pattern.indices
        entries = np.zeros(len(rows))
        for is_in_color, indices in coloring.iterate_colors():
            indices = indices[steps[columns[indices]] != 0]
            if len(indices):
                entry_rows, entry_steps = rows[indices], steps[columns[indices]]
                change = self.multiply(steps * is_in_color)[entry_rows]
                totals = np.bincount(entry_rows, abs(entry_steps))[entry_rows]
                entries[indices] = change * np.sign(entry_steps) / totals
        return coloring.build_matrix(entries)

    def build_test_direction(self) -> Array:
        """Irregular fractions of the steps expose an entry that was ascribed to another column."""
        return self.steps * (0.5 * abs(build_nonzero_probe(len(self.x), variant=1)) - 0.3)

    def _estimate_rounding_error(self, matrix: Any) -> Array:
        terms = abs(matrix) @ abs(self.x) + abs(self.operator_value)
        return ROUNDING_FACTOR * self.eps * terms

    def _measure_row_errors(self, matrix: Any) -> Array:
        """Return each row's error beyond rounding in one more product, relative to its terms."""
        direction = self.build_test_direction()
        error = abs(matrix @ direction - self.multiply(direction))
        rounding_error = self._estimate_rounding_error(matrix) * np.diff(matrix.indptr) ** 0.5
        terms = abs(matrix) @ abs(direction) + error
        return np.divide(error, terms, out=np.zeros_like(error), where=error > rounding_error)

    def _extend_pattern(self, row_mask: Array) -> bool:
        """Detect the pattern of these rows at x. Return whether the cached one lacked entries."""
        row_mask = row_mask & (np.diff(self.cache.pattern.indptr) < len(self.x))  # not yet full
        if not row_mask.any():
            return False
        cache, direction = self.cache, self.build_test_direction()

        def find_rows(is_perturbed: Array) -> Array:
            return row_mask & (self.multiply(direction * is_perturbed) != 0)

        size, found = len(self.x), None
        if size <= MAX_DENSIFIED_SIZE or not is_probably_dense(find_rows, size):
            found = detect_pattern(
                find_rows, row_mask, max(MAX_DETECTION_FRACTION * size, MIN_DETECTION_CALLS)
            )
        pattern = None if found is None else cache.pattern + found
        if pattern is not None and pattern.nnz == cache.pattern.nnz:
            return False
        cache.set_pattern(pattern)
        return True

    def _shorten_steps(
        self, coloring: Coloring, matrix: Any, row_mask: Array, relative_steps: Array
    ) -> None:
        """Recompute in place the entries of these rows whose x is far below its step's scale."""
        rows, columns = coloring.get_entry_rows(), coloring.pattern.indices
        is_small = (relative_steps > 0) & (relative_steps < SMALL_ENTRY_RATIO * abs(self.steps))
        is_retried = row_mask[rows] & is_small[columns]
        if not is_retried.any():
            return
        steps, retried_columns = np.zeros_like(self.steps), columns[is_retried]
        steps[retried_columns] = np.copysign(relative_steps, self.steps)[retried_columns]
        entries = np.where(is_retried, self._evaluate_colors(coloring, steps).data, matrix.data)
        # Where the short step's rounding error explains the disagreement, the long step is better.
        rounding_error = self._estimate_rounding_error(coloring.build_matrix(entries))[rows]
        is_explained = abs((entries - matrix.data) * steps[columns]) <= rounding_error
        matrix.data = np.where(is_explained | (entries == 0), matrix.data, entries)

    def _complete_dense_rows(self, coloring: Coloring, matrix: Any) -> Any:
        rows, cache = coloring.dense_rows, self.cache
        if self.multiply_transposed:
            unit_vectors = 1.0 * (np.arange(len(self.x)) == rows[:, None])
            gradients = [self.multiply_transposed(vector) for vector in unit_vectors]
            return replace_rows(matrix, rows, np.stack(gradients))
        if cache.dense_row_values is not None:
            matrix = replace_rows(matrix, rows, cache.dense_row_values)
        # A fit suits one active set. While that keeps changing, exact rows cost less.
        cache.fitted_product_count += coloring.product_count
        longest_row = np.diff(coloring.pattern.indptr).max()
        is_free, values = self.is_free & (self.steps != 0), None
        if cache.fitted_product_count < EXACT_ROW_FRACTION * longest_row:
            values = fit_dense_rows(
                matrix, rows, self.operator_value, is_free, self.steps, self.multiply
            )
        if values is None:
            cache.fitted_product_count = 0
            pattern = coloring.build_matrix(np.isin(coloring.get_entry_rows(), rows))
            coloring = color_pattern(pattern, separates_dense_rows=False)
            values = self._evaluate_colors(coloring, self.steps)[rows].toarray()
        cache.dense_row_values = values if np.isfinite(values).all() else None
        return replace_rows(matrix, rows, values)
