"""The Josephy-Newton method for a nonlinear V: solve the linear model at x, step, and repeat.

V is evaluated only at the models' solutions and between them, so never outside the domain. A
non-monotone line search and a proximal perturbation of the model globalize it.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...backend import Array
from ...linalg import add_diagonal, has_finite_entries, is_indefinite, is_sparse
from ...linalg.matrices import MAX_DENSIFIED_SIZE
from .chord import generate_chord_trials
from .model import Face, LinearModel, Proposal, ProxMap, Trial
from .model_solver import solve_model

# These three bound the calls lost in an attempt that does not converge.
MAX_STEP_COUNT = 200
MAX_DENSE_DIFFERENCE_COUNT = 20  # Jacobians that cost a call for each unknown
MAX_STALLED_STEPS = 12  # consecutive steps that do not halve the residual norm
MAX_BACKTRACK_COUNT = 6  # below 1 / 64 of a step, more damping gives a better direction
# A step overshoots if it is this multiple of the norm of x, reverses the sign of V . direction, and
# leaves this fraction of the residual norm. It is then shortened by this factor.
MIN_OVERSHOOT_LENGTH, MIN_OVERSHOOT_RESIDUAL, OVERSHOOT_BACKTRACK_FACTOR = 2, 0.1, 0.25
NONMONOTONE_WINDOW = 3  # earlier points, whose largest residual norm a step must improve on
FRACTION_TO_BOUNDARY = 0.95  # of a step that ends where V is not finite
MODEL_RTOL = 1e-4  # the linearization error dominates below it
INITIAL_DAMPING = 1e-2  # relative to the residual, so that it vanishes near a solution
# Below this relative residual, the damping of a sparse J falls much faster. A long chain of
# equations has soft modes that it would hold back, also in all the chord steps.
LOCAL_RESIDUAL = 0.03
DAMPING_GROWTH = 4  # for each halving of the step, which shows that the model is inaccurate
DAMPING_DECAY = 5  # after a full step, to recover fast local convergence
BROYDEN_PROGRESS_RATIO = 0.7  # a slower decrease of the residual norm requires a new Jacobian
# A model whose residual cannot be reduced by this factor may have no solution. It is then solved
# with these shifts, the last of which outweighs a matrix with rows of norm 1.
UNSOLVED_MODEL_RATIO, PROXIMAL_SHIFTS = 0.5, (1e-2, 0.2, 4.0)
ROUNDING_LEVEL = 1e-12  # a relative residual that no shift helps to reduce


@dataclass
class JosephyNewton:
    prox_map: ProxMap
    evaluate_operator: Callable[[Array], Array]
    compute_jacobian: Callable[[Array, Array, Array], Any]  # of (x, V(x), scaling)
    build_model: Callable[[Any, Array, Array, Array], LinearModel]  # of (J, x, V(x), scaling)
    is_jacobian_expensive: bool  # if so, Broyden updates replace most dense Jacobians
    max_matvec_count: int  # as in `solve_model`: 0 selects factorizations
    is_near: bool = True  # likewise
    is_monotone: bool = True  # False once a Jacobian was indefinite

    def generate_proposals(
        self, x: Array, operator_value: Array, scaling: Array
    ) -> Iterator[Proposal]:
        prox_map, J, is_jacobian_current, uses_broyden = self.prox_map, None, False, False
        damping, stalled_step_count, difference_count = INITIAL_DAMPING, 0, 0
        history: deque[tuple[Array, Array]] = deque(maxlen=NONMONOTONE_WINDOW - 1)
        for _ in range(MAX_STEP_COUNT):
            if J is None:
                J, is_jacobian_current = self.compute_jacobian(x, operator_value, scaling), True
                uses_broyden = self.is_jacobian_expensive and isinstance(J, np.ndarray)
                difference_count += uses_broyden
                if difference_count > MAX_DENSE_DIFFERENCE_COUNT or not has_finite_entries(J):
                    return
                model = self.build_model(J, x, operator_value, scaling)
                scaling = model.scaling
                # On other sets, finite differences determine only part of the Jacobian.
                if prox_map.bounds and self.is_monotone:
                    self.is_monotone = not is_indefinite(J, scaling)
            model = model._replace(matrix=J, q=operator_value, origin=x)
            current = prox_map.build_trial(x, operator_value, scaling)
            solution = self._solve_linearization(model, current, damping)
            proposal = prox_map.build_proposal(solution._replace(is_provisional=False), scaling)
            trial, backtrack_count = self._evaluate_step(current, proposal.x, scaling)
            has_progressed = trial.residual_norm < BROYDEN_PROGRESS_RATIO * current.residual_norm
            # A small dense Jacobian and its factors cost about as much as a chord step.
            is_large = is_sparse(J) or len(x) > MAX_DENSIFIED_SIZE
            face = solution.face if has_progressed and is_large and not uses_broyden else None
            if trial.residual_norm < np.inf and not backtrack_count:
                yield proposal._replace(
                    operator_value=trial.operator_value, is_provisional=face is not None
                )

            if solution is current and is_jacobian_current:
                return  # the next model would be this one again
            if face:
                trial = yield from self._take_chord_steps(face, trial, scaling)
            elif is_jacobian_current:
                earlier = (prox_map.build_trial(*pair, scaling).residual_norm for pair in history)
                reference_norm = max([current.residual_norm, *earlier])
                trial, halving_count = self._search_line(current, trial, scaling, reference_norm)
                backtrack_count += halving_count
                if trial.residual_norm == np.inf:
                    return
            # With a current Jacobian even an increase is accepted, to leave a local minimum.
            if is_jacobian_current or trial.residual_norm < current.residual_norm:
                if backtrack_count:
                    damping = min(1.0, damping * DAMPING_GROWTH**backtrack_count)
                else:
                    damping /= DAMPING_DECAY
                has_halved = trial.residual_norm < 0.5 * current.residual_norm
                stalled_step_count = 0 if has_halved else stalled_step_count + 1
                history.append((x, operator_value))
                x, operator_value, self.is_near = trial.x, trial.operator_value, True
            if stalled_step_count > MAX_STALLED_STEPS or not current.residual_norm:
                return
            has_progressed = trial.residual_norm < BROYDEN_PROGRESS_RATIO * current.residual_norm
            if uses_broyden and (has_progressed or (is_jacobian_current and not backtrack_count)):
                step = x - current.x
                weighted_step = step / scaling**2
                secant_error = operator_value - current.operator_value - J @ step
                J += np.outer(secant_error, weighted_step / (weighted_step @ step))
            else:
                J = None
            is_jacobian_current = False

    def _take_chord_steps(
        self, face: Face, best: Trial, scaling: Array
    ) -> Generator[Proposal, None, Trial]:
        """Return the best trial. It is proposed for a test, if no chord step was."""
        is_tested = False
        trials = generate_chord_trials(self.prox_map, self.evaluate_operator, face, best, scaling)
        for best in trials:
            is_tested = not best.is_provisional
            yield Proposal(best.x, best.x, scaling**2, best.operator_value, best.is_provisional)
        if not is_tested:
            yield Proposal(best.x, best.x, scaling**2, best.operator_value)
        return best

    def _search_line(
        self, current: Trial, trial: Trial, scaling: Array, reference_norm: float
    ) -> tuple[Trial, int]:
        """Halve the step to `trial` until it is acceptable. Return its end and the halvings."""
        direction = trial.x - current.x
        slope = current.operator_value @ direction

        def is_acceptable(trial: Trial) -> bool:
            # In a curved valley the residual grows along good steps, but V . direction stays small.
            is_descent = (
                self.is_monotone and slope < 0 and trial.operator_value @ direction < -slope / 2
            )
            norm = trial.residual_norm
            return norm < reference_norm or (is_descent and norm < np.inf)

        if trial.residual_norm == np.inf:  # V may be undefined on the boundary, as a logarithm is
            trial = self._evaluate_trial(current.x + FRACTION_TO_BOUNDARY * direction, scaling)
        backtrack_count = 0
        while not is_acceptable(trial) and backtrack_count < MAX_BACKTRACK_COUNT:
            trial = self._evaluate_trial((current.x + trial.x) / 2, scaling)
            backtrack_count += 1
        return trial, backtrack_count

    def _evaluate_step(self, current: Trial, x: Array, scaling: Array) -> tuple[Trial, int]:
        """Shorten the step to x while it overshoots. Return its end and the count of reductions.

        Where V saturates, the residual is no larger however far a step passes the solution.
        """
        direction, count = x - current.x, 0
        min_length = MIN_OVERSHOOT_LENGTH * np.linalg.norm(current.x / scaling)
        trial = self._evaluate_trial(x, scaling)
        while (
            np.linalg.norm(direction / scaling) > min_length > 0
            and current.operator_value @ direction < 0 < trial.operator_value @ direction
            and MIN_OVERSHOOT_RESIDUAL * current.residual_norm < trial.residual_norm < np.inf
        ):
            direction, count = OVERSHOOT_BACKTRACK_FACTOR * direction, count + 1
            trial = self._evaluate_trial(current.x + direction, scaling)
        return trial, count

    def _evaluate_trial(self, x: Array, scaling: Array) -> Trial:
        return self.prox_map.build_trial(x, self.evaluate_operator(x), scaling)

    def _solve_linearization(self, model: LinearModel, current: Trial, damping: float) -> Trial:
        # The shift makes a monotone model strongly monotone, and vanishes with the residual.
        norm, scaling = current.residual_norm, model.scaling
        relative_norm = norm / (norm + float(np.linalg.norm(current.x / scaling)) + 1e-300)
        factor = min(1, relative_norm / LOCAL_RESIDUAL) ** 3 if is_sparse(model.matrix) else 1
        shifts = [factor * damping * relative_norm]
        if self.prox_map.bounds and not (self.max_matvec_count or model.levels):
            is_at_rounding = relative_norm < ROUNDING_LEVEL
            shifts += [] if is_at_rounding else [s for s in PROXIMAL_SHIFTS if s > shifts[0]]
        for shift in shifts:
            # A hierarchy belongs to its matrix, which is positive definite without a shift.
            matrix = (
                model.matrix if model.levels else add_diagonal(model.matrix, shift / scaling**2)
            )
            best, shifted = current, model._replace(matrix=matrix)
            for trial in solve_model(
                shifted, current, MODEL_RTOL, self.max_matvec_count, self.is_near
            ):
                best = trial if trial.residual_norm < best.residual_norm else best
                if best.residual_norm <= MODEL_RTOL * norm:
                    break
            if best.residual_norm <= UNSOLVED_MODEL_RATIO * norm:
                break
        return best
