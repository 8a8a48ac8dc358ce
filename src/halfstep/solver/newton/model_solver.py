"""Build a linear model, and solve it with the method that suits its domain and size."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...backend import Array
from ...linalg import compute_ruiz_scaling, find_block_structure, is_sparse
from ...linalg.multigrid import Level
from .active_set import generate_active_set_trials
from .interior_point import generate_box_candidates
from .krylov import generate_krylov_trials
from .model import LinearModel, ProxMap, ScaledSystem, Trial, has_finite_bound
from .multilevel import generate_multilevel_trials
from .scaling import compute_model_scaling
from .semismooth import generate_semismooth_trials

ROUNDING_LEVEL = 1e-15  # a relative residual that no further step in float64 can reduce
TESTED_LEVEL = 1e-12  # one that shows the right face, and so is worth a termination test
MAX_DENSE_STRUCTURE_SIZE = 1000  # above it, the analysis of a dense matrix is not worth its time
# Active-set steps from an interior point are tried once the gap has fallen by the first factor,
# and its active set has settled. After a failure, the gap must fall by the second.
FIRST_CROSSOVER_GAP, CROSSOVER_GAP_REDUCTION = 1e-5, 1e-2
MAX_UNDECIDED_FRACTION, FORCED_CROSSOVER_GAP = 0.05, 1e-12
MAX_CHANGED_FRACTION = 1e-3  # of the entries, in an active set that has settled


def build_model(
    matrix: Any,
    q: Array,
    prox_map: ProxMap,
    count_matvec: Callable[[], None],
    origin: Array = None,
    levels: Sequence[Level] = (),
) -> LinearModel:
    """Return the scaled model of matrix @ (x - origin) + q, for a matrix with stored entries."""
    structure = None
    if levels:
        scaling = matrix.diagonal() ** -0.5
    elif prox_map.bounds:
        if is_sparse(matrix) or (
            len(q) <= MAX_DENSE_STRUCTURE_SIZE and not matrix.diagonal().all()
        ):
            structure = find_block_structure(matrix)
        constant = q if origin is None else q - matrix @ origin
        # Pivot-free LDL and long interior-point runs need the better scaling, and repay it.
        is_thorough = origin is None or bool(structure and structure.is_symmetric)
        scaling = compute_model_scaling(matrix, constant, prox_map.bounds, structure, is_thorough)
    else:
        scaling = compute_ruiz_scaling(matrix, prox_map.get_block_indices())
    return LinearModel(matrix, q, scaling, prox_map, count_matvec, origin, structure, levels)


def solve_model(
    model: LinearModel, trial: Trial, rtol: float, max_matvec_count: int, is_near: bool = True
) -> Iterator[Trial]:
    """Yield a trial after each step, until the method stalls. Later ones are mostly better.

    A nonzero `max_matvec_count`, the products allowed without progress, selects Krylov solves
    instead of factorizations. Their target is `rtol` times the residual norm of `trial`.
    `is_near` is whether the active set of `trial` may be nearly right.
    """
    if model.levels:
        return generate_multilevel_trials(model, trial, is_near)
    if max_matvec_count:
        return generate_krylov_trials(model, trial, rtol * trial.residual_norm, max_matvec_count)
    if model.prox_map.bounds:
        return _solve_on_box(model, trial, is_near)
    return generate_semismooth_trials(model, trial)


def _solve_on_box(model: LinearModel, start: Trial, is_near: bool) -> Iterator[Trial]:
    """Try the active-set method, which is fast from a good start, then the interior-point one."""
    system, best = ScaledSystem.from_model(model), start
    has_bound = bool(((model.bounds[0] < model.bounds[1]) & has_finite_bound(model.bounds)).any())
    is_saddle = not system.matrix.diagonal().all()
    if is_near or not (is_saddle and has_bound):
        for best in generate_active_set_trials(model, system, start):
            yield best
        if not has_bound or model.is_solved(best, ROUNDING_LEVEL):
            return

    was_free, crossover_gap, closest = None, FIRST_CROSSOVER_GAP, None
    for x, is_free, gap, undecided_fraction in generate_box_candidates(model, system, start.x):
        trial = model.evaluate_trial(x, is_provisional=True)
        yield trial
        if closest is None or trial.residual_norm < closest.residual_norm:
            closest = trial
        is_settled = np.count_nonzero(is_free != was_free) <= MAX_CHANGED_FRACTION * len(x)
        # Without strict complementarity, some bounds stay undecided to the end.
        is_settled &= undecided_fraction <= MAX_UNDECIDED_FRACTION or gap < FORCED_CROSSOVER_GAP
        if gap < crossover_gap and is_settled:
            crossover_gap = CROSSOVER_GAP_REDUCTION * gap
            for trial in generate_active_set_trials(model, system, trial, is_free):  # noqa: B020
                yield trial._replace(is_provisional=not model.is_solved(trial, TESTED_LEVEL))
                if model.is_solved(trial, ROUNDING_LEVEL):
                    return
        was_free = is_free
    if closest:
        yield closest._replace(is_provisional=False)
    yield from generate_active_set_trials(model, system, closest or best)
