"""The active-set method with multigrid solves, started from the solutions on coarser levels.

From a poor start an active set changes by one layer of the grid in each step. From the coarser
level's solution it takes a few steps at any size, so the total time is linear in the size.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...backend import Array
from ...linalg.multigrid import BlockSystem, Level
from .model import LinearModel, Trial, has_finite_bound

SEARCH_RTOL = 0.1  # of a solve while the active set changes; about two cycles
SETTLED_RTOL = 1e-4  # once it has settled
# Of the residual relative to x. The termination test costs more than the solves that reach it.
CONVERGED_RESIDUAL = 1e-14
TARGET_SAFETY_FACTOR = 0.3  # a solve aims this far below it
MAX_COARSE_STEP_COUNT = 3  # the next level corrects what remains
MAX_COARSEST_STEP_COUNT = 20  # these start without a guess, and cost little
MAX_STALLED_STEPS = 8  # that neither halve the residual norm nor reduce the active set's changes
SETTLED_STALL_WEIGHT = 4  # what such a step counts if the active set is unchanged


def generate_multilevel_trials(model: LinearModel, trial: Trial, is_near: bool) -> Iterator[Trial]:
    """Yield a trial after each step on the finest level. `is_near` skips the coarser ones."""
    levels, count_matvec, bounds = model.levels, model.count_matvec, model.bounds
    if is_near:
        x, is_free = trial.x, model.prox_map.get_free_mask(trial)
    else:
        q = model.evaluate_operator(np.zeros(len(trial.x)))
        x, is_free = _interpolate_coarse_solution(levels, q, bounds, count_matvec)
    best_norm, min_change_count, stalled_step_count, rtol = np.inf, np.inf, 0, SEARCH_RTOL
    x = np.where(is_free, x, _find_nearest_bounds(x, bounds))
    value = model.evaluate_operator(x)
    while stalled_step_count < MAX_STALLED_STEPS:
        if (step := BlockSystem(levels, is_free).solve(value, rtol, count_matvec)) is None:
            return
        trial = model.evaluate_trial(x - step)
        was_free, is_free = is_free, model.prox_map.get_free_mask(trial)
        change_count = int(np.count_nonzero(is_free != was_free))
        target = CONVERGED_RESIDUAL * float(np.linalg.norm(trial.x / model.scaling))
        yield trial._replace(is_provisional=trial.residual_norm > target)
        x, value, rtol = trial.x, trial.operator_value, SEARCH_RTOL
        if change_count:
            x = np.where(is_free, x, np.clip(trial.prox_input, *bounds))
            value = model.evaluate_operator(x)
        else:
            reduction = TARGET_SAFETY_FACTOR * target / (trial.residual_norm or 1)
            rtol = float(np.clip(reduction, SETTLED_RTOL, SEARCH_RTOL))
        has_progressed = trial.residual_norm < best_norm / 2 or 0 < change_count < min_change_count
        stalled_step_count += 1 if change_count else SETTLED_STALL_WEIGHT
        stalled_step_count = 0 if has_progressed else stalled_step_count
        best_norm = min(best_norm, trial.residual_norm)
        min_change_count = min(min_change_count, change_count)
    yield trial


def _interpolate_coarse_solution(
    levels: Sequence[Level], q: Array, bounds: tuple[Array, Array], count_matvec: Callable[[], None]
) -> tuple[Array, Array]:
    """Return a point on levels[0] and its free mask, from the problem on the next level."""
    if len(levels) == 1:
        return np.clip(0.0, *bounds), bounds[0] < bounds[1]
    (_, prolongation, restriction, indices), matrix = levels[0], levels[1].matrix
    q, (lower, upper) = restriction @ q, (bound[indices] for bound in bounds)
    x, is_free = _interpolate_coarse_solution(levels[1:], q, (lower, upper), count_matvec)
    x, diagonal = np.where(is_free, x, _find_nearest_bounds(x, (lower, upper))), matrix.diagonal()
    for _ in range(MAX_COARSE_STEP_COUNT if len(levels) > 2 else MAX_COARSEST_STEP_COUNT):
        step = BlockSystem(levels[1:], is_free).solve(matrix @ x + q, SEARCH_RTOL, count_matvec)
        x = x if step is None else x - step
        prox_input = x - (matrix @ x + q) / diagonal
        was_free, is_free = is_free, (lower < prox_input) & (prox_input < upper)
        x = np.where(is_free, x, np.clip(prox_input, lower, upper))
        if np.array_equal(is_free, was_free):
            break
    x = prolongation @ x
    # Too large a free set shrinks in one step, while too small a one grows by one layer.
    is_free = (prolongation @ is_free.astype(float) != 0) | ~has_finite_bound(bounds)
    return x, is_free & (bounds[0] < bounds[1])


def _find_nearest_bounds(x: Array, bounds: tuple[Array, Array]) -> Array:
    return np.where(x - bounds[0] < bounds[1] - x, *bounds)
