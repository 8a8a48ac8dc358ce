"""Chord steps: reuse a Newton step's factorization on its face, with Anderson acceleration.

A step costs one call and one pair of triangular solves, in place of a Jacobian and its factors.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ...backend import NUMPY_BACKEND, Array
from ..algorithms import anderson
from .model import Face, ProxMap, Trial

MEMORY_SIZE = 20
MAX_STALLED_STEPS = 3  # that halve neither the residual nor the step
# After so short a relative step V is nearly linear, and acceleration overcomes a longer plateau.
LOCAL_STEP, MAX_LOCAL_STALLED_STEPS = 1e-6, 8
MAX_RESIDUAL_GROWTH = 10  # over the best, at which the factorization no longer describes V
CONVERGED_STEP = 1e-12  # relative to x; the termination test then needs no correction


def generate_chord_trials(
    prox_map: ProxMap,
    evaluate_operator: Callable[[Array], Array],
    face: Face,
    trial: Trial,
    scaling: Array,
) -> Iterator[Trial]:
    """Yield each better trial. All are provisional until the steps are tiny."""
    assert prox_map.bounds
    indices, solve = face
    factors, (lower, upper) = scaling[indices], (bound[indices] for bound in prox_map.bounds)
    memory = anderson.init_state(NUMPY_BACKEND, len(indices), MEMORY_SIZE)
    best_norm = reference_norm = trial.residual_norm
    stalled_step_count, reference_step_norm = 0, np.inf
    stall_limit = MAX_STALLED_STEPS
    while stalled_step_count < stall_limit:
        z, step = trial.x[indices] / factors, solve(factors * trial.operator_value[indices])
        if not 0 < (step_norm := NUMPY_BACKEND.norm(step)) < np.inf:
            return
        z_norm = NUMPY_BACKEND.norm(z)
        is_local = CONVERGED_STEP * z_norm < step_norm < LOCAL_STEP * z_norm
        stall_limit = MAX_LOCAL_STALLED_STEPS if is_local else MAX_STALLED_STEPS
        memory, z = anderson.add_pair(NUMPY_BACKEND, memory, step, z - step, step_norm)
        x = trial.x.copy()
        x[indices] = np.clip(factors * z, lower, upper)
        trial = prox_map.build_trial(x, evaluate_operator(x), scaling)
        norm = trial.residual_norm
        # A short step along a soft mode may well raise the residual.
        if not norm < (np.inf if is_local else MAX_RESIDUAL_GROWTH * best_norm):
            return
        # Soft modes show in the step long after the residual has reached its rounding error.
        has_shortened = step_norm < reference_step_norm / 2
        reference_step_norm = step_norm if has_shortened else reference_step_norm
        if norm < best_norm * (2 if has_shortened else 1):
            best_norm = min(best_norm, norm)
            yield trial._replace(is_provisional=step_norm > CONVERGED_STEP * z_norm)
        has_halved = norm < reference_norm / 2
        reference_norm = norm if has_halved else reference_norm
        is_converging = has_halved or (has_shortened and norm < 2 * best_norm)
        stalled_step_count = 0 if is_converging else stalled_step_count + 1
