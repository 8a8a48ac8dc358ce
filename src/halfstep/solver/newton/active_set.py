"""The primal-dual active-set method: fix the entries with an active bound, and solve for the rest.

These are the semismooth Newton steps of a linear model on a box.
"""

from collections.abc import Iterator

import numpy as np

from ...backend import Array
from ...linalg import RegularizedFactorizer, extract_block, solve_with_refinement
from .model import Face, LinearModel, ScaledSystem, Trial

REGULARIZATION = 1e-11  # keeps a singular matrix factorizable, and its null space out of the step
FACE_RTOL = 1e-9  # of each of two passes, which together reach rounding level
ROUNDING_LEVEL = 5e-17  # of the residual relative to x, at which refinement ends
MAX_UNSOLVED_FRACTION = 1e-6  # of the residual norm, that the free rows may have after a step
# A singular face whose rows keep a residual in this range, relative to x, is nearly the right one.
MIN_INCONSISTENCY, MAX_INCONSISTENCY, MAX_PIVOT_COUNT = 2e-15, 1e-8, 10
MAX_STALLED_STEPS = 3  # that do not halve the residual norm; the interior-point method follows


def generate_active_set_trials(
    model: LinearModel,
    system: ScaledSystem,
    trial: Trial,
    is_free: Array = None,
) -> Iterator[Trial]:
    """Yield each new best trial on a box, until the residual norm stalls.

    `is_free` replaces the first free set; `trial.x` must then be on a bound in its other entries.
    """
    best_norm, stalled_step_count, face = trial.residual_norm, 0, None
    reference_norm, pivot_count = best_norm if is_free is None else np.inf, 0
    while stalled_step_count < MAX_STALLED_STEPS and 0 < trial.residual_norm < np.inf:
        (x, free), previous_norm = model.fix_active_entries(trial), trial.residual_norm
        if is_free is not None:
            x, free, is_free = trial.x.copy(), np.flatnonzero(is_free), None
        if face and np.array_equal(free, face.indices) and np.array_equal(x, trial.x):
            return
        face = _solve_on_face(model, system, x, free) if len(free) else None
        trial = model.evaluate_trial(x)._replace(face=face)
        norm = trial.residual_norm
        stalled_step_count = 0 if norm < reference_norm / 2 else stalled_step_count + 1
        reference_norm = min(reference_norm, norm)
        if norm < best_norm:
            best_norm = norm
            yield trial
        # A wrong face may have a singular system without a solution, which shows no better face.
        unsolved_norm = np.linalg.norm((model.scaling * trial.operator_value)[free])
        inconsistency = unsolved_norm / np.linalg.norm(x / model.scaling)
        is_nearly_solved = MIN_INCONSISTENCY < inconsistency < MAX_INCONSISTENCY
        if face and is_nearly_solved and unsolved_norm > norm / 2 and pivot_count < MAX_PIVOT_COUNT:
            if not (pivot := _follow_null_direction(model, trial, face)):
                return
            (trial, is_free), pivot_count, stalled_step_count = pivot, pivot_count + 1, 0
        elif norm > previous_norm / 2 and unsolved_norm > MAX_UNSOLVED_FRACTION * norm:
            return


def _follow_null_direction(
    model: LinearModel, trial: Trial, face: Face
) -> tuple[Trial, Array] | None:
    """Move along the null space of a singular face to the next bound, and fix that entry.

    Return the point and its free mask, or None if no bound is in that direction.
    """
    (free, solve), x = face, trial.x.copy()
    scaling, (lower, upper) = model.scaling[free], (bound[free] for bound in model.bounds)
    direction = -scaling * solve(scaling * trial.operator_value[free])
    targets = np.where(direction > 0, upper, lower)
    lengths = np.where(direction != 0, (targets - x[free]) / direction, np.inf)
    if not np.isfinite(lengths[blocking := np.argmin(lengths)]):
        return None
    x[free] += max(lengths[blocking], 0) * direction
    x[free[blocking]], is_free = targets[blocking], np.zeros(len(x), bool)
    is_free[np.delete(free, blocking)] = True
    return model.evaluate_trial(x), is_free


def _solve_on_face(model: LinearModel, system: ScaledSystem, x: Array, free: Array) -> Face:
    """Move the `free` entries of x, in place, to the nearest point at which their rows are zero."""
    scaling, block = model.scaling[free], extract_block(system.matrix, free)
    solver = system.solver.restrict_to_block(free)
    min_shift = 0.0 if block.diagonal().all() else REGULARIZATION
    solve = RegularizedFactorizer(solver, block, min_shift)(np.zeros(len(free)))

    def apply_block(z: Array) -> Array:
        model.count_matvec()
        return block @ z

    for _ in range(2):  # the second pass removes the rounding error of a long step
        rhs = scaling * model.evaluate_operator(x)[free]
        rounding_error = ROUNDING_LEVEL * float(np.linalg.norm(x[free] / scaling))
        step = solve_with_refinement(apply_block, solve, rhs, FACE_RTOL, rounding_error)
        x[free] -= scaling * step
    return Face(free, solve)
