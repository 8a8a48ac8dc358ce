"""Mehrotra's interior-point method for M x + q on a box, in float64 NumPy.

It solves M x + q = sum of sign * dual over the finite bounds, with slack * dual = 0, where
slack = sign * (x - bound) and the sign is +1 for a lower bound and -1 for an upper.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...linalg import LinearMap, RegularizedFactorizer, extract_block
from ...linalg.ruiz import compute_typical_size
from .model import LinearModel, ScaledSystem, has_finite_bound

MAX_STEP_COUNT = 100  # several times the typical count; a non-monotone model may never converge
MAX_STALLED_STEPS = 15  # that do not halve the gap, as on a model with no solution
# Below this relative gap rounding may be the cause of a stall, and fewer such steps are allowed.
ROUNDED_GAP, MAX_ROUNDED_STEPS = 1e-16, 2
FRACTION_TO_BOUNDARY = 0.995  # of the longest step that keeps slacks and duals positive
MIN_RELATIVE_GAP = 1e-30  # slacks or duals are then below float64 precision
MAX_RELATIVE_SLACK = 1e13  # at the start; a more remote bound is left out, as if it were infinite
MIN_START_SHIFT = 1e-8  # of the solve that gives the start; it bounds the size of a singular one
DECISIVE_RATIO = 2  # of the rates at which a slack and its dual fall
MIN_DEFINITE_PIVOT = 1e-2  # a smaller diagonal entry may be only the shift of a saddle-point matrix
MAX_INITIAL_PRODUCT = 100  # of slack and dual over the typical one, which a remote bound exceeds
# Gondzio's centrality correction aims at a step this much longer, with the products of slack and
# dual within this factor of their target.
CORRECTION_STEP_GAIN, CENTRALITY_FACTOR = 0.3, 10
MAX_CORRECTION_COUNT = 2  # in a step; each costs a solve, and they save a sixth of the steps
# A step is corrected if it is shorter than this, and if that lengthens it by this factor.
MAX_CORRECTED_LENGTH, MIN_LENGTH_RATIO = 0.9, 1.01


class InteriorPoint(NamedTuple):
    x: Array
    operator_value: Array
    slack: Array
    dual: Array


class BoxCandidate(NamedTuple):
    x: Array  # in the box, with the bounds that appear active met exactly
    is_free: Array
    relative_gap: float  # slack . dual, over its value at the start
    undecided_fraction: float  # of the bounds


def generate_box_candidates(
    model: LinearModel, system: ScaledSystem, initial_guess: Array
) -> Iterator[BoxCandidate]:
    """Yield a candidate after each step."""
    full_x = np.clip(initial_guess, *model.bounds)
    q = model.scaling * model.evaluate_operator(full_x)
    # A constraint with a remote limit holds its multiplier on a bound, whatever the others do.
    is_held = abs(q) > MAX_RELATIVE_SLACK * compute_typical_size(q)
    is_held &= full_x == np.where(q > 0, *model.bounds)
    movable = np.flatnonzero(np.less(*model.bounds) & ~is_held)
    scaling, (lower, upper) = model.scaling[movable], (bound[movable] for bound in model.bounds)
    if not has_finite_bound((lower, upper)).any():
        return
    M, solver = extract_block(system.matrix, movable), system.solver.restrict_to_block(movable)
    factorize_shifted = RegularizedFactorizer(solver, M)
    origin, q = full_x[movable], q[movable]  # the unknown is the scaled step from `origin`

    def evaluate_operator(x: Array) -> Array:
        model.count_matvec()
        return M @ x + q

    has_bound = np.stack([lower > -np.inf, upper < np.inf])
    # The start must be about as large as the solution. A definite matrix shows that size by itself.
    shifts, is_definite = np.full(len(q), MIN_START_SHIFT), M.diagonal().min() > MIN_DEFINITE_PIVOT
    x = -factorize_shifted(shifts if is_definite else shifts + has_bound.any(axis=0))(q)
    sides, indices = np.nonzero(has_bound)
    sign, unscaled_bound = 1.0 - 2 * sides, np.stack([lower, upper])[has_bound]
    bound = (unscaled_bound - origin[indices]) / scaling[indices]
    start = _build_start(x, evaluate_operator(x), (indices, sign, bound))
    if (is_remote := start.slack > MAX_RELATIVE_SLACK * abs(x).max()).any():
        indices, sign, bound, unscaled_bound, slack, dual = (
            array[~is_remote] for array in (indices, sign, bound, unscaled_bound, *start[2:])
        )
        start = start._replace(slack=slack, dual=dual)
        if not len(indices):
            return

    previous, initial_gap = start, start.slack @ start.dual
    reference_gap, stalled_step_count = np.inf, 0
    for point in follow_central_path(
        evaluate_operator, factorize_shifted, (indices, sign, bound), start, MAX_CORRECTION_COUNT
    ):
        # Tapia's indicator: of each pair, the one that falls faster tends to zero.
        ratios = point.slack * previous.dual / (point.dual * previous.slack)
        is_active = ratios < 1
        undecided_count = np.count_nonzero(
            (ratios < DECISIVE_RATIO) & (ratios * DECISIVE_RATIO > 1)
        )
        active, gap = indices[is_active], point.slack @ point.dual
        x = np.minimum(np.maximum(origin + scaling * point.x, lower), upper)
        x[active] = unscaled_bound[is_active]
        full_x, is_free = full_x.copy(), np.zeros(len(full_x), bool)
        full_x[movable], is_free[movable] = x, True
        is_free[movable[active]] = False
        yield BoxCandidate(full_x, is_free, gap / initial_gap, undecided_count / len(ratios))
        stalled_step_count = 0 if gap < reference_gap / 2 else stalled_step_count + 1
        previous, reference_gap = point, reference_gap if stalled_step_count else gap
        stall_limit = MAX_ROUNDED_STEPS if gap < ROUNDED_GAP * initial_gap else MAX_STALLED_STEPS
        if not gap > MIN_RELATIVE_GAP * initial_gap or stalled_step_count > stall_limit:
            return


def _build_start(x: Array, operator_value: Array, bounds: tuple[Array, ...]) -> InteriorPoint:
    """Shift the slacks and duals of a regularized solution until all are well inside."""
    indices, sign, bound = bounds
    slack, dual = sign * (x[indices] - bound), sign * operator_value[indices]
    margin = max(abs(x).mean(), abs(operator_value).mean())
    slack_margin, dual_margin = (max(margin, -values.min()) for values in (slack, dual))
    slack, dual = np.maximum(slack, 0) + slack_margin, np.maximum(dual, 0) + dual_margin
    max_duals = MAX_INITIAL_PRODUCT * slack_margin * dual_margin / slack
    return InteriorPoint(x, operator_value, slack, np.minimum(dual, max_duals))


def follow_central_path(
    evaluate_operator: Callable[[Array], Array],
    factorize_shifted: Callable[[Array], LinearMap],
    bounds: tuple[Array, ...],
    start: InteriorPoint,
    correction_count: int = 0,
) -> Iterator[InteriorPoint]:
    """Yield each iterate.

    `factorize_shifted(d)` returns the solver of M + diag(d). `bounds` is (indices, sign, bound),
    with one entry for each finite bound. A step makes 2 solves, and up to `correction_count` more.
    """
    (indices, sign, bound), (x, operator_value, slack, dual) = bounds, start

    def sum_by_index(values: Array) -> Array:
        return np.bincount(indices, values, minlength=len(x))

    def compute_direction(target: Array) -> tuple[Array, Array, Array, float]:
        """Return Newton's direction toward slack * dual = target, and its step length."""
        centering = target / slack
        dx = solve(sum_by_index(sign * (centering - weighted_residual)) - operator_value)
        dslack = sign * dx[indices] + primal_residual
        ddual = centering - weights * dslack - dual
        rate = -min((dslack / slack).min(initial=0), (ddual / dual).min(initial=0))
        return dx, dslack, ddual, FRACTION_TO_BOUNDARY / max(FRACTION_TO_BOUNDARY, rate)

    for _ in range(MAX_STEP_COUNT):
        weights, primal_residual = dual / slack, sign * (x[indices] - bound) - slack
        solve = factorize_shifted(sum_by_index(weights))
        weighted_residual = weights * primal_residual
        _, dslack, ddual, length = compute_direction(0.0)
        gap, predicted_gap = slack @ dual, (slack + length * dslack) @ (dual + length * ddual)
        mean = min(1, predicted_gap / gap) ** 3 * gap / max(1, len(slack))
        second_order, predicted_length = dslack * ddual, length
        dx, dslack, ddual, length = compute_direction(target := mean - second_order)
        if length < predicted_length / 2:  # the term is of a full step, which was far too long
            target = mean - predicted_length**2 * second_order
            dx, dslack, ddual, length = compute_direction(target)
        for _ in range(correction_count if length < MAX_CORRECTED_LENGTH else 0):
            longer = min(1, length + CORRECTION_STEP_GAIN)
            products = (slack + longer * dslack) * (dual + longer * ddual)
            limits = mean / CENTRALITY_FACTOR, mean * CENTRALITY_FACTOR
            target = target + np.maximum(np.clip(products, *limits) - products, -limits[1])
            if not (corrected := compute_direction(target))[3] > MIN_LENGTH_RATIO * length:
                break
            dx, dslack, ddual, length = corrected
        x, slack, dual = x + length * dx, slack + length * dslack, dual + length * ddual
        if not np.isfinite(x).all():
            return
        operator_value = evaluate_operator(x)
        yield InteriorPoint(x, operator_value, slack, dual)
