"""Solve a linear model on any set by the proximal point method, with semismooth Newton steps.

Each subproblem adds weight * (x - center) to the model, in scaled variables, and takes Newton steps
on its natural map, x - prox(x - step_size * V(x)). If they fail, the weight grows.
"""

from collections.abc import Generator, Iterator

import numpy as np

from ...backend import Array
from ...linalg import add_diagonal, factorize_matrix, is_sparse, scale_symmetrically
from ...sets.derivative import ProxDerivative
from .model import LinearModel, Trial

INITIAL_WEIGHT = 1e-2  # relative to the residual, so that it vanishes near a solution
MIN_WEIGHT = 1e-11  # keeps a singular matrix factorizable, and its null space out of the step
# The factors of the weight after a subproblem that took 1, 2, ... Newton steps.
WEIGHT_DECAYS = 0.1, 0.2, 0.2, 0.6, 0.6, 0.6
# After a failure, the weight grows by this factor, or to its geometric mean with this safe weight.
WEIGHT_GROWTH, SAFE_WEIGHT = 10, 1e-3
# Each failure switches between full steps, which may cycle, and a line search, which may stall
# where the prox has many kinks. Full steps come first.
MAX_BACKTRACK_COUNT = 11
SUBPROBLEM_RTOL = 0.5  # of the residual norm at the center
MAX_STALLED_STEPS = 25  # Newton steps that do not halve the model's residual norm
ROUNDING_FACTOR = 1e4  # times the prox's eps: a relative residual at which steps may fail
# Tikhonov's path is followed if this fraction of the start's residual norm remains, and the norm
# of x is this multiple of the residual norm at the origin.
MIN_STALLED_FRACTION, MIN_REMOTE_RATIO = 0.1, 30
# Its weights, and at each the reduction of the residual norm and the limit on Newton steps.
PATH_WEIGHTS, PATH_RTOL, MAX_PATH_STEP_COUNT = 0.1 ** np.arange(11), 1e-2, 20
MAX_SPARSE_PRODUCT_DENSITY = 0.02  # above it, a dense matrix product is faster


def generate_semismooth_trials(model: LinearModel, start: Trial) -> Iterator[Trial]:
    """Yield trials until the method stalls, from `start` and then from Tikhonov's path.

    Far out along a null vector of the matrix, the residual is constant between the kinks of the
    prox, and steps from `start` stall. The path does not depend on a start.
    """
    solver = _ProximalSolver(model)
    best = yield from solver.generate_proximal_trials(start)
    if best.residual_norm < MIN_STALLED_FRACTION * start.residual_norm:
        return
    origin = model.evaluate_trial(np.zeros(len(model.q)))
    is_remote = np.linalg.norm(best.x / model.scaling) > MIN_REMOTE_RATIO * origin.residual_norm
    if is_remote and not solver.is_at_rounding_level(best):
        yield (end := solver.follow_tikhonov_path(origin))
        yield from solver.generate_proximal_trials(end)


class _ProximalSolver:
    def __init__(self, model: LinearModel) -> None:
        self.model, self.matrix = model, scale_symmetrically(model.matrix, model.scaling)
        self.derivative = ProxDerivative(model.prox_map.get_block_indices(), model.prox_map.eps)

    def is_at_rounding_level(self, trial: Trial) -> bool:
        return self.model.is_solved(trial, ROUNDING_FACTOR * self.model.prox_map.eps)

    def generate_proximal_trials(self, trial: Trial) -> Generator[Trial, None, Trial]:
        """Yield each new best trial, and return the last of them."""
        best, reference_norm, stalled_step_count = trial, trial.residual_norm, 0
        max_backtrack_count = 0
        x_norm = np.linalg.norm(trial.x / self.model.scaling)
        weight = INITIAL_WEIGHT * trial.residual_norm / (trial.residual_norm + x_norm)
        while stalled_step_count < MAX_STALLED_STEPS and 0 < trial.residual_norm < np.inf:
            weight = max(weight, MIN_WEIGHT)
            end, step_count = self._solve_subproblem(
                trial, trial.x, weight, SUBPROBLEM_RTOL, len(WEIGHT_DECAYS), max_backtrack_count
            )
            reduction = end.residual_norm / trial.residual_norm
            if end.residual_norm < best.residual_norm:
                yield (best := end)
            if step_count:
                weight *= min(WEIGHT_DECAYS[step_count - 1], reduction if step_count == 1 else 1)
            elif self.is_at_rounding_level(best):
                break
            else:
                max_backtrack_count = 0 if max_backtrack_count else MAX_BACKTRACK_COUNT
                weight = max(WEIGHT_GROWTH * weight, (SAFE_WEIGHT * weight) ** 0.5)
            trial = end if step_count or reduction < 1 else trial
            stalled_step_count += step_count or len(WEIGHT_DECAYS)
            if best.residual_norm < reference_norm / 2:
                reference_norm, stalled_step_count = best.residual_norm, 0
        return best

    def follow_tikhonov_path(self, origin: Trial) -> Trial:
        """Follow the solutions of model + weight * x, which tend to the solution of least norm."""
        trial = origin
        for weight in PATH_WEIGHTS:
            end, step_count = self._solve_subproblem(
                trial, origin.x, weight, PATH_RTOL, MAX_PATH_STEP_COUNT, MAX_BACKTRACK_COUNT
            )
            if not step_count:
                break
            trial = end
        return trial

    def _solve_subproblem(
        self,
        trial: Trial,
        center: Array,
        weight: float,
        rtol: float,
        max_step_count: int,
        max_backtrack_count: int,
    ) -> tuple[Trial, int]:
        """Return the model's last trial, and the count of Newton steps, or 0 if they failed."""
        model, scaling, prox_map = self.model, self.model.scaling, self.model.prox_map
        ones, step_size = np.ones(len(scaling)), scaling * scaling
        shifted = add_diagonal(self.matrix, (weight - 1) * ones)

        def regularize_trial(trial: Trial) -> Trial:
            value = trial.operator_value + weight * (trial.x - center) / step_size
            return prox_map.build_trial(trial.x, value, scaling)

        regularized = regularize_trial(trial)
        target_norm = rtol * regularized.residual_norm
        for step_count in range(1, max_step_count + 1):
            G = self.derivative(lambda z: prox_map.prox(z, step_size), regularized.prox_input)
            solve = factorize_matrix(add_diagonal(_multiply_matrices(G, shifted), ones))
            x, direction = trial.x, scaling * solve(regularized.residual / scaling)
            previous_norm = regularized.residual_norm
            for backtrack_count in range(max_backtrack_count + 1):
                trial = model.evaluate_trial(x - direction / 2**backtrack_count)
                if (regularized := regularize_trial(trial)).residual_norm < previous_norm:
                    break
            if regularized.residual_norm <= target_norm:
                return trial, step_count
            if regularized.residual_norm == np.inf:
                break
        return trial, 0


def _multiply_matrices(G: Array, M: Array) -> Array:
    """Return G @ M for a sparse G."""
    is_dense_faster = not is_sparse(M) and G.nnz > MAX_SPARSE_PRODUCT_DENSITY * M.size
    return (G.toarray() if is_dense_faster else G) @ M
