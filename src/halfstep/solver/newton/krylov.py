"""The active-set method for a matrix too large to factorize, with inexact Krylov solves."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...backend import Array
from ...linalg import LinearMap, build_probe_vector, extract_block, is_sparse, scale_symmetrically
from .model import LinearModel, Trial, has_finite_bound

# The forcing term is the relative tolerance of one linear solve.
MAX_FORCING_TERM = 0.3  # more accuracy is wasted while the active set is still changing
MIN_FORCING_TERM = 1e-4  # so that the active set is checked between long solves
AGREEMENT_FACTOR = 1.5  # by which the natural residual may lag the linear one
TARGET_SAFETY_FACTOR = 0.1  # a solve reduces the residual at most this far below `target_norm`
PROGRESS_RATIO = 0.7  # a smaller reduction of the residual norm counts as a stall
# The caller evaluates each yielded trial, so one needs a large reduction until the target is met.
YIELD_RATIO, YIELD_RATIO_BELOW_TARGET = 0.02, 0.5
# Skew fractions up to which a matrix is symmetric, given the error of its products.
MAX_SPARSE_SKEW_FRACTION, MAX_OPERATOR_SKEW_FRACTION = 1e-12, 1e-8
# BiCGSTAB stalls where the eigenvalues are nearly imaginary, as they are in games.
MAX_BICGSTAB_SKEW_FRACTION = 0.03
CG_BUDGET_FACTOR = 30  # CG reduces the error in every step, long before the residual shows it
GMRES_RESTART_LENGTH = 10  # vectors, which bounds the memory on large problems


def generate_krylov_trials(
    model: LinearModel, trial: Trial, target_norm: float, max_matvec_count: int
) -> Iterator[Trial]:
    """Yield trials of much smaller residual norm, until the method stalls.

    It has stalled when `max_matvec_count` products, and half of all products, made no progress.
    """
    from scipy.sparse.linalg import LinearOperator, cg

    krylov_method = _select_krylov_method(model)
    budget_factor = CG_BUDGET_FACTOR if krylov_method is cg else 1
    matvec_count = matvec_count_at_progress = max_free_count = 0
    reference_norm = yielded_norm = trial.residual_norm
    # Without bounds there is no active set to check, and each restart would lose the Krylov space.
    forcing_term = MAX_FORCING_TERM if has_finite_bound(model.bounds).any() else MIN_FORCING_TERM
    while 0 < trial.residual_norm < np.inf:
        matvec_budget = max(max_matvec_count, matvec_count_at_progress)
        if matvec_count - matvec_count_at_progress >= matvec_budget:
            return
        x, free = model.fix_active_entries(trial)
        scaling, previous_norm = model.scaling[free], trial.residual_norm
        del trial  # its four vectors matter at a million unknowns
        matvec: Any = _build_block_matvec(model, free)

        def apply_block(z: Array, matvec: LinearMap = matvec) -> Array:
            nonlocal matvec_count
            matvec_count += 1
            model.count_matvec()
            return matvec(z)

        rhs = scaling * model.evaluate_operator(x)[free]
        exit_code = 0
        if rhs_norm := np.linalg.norm(rhs):  # SciPy's breakdown tests are absolute, so normalize
            block = LinearOperator((len(free),) * 2, apply_block, dtype=float)
            z, exit_code = krylov_method(
                block, rhs / rhs_norm, rtol=forcing_term, maxiter=budget_factor * matvec_budget
            )
            x[free] -= rhs_norm * scaling * z
        trial, matvec_count, matvec, block = model.evaluate_trial(x), matvec_count + 2, None, None
        norm = trial.residual_norm
        forcing_term = _update_forcing_term(forcing_term, norm, previous_norm, target_norm)
        # On a grid the free set grows by one layer at a time, while the residual hardly decreases.
        if norm < PROGRESS_RATIO * reference_norm or (len(free) > max_free_count and not exit_code):
            reference_norm, matvec_count_at_progress = min(reference_norm, norm), matvec_count
        max_free_count = max(max_free_count, len(free))
        if norm < yielded_norm * (YIELD_RATIO_BELOW_TARGET if norm < target_norm else YIELD_RATIO):
            yielded_norm = norm
            yield trial


def _update_forcing_term(
    forcing_term: float, norm: float, previous_norm: float, target_norm: float
) -> float:
    """Tighten the tolerance only if the natural residual decreased as the linear residual did."""
    if norm < AGREEMENT_FACTOR * forcing_term * previous_norm:
        forcing_term = max(forcing_term**2, MIN_FORCING_TERM)
    else:
        forcing_term = min(MAX_FORCING_TERM, norm / previous_norm)
    return max(forcing_term, TARGET_SAFETY_FACTOR * min(1.0, target_norm / (norm or 1.0)))


def _build_block_matvec(model: LinearModel, free: Array) -> LinearMap:
    """Return the product with the scaled submatrix of the `free` rows and columns."""
    scaling, matrix = model.scaling[free], model.matrix
    if is_sparse(matrix):
        block = scale_symmetrically(extract_block(matrix, free), scaling)
        return lambda z: block @ z

    def apply_block(z: Array) -> Array:
        padded = np.zeros(len(model.q))
        padded[free] = scaling * z
        return scaling * (matrix @ padded)[free]

    return apply_block


def _select_krylov_method(model: LinearModel) -> Any:
    """Select by the fraction of |M v|^2 that comes from the skew part of M, for a probe v."""
    from scipy.sparse.linalg import bicgstab, cg, gmres

    v = build_probe_vector(len(model.q))
    Mv = model.apply_scaled_matrix(v)
    MMv = model.apply_scaled_matrix(Mv)
    skew_fraction = abs(1 - (v @ MMv) / (Mv @ Mv)) / 2
    limit = MAX_SPARSE_SKEW_FRACTION if is_sparse(model.matrix) else MAX_OPERATOR_SKEW_FRACTION
    if skew_fraction < limit:
        return cg
    if skew_fraction < MAX_BICGSTAB_SKEW_FRACTION:
        return bicgstab
    return lambda A, b, rtol, maxiter: gmres(
        A, b, rtol=rtol, restart=GMRES_RESTART_LENGTH, maxiter=maxiter // GMRES_RESTART_LENGTH
    )
