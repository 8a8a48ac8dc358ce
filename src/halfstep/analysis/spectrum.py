"""The constants of a matrix M on the span of orthonormal columns B."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import norm

from ..backend import Array
from .banded import BandedForm
from .probe import MAX_DENSE_SIZE, Probe, to_dense

ROUNDING_FACTOR = 16  # times eps: a smaller relative curvature counts as zero
MAX_BAND_ENTRIES = 5e7  # limits the memory of a banded Cholesky factor
MIN_BANDED_SIZE = 300  # up to it, a dense eigendecomposition is faster
LANCZOS_BASIS_SIZE = 40
MAX_LANCZOS_RESTARTS = 100
# The bandwidth at which all of `BandedForm`'s factorizations cost as much as one restart.
BREAK_EVEN_BANDWIDTH = 64


def compute_min_curvature(matrix: Any, basis: Any) -> tuple[float, Array] | None:
    """Return the minimum of z'Mz over unit z in the span, and that z; None if not found."""

    def apply_symmetric_part(z: Array) -> Array:
        z = basis @ z
        return basis.T @ (matrix @ z + matrix.T @ z) / 2

    eigenpair = _compute_min_eigenpair(apply_symmetric_part, matrix, basis)
    return eigenpair and (eigenpair[0], basis @ eigenpair[1])


def compute_modulus(probe: Probe, basis: Any) -> tuple[float, Array] | None:
    """Return `compute_min_curvature` of the probe's matrix, with zero for mere rounding error."""
    matrix = probe.matrix
    if (eigenpair := compute_min_curvature(matrix, basis)) is None:
        return None
    curvature, z = eigenpair
    if hasattr(matrix, "matvec"):
        vector = probe.rng.standard_normal(probe.n)
        error = probe.eps * 4 * norm(matrix @ vector) / norm(vector)
    else:  # the error of the entries that z meets, and that of the eigenvalue in float64
        magnitudes = abs(matrix)
        error = probe.eps * max(norm(magnitudes @ abs(z)), norm(abs(z) @ magnitudes))
        error += np.finfo(float).eps * magnitudes.sum(axis=1).max()
    return curvature if abs(curvature) > ROUNDING_FACTOR * error else 0.0, z


def compute_spectral_norm(matrix: Any, basis: Any) -> float | None:
    """Return the maximum of |Mz| over unit z in the span; None if not found."""
    eigenpair = _compute_min_eigenpair(
        lambda z: -basis.T @ (matrix.T @ (matrix @ (basis @ z))), matrix, basis
    )
    return None if eigenpair is None else math.sqrt(abs(eigenpair[0]))


def _compute_min_eigenpair(
    matvec: Callable[[Array], Array], matrix: Any, basis: Any
) -> tuple[float, Array] | None:
    from scipy import linalg, sparse

    n, dimension = basis.shape
    if dimension == 0:  # the domain is one point
        return 0.0, np.zeros(0)
    start = np.random.default_rng(0).standard_normal(dimension)
    start /= norm(start)
    if (scale := float(norm(matvec(start)))) == 0:
        return 0.0, start
    band = _build_banded_form(matvec, matrix, basis)
    if band and band.bandwidth < BREAK_EVEN_BANDWIDTH:
        z = band.find_min_eigenvector(start)
    elif n <= MAX_DENSE_SIZE or dimension < 3:
        eigenvalues, eigenvectors = linalg.eigh(
            to_dense(matvec(sparse.eye_array(dimension))), subset_by_index=(0, 0)
        )
        return float(eigenvalues[0]), eigenvectors[:, 0]
    else:
        # Lanczos converges slowly on clustered eigenvalues, as a mesh has. So it runs for no longer
        # than the factorizations would.
        restart_count = (band.bandwidth // BREAK_EVEN_BANDWIDTH) ** 2 if band else math.inf
        # Its tolerance is relative to the eigenvalue, which may be zero until it is shifted.
        z = _run_lanczos(lambda z: matvec(z) / scale - z, start, restart_count)
        if z is None and band:
            z = band.find_min_eigenvector(start)
    return None if z is None else (float(z @ matvec(z)), z)


def _build_banded_form(
    matvec: Callable[[Array], Array], matrix: Any, basis: Any
) -> BandedForm | None:
    from scipy import sparse

    dimension = basis.shape[1]
    if not (sparse.issparse(matrix) and sparse.issparse(basis) and dimension > MIN_BANDED_SIZE):
        return None
    if (np.diff(matrix.indptr) ** 2.0).sum() > MAX_BAND_ENTRIES:  # a dense row makes M'M dense
        return None
    band = BandedForm(matvec(sparse.eye_array(dimension)))
    return band if band.bandwidth * dimension <= MAX_BAND_ENTRIES else None


def _run_lanczos(matvec: Callable[[Array], Array], start: Array, restart_count: float) -> Array:
    """Return the eigenvector of the least eigenvalue, or None."""
    from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

    operator = LinearOperator((len(start),) * 2, matvec, dtype=float)
    limits = {"ncv": LANCZOS_BASIS_SIZE, "maxiter": min(restart_count, MAX_LANCZOS_RESTARTS)}
    try:
        return eigsh(operator, 1, which="SA", v0=start, tol=1e-8, **limits)[1][:, 0]
    except ArpackNoConvergence:
        return None
