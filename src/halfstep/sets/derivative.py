"""The Jacobian of any prox, by finite differences."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import Array

MAX_ROUNDED_SIZE = 300  # above it, an eigendecomposition costs more than the differences
KINK_MARGIN = 4  # times a step: the distance from zero that nonzero entries of x are given
ERROR_FACTOR = 30  # times the relative step: a bound on the error of a difference


class ProxDerivative:
    """Computes the sparse Jacobian of a prox over NumPy vectors.

    The prox is separable across blocks, so one difference covers the k-th entry of every block, and
    the cost is one prox call for each entry of the largest block.
    """

    def __init__(self, block_indices: Array, eps: float) -> None:
        self.block_indices, self.relative_step = block_indices, eps**0.5
        self.block_sizes = np.bincount(block_indices)
        self.sorted_indices = np.argsort(block_indices, kind="stable")
        self.block_starts = np.cumsum(self.block_sizes) - self.block_sizes

    def __call__(
        self, prox: Callable[[Array], Array], prox_input: Array, step_factor: float = 1.0
    ) -> Any:
        from scipy import sparse

        block_indices, x = self.block_indices, prox(prox_input)
        # A large normal component makes the input large, which must not lengthen the step as much.
        sizes = np.sqrt(np.bincount(block_indices, x**2) / self.block_sizes)
        input_sizes = np.sqrt(np.bincount(block_indices, prox_input**2) / self.block_sizes)
        sizes = np.where(
            sizes > 0, sizes, np.where(input_sizes > 0, input_sizes, input_sizes.max() or 1)
        )
        sizes, magnitudes = sizes[block_indices], abs(prox_input)
        steps = self.relative_step * np.sqrt(sizes * np.maximum(sizes, magnitudes))
        steps = step_factor * np.maximum(steps, 8 * self.relative_step**2 * magnitudes)
        # Most kinks are where an entry becomes zero, so move tiny entries away from zero first.
        if (is_tiny := (x != 0) & (abs(x) < KINK_MARGIN * steps)).any():
            prox_input = prox_input + is_tiny * np.sign(x) * KINK_MARGIN * steps
            x = prox(prox_input)
        rows, columns, values = [], [], []
        for k in range(self.block_sizes.max()):
            perturbed_indices = self.sorted_indices[self.block_starts[self.block_sizes > k] + k]
            perturbed_input = prox_input.copy()
            perturbed_input[perturbed_indices] += steps[perturbed_indices]
            change = prox(perturbed_input) - x
            changed_indices = np.flatnonzero(change)
            column = self.sorted_indices[self.block_starts[block_indices[changed_indices]] + k]
            rows.append(changed_indices)
            columns.append(column)
            values.append(change[changed_indices] / (perturbed_input[column] - prox_input[column]))
        coordinates = np.concatenate(rows), np.concatenate(columns)
        return sparse.csr_array((np.concatenate(values), coordinates), shape=(len(x), len(x)))

    def compute_accurately(
        self, prox: Callable[[Array], Array], prox_input: Array
    ) -> tuple[Any, float]:
        """Return the Jacobian and its accuracy.

        Its eigenvalues on a flat face are exactly 0 or 1, so a small one is rounded to those.
        """
        G, error = self(prox, prox_input), self.relative_step
        if len(prox_input) > MAX_ROUNDED_SIZE or not np.isfinite(G.data).all():
            return G, error
        rounded, is_flat = self._round_eigenvalues(G := G.toarray())
        if not is_flat:
            return rounded, error
        # Longer steps give the face's direction with less rounding error, unless they leave it.
        precise = self(prox, prox_input, error**-0.5).toarray()
        is_on_face = (abs(precise - G) < ERROR_FACTOR * error).all(axis=0)
        rounded = self._round_eigenvalues(np.where(is_on_face, precise, G))[0]
        return rounded, max(error**2, 10 * float(np.finfo(float).eps))

    def _round_eigenvalues(self, G: Array) -> tuple[Array, bool]:
        """Return G with the eigenvalues near 0 or 1 rounded, and whether that is all of them."""
        values, vectors = np.linalg.eigh((G + G.T) / 2)
        is_flat = abs(values - values.round()) < ERROR_FACTOR * self.relative_step
        is_coupled = self.block_indices == self.block_indices[:, None]
        G = (vectors * np.where(is_flat, values.round(), values)) @ vectors.T
        G = np.where(abs(G - G.round()) < 100 * np.finfo(float).eps, G.round(), G)
        return G * is_coupled, bool(is_flat.all())
