"""Weights for constraint rows whose scale is far from that of V.

Such a row would determine the step size and dominate the residual norm, or be negligible in it.
Weights are powers of two, and are 1 unless the scales clearly differ by over a thousand times.
"""

import numpy as np

from ...backend import Array, to_numpy
from ...linalg import build_nonzero_probe
from ...linalg.ruiz import compute_typical_size
from ..problem import Problem
from .lagrangian import Lagrangian

MIN_MAX_CALLS = 30  # so that the three calls of weighting take at most a tenth of `max_calls`
MAX_LOG2_MISMATCH = 10  # up to it, the solver's own rescaling handles a row
SAMPLE_DISTANCES = 1e-3, 0.3  # relative to the length scale: for the local slope and a secant


def weight_rows(lagrangian: Lagrangian, problem: Problem) -> Lagrangian | None:
    """Return the Lagrangian with row weights, or None if no row is badly scaled."""
    if (
        problem.backend.is_compiled
        or problem.is_stochastic
        or not problem.counter.has_call_budget(MIN_MAX_CALLS)
    ):
        return None
    mismatch = _estimate_log2_mismatch(problem, lagrangian)
    weights = 2.0 ** (mismatch + np.sign(mismatch) * MAX_LOG2_MISMATCH // 2)
    return lagrangian.with_weights(weights) if mismatch.any() else None


def _estimate_log2_mismatch(problem: Problem, lagrangian: Lagrangian) -> Array:
    """Return log2 of the factor that brings each row's scale into the accepted range."""
    size, problem_backend = lagrangian.layout.size, problem.backend
    is_primal = np.arange(problem.size) < size
    norm = np.linalg.norm

    def evaluate_sample(z: Array) -> tuple[Array, Array]:
        z = problem.project(problem_backend.asarray(z * is_primal)).x
        return to_numpy(z).astype(float), to_numpy(problem.evaluate(z)).astype(float)

    with np.errstate(all="ignore"):
        z, operator_value = evaluate_sample(to_numpy(problem.x0))
        row_norms, row_values = lagrangian.compute_row_norms(), abs(operator_value[size:])
        length_scale = max(norm(z), compute_typical_size(row_values / row_norms))
        magnitudes = abs(build_nonzero_probe(len(z))) / 2
        direction = magnitudes * np.where(operator_value > 0, -1, 1)
        direction *= (length_scale or 1) / np.sqrt(size)
        (near, near_value), (far, far_value) = (
            evaluate_sample(z + distance * direction) for distance in SAMPLE_DISTANCES
        )
        local_changes = abs(near_value - operator_value) * (length_scale / norm(near - z))
        local_changes = np.nan_to_num(local_changes, posinf=0)
        secant_change = norm((far_value - near_value)[:size]) * length_scale / norm(far - near)

        # The scales of V and of each row over the length scale. V's slope and value bound its own.
        min_scale: Array = norm(local_changes[:size])
        max_scale = max(min_scale, norm(operator_value[:size]))
        # V may be large only at x0, as an inverse demand function is at zero output.
        typical_scale = np.fmin(max_scale, max(secant_change, norm(far_value[:size]))) or max_scale
        min_scale, is_nonlinear = min(min_scale, typical_scale), np.isnan(row_norms)
        row_scales = np.where(
            is_nonlinear, np.maximum(row_values, local_changes[size:]), row_norms * length_scale
        )
        min_scale = np.where(is_nonlinear | (min_scale == 0), typical_scale, min_scale)
        mismatch = np.clip(
            0,
            np.log2(min_scale / row_scales) - MAX_LOG2_MISMATCH,
            np.log2(max_scale / row_scales) + MAX_LOG2_MISMATCH,
        )
    return np.round(np.where(np.isfinite(mismatch), mismatch, 0))
