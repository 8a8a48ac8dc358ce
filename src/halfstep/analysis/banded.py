"""The least eigenvector of a sparse symmetric matrix with a narrow band.

A Cholesky factorization of F - shift exists only if the shift is below F's spectrum. So bisection
brackets the least eigenvalue however clustered the others are, and inverse iteration speeds it up.
"""

import contextlib
from typing import Any

import numpy as np
from numpy.linalg import norm

from ..backend import Array

BRACKET_WIDTH = 1e-13  # relative to the matrix's norm; above a factorization's rounding error
INVERSE_ITERATION_COUNT = 4  # for each shift


class BandedForm:
    """A nonzero sparse symmetric matrix, normalized and in reverse Cuthill-McKee order."""

    def __init__(self, form: Any) -> None:
        from scipy import sparse

        form = sparse.csr_array(form)
        self.permutation = sparse.csgraph.reverse_cuthill_mckee(form, symmetric_mode=True)
        self.matrix = form[self.permutation][:, self.permutation] / abs(form).sum(axis=1).max()
        self.triangle = sparse.tril(self.matrix, format="coo")
        self.bandwidth = int((self.triangle.row - self.triangle.col).max()) + 1

    def find_min_eigenvector(self, start: Array) -> Array:
        from scipy import linalg

        matrix, triangle, z = self.matrix, self.triangle, start
        band = np.zeros((self.bandwidth, len(z)), order="F")
        band[triangle.row - triangle.col, triangle.col] = triangle.data
        diagonal = matrix.diagonal()
        gershgorin_bound = (diagonal + abs(diagonal) - abs(matrix).sum(axis=1)).min()
        lower = shift = gershgorin_bound - BRACKET_WIDTH
        upper = np.inf
        while upper - lower > 2 * BRACKET_WIDTH:
            band[0] = diagonal - shift
            with contextlib.suppress(linalg.LinAlgError):
                factor, lower = linalg.cholesky_banded(band, lower=True, check_finite=False), shift
            for _ in range(INVERSE_ITERATION_COUNT):
                z = linalg.cho_solve_banded((factor, True), z, check_finite=False)
                z /= norm(z)
            image = matrix @ z
            rayleigh_quotient = z @ image
            upper = min(upper if lower == shift else shift, rayleigh_quotient)
            # Some eigenvalue is within the residual's norm of the Rayleigh quotient.
            estimate = rayleigh_quotient - norm(image - rayleigh_quotient * z) - BRACKET_WIDTH
            midpoint = (lower + upper) / 2
            shift = estimate if lower == shift and midpoint < estimate < upper else midpoint
        return z[np.argsort(self.permutation)]
