"""Policy iteration on one player's Markov decision process, and its linear systems."""

import math
from typing import Any, NamedTuple

import numpy as np

from ....backend import Array
from ....linalg import is_sparse, solve_linear_system
from ..problem import PAYOFF_ROUNDING_FACTOR, Profile
from ..zero_sum.stage_games import encode_best_actions
from .model import MAX_DENSE_STATE_COUNT, MarkovModel, average_payoffs, replace_strategy

EPS = float(np.finfo(float).eps)
MAX_POLICY_ITERATIONS = 1000  # the gap stays an upper bound if they do not suffice
SWEEP_BATCH_SIZE = 8  # of fixed-point steps, between tests of their rate
MAX_SWEEP_COUNT = 160  # about the cost of a sparse factorization with little fill
MIN_KRYLOV_STATE_COUNT = 2000  # from there on, a factorization's fill may cost seconds
MAX_KRYLOV_ITERATIONS = 300
KRYLOV_RTOL = 1e-10  # the next policy iteration refines the solution


class ProcessSolution(NamedTuple):
    values: Array
    residual: float  # of the Bellman equation
    stage_payoffs: Array  # at those values


def solve_decision_process(
    model: MarkovModel,
    profile: Profile,
    player: int,
    start: ProcessSolution,
    atol: float,
    optimizes: bool,
) -> ProcessSolution:
    """Return the player's values: those of a best response, or else of their own strategy.

    This is Howard's policy iteration, to a Bellman residual of `atol` or its rounding error.
    """
    values, _, payoffs = start
    for remaining_count in reversed(range(MAX_POLICY_ITERATIONS)):
        action_values = average_payoffs(payoffs, profile, player)
        if optimizes:
            profile = replace_strategy(profile, player, encode_best_actions(action_values))
        residuals = np.einsum("sa,sa->s", action_values, profile[player]) - values
        if (residual := float(abs(residuals).max())) <= atol or not remaining_count:
            break
        rounding = PAYOFF_ROUNDING_FACTOR * EPS * average_payoffs(abs(payoffs), profile)
        if (abs(residuals) <= atol + rounding).all():
            break
        residuals[abs(residuals) <= rounding / 4] = 0
        matrix = model.discount_transitions(profile)
        values = values + solve_discounted_system(matrix, residuals, atol / 2)
        payoffs = model.compute_stage_payoffs(player, values)
    return ProcessSolution(values, residual, payoffs)


def subtract_from_identity(matrix: Any) -> Any:
    if not is_sparse(matrix):
        return np.eye(len(matrix)) - matrix
    from scipy.sparse import eye_array

    return eye_array(matrix.shape[0], format="csr") - matrix


def solve_discounted_system(matrix: Any, rhs: Array, atol: float) -> Array:
    """Solve v = rhs + matrix @ v for discounted transitions, to a residual of `atol`."""
    if len(rhs) > MAX_DENSE_STATE_COUNT:
        values = _sum_neumann_series(matrix, rhs, atol)
        if values is not None:
            return values
    system = subtract_from_identity(matrix)
    if len(rhs) >= MIN_KRYLOV_STATE_COUNT:
        from scipy.sparse.linalg import bicgstab

        # Its tests of breakdown are absolute, so the right-hand side is normalized.
        scale = abs(rhs).max()
        options = {"rtol": KRYLOV_RTOL, "atol": atol / scale, "maxiter": MAX_KRYLOV_ITERATIONS}
        values, status = bicgstab(system, rhs / scale, **options)
        if status == 0:
            return scale * values
    return solve_linear_system(system, rhs)


def _sum_neumann_series(matrix: Any, rhs: Array, atol: float) -> Array | None:
    """Return None as soon as the rate shows that MAX_SWEEP_COUNT terms will not suffice."""
    values, term, norm = np.zeros(len(rhs)), rhs, math.inf
    for remaining_batch_count in reversed(range(MAX_SWEEP_COUNT // SWEEP_BATCH_SIZE)):
        for _ in range(SWEEP_BATCH_SIZE):
            values += term
            term = matrix @ term
        # The sum of the magnitudes shows absorption before the largest one does.
        previous_norm, norm, largest = norm, abs(term).sum(), abs(term).max()
        if largest <= atol:
            return values
        if largest * min(norm / previous_norm, 1.0) ** (2 * remaining_batch_count) > atol:
            break
    return None
