"""Predictor-corrector path following, for any homotopy H(z, parameter) = 0.

A point is one vector: z, and then the parameter. The path is followed by arc length, so the
parameter need not be monotone. Each iteration is one linearization and one factorization, which
gives both a Newton correction and the tangent.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array
from ...linalg.bordered import solve_bordered_system
from ..loop import Algorithm, AlgorithmState, Chunk, Point
from ..protocols import Subproblem


class Linearization(NamedTuple):
    point: Array  # where H was evaluated: the given point, or a normalized form of it
    residuals: Array  # H, with n entries
    # Dense or sparse, of shape (n, n + 1). Columns after the parameter's belong to auxiliary
    # unknowns, such as multipliers, which enter H linearly and are not kept between iterations.
    jacobian: Any
    candidate: Point  # the solution that this point suggests, with its residual estimate


class Homotopy[P](Subproblem[P], ABC):
    """A path of solutions, and the subproblem of `PathFollowing`.

    `to_problem` converts a `Linearization.candidate`, if that is not in the problem's terms.
    """

    @property
    def direction(self) -> float:
        """The sign of the parameter's change at the start."""
        return 1.0

    @property
    def final_parameter(self) -> float:
        """The parameter at which the path ends, and Newton's method goes on; NaN for no end."""
        return math.nan

    @abstractmethod
    def get_start_point(self) -> Array:
        """Return a point on the path, or one from which Newton's method reaches it."""

    @abstractmethod
    def linearize(self, point: Array) -> Linearization: ...

    def get_scales(self, point: Array) -> Array:
        """Return each coordinate's unit. Steps and corrections are measured in the maximum norm.

        For log-probabilities and an unbounded lambda, use `1 + abs(point)`.
        """
        return np.ones(len(point))

    def solve_system(self, jacobian: Any, border: Array, rhs: Array) -> tuple[Array, float]:
        """As `solve_bordered_system`. Override it to use the structure of `jacobian`."""
        return solve_bordered_system(jacobian, border, rhs)

    def get_functions(self, problem: P, algorithm: Algorithm[Any, Any]) -> "Homotopy[P]":
        return self


class PathState(NamedTuple):
    base_point: Array  # the latest point on the path
    tangent: Array  # of norm 1 under `scales`
    scales: Array
    step_length: float
    trial_point: Array  # the predictor step from base_point, plus the corrections so far
    # A determinant's sign, which changes only at a bifurcation or on a jump to another path. It is
    # 0 until the first point is accepted.
    orientation: float = 0.0
    correction_count: int = 0
    correction_norm: float = math.inf  # of the latest correction
    is_parameter_fixed: bool = False  # whether trial_point is at the start or at `final_parameter`
    has_ended: bool = False  # whether base_point is at `final_parameter`


@dataclass(frozen=True)
class PathFollowing(Algorithm[Homotopy[Any], PathState]):
    """Follows a `Homotopy`, in NumPy. The run's step size is the first step length.

    The run's best point is the candidate with the least residual estimate. A strategy reads the
    `PathState` in `checkpoint.state.run.state.inner`, and restarts with another homotopy if
    `is_stuck`. With a `final_parameter`, iterations from there on are Newton steps.

    This follows z**3 + z = parameter up to 10, where a `Controller` would call `take_step`:

    >>> from halfstep.backend import Backend
    >>> class Cubic(Homotopy):
    ...     final_parameter = 10.0
    ...     def get_start_point(self):
    ...         return np.zeros(2)
    ...     def linearize(self, point):
    ...         z, parameter = point
    ...         candidate = Point(z, None, 0.0, abs(z**3 + z - 10))
    ...         jacobian = np.array([[3 * z**2 + 1, -1]])
    ...         return Linearization(point, np.array([z**3 + z - parameter]), jacobian, candidate)
    >>> algorithm, homotopy = PathFollowing(Backend(np, np.dtype(float))), Cubic()
    >>> state = algorithm.init_state(homotopy, Point(0.0, None, 0.0, math.inf), 0.5)
    >>> while state.best.residual_estimate > 1e-12:
    ...     state = algorithm.take_step(homotopy, state, None)
    >>> print(round(state.best.x, 9))
    2.0
    """

    label = "path following"

    corrector_tolerance: float = 0.1  # a point whose correction is shorter is on the path
    max_correction_norm: float = 1.4  # a first correction this long means too long a predictor step
    max_contraction: float = 0.7  # corrections that shrink more slowly than this will not converge
    step_growth: float = 1.6  # of the predictor step, after one that needed a single correction
    max_step_length: float = math.inf
    min_step_length: float = 1e-4  # below it, the path counts as stuck
    # A change of orientation within a step this short is taken as a bifurcation, and the path goes
    # straight through. Symmetric problems have them; with generic data, leave this at 0.
    bifurcation_step_length: float = 0.0

    def init_state(
        self, functions: Homotopy[Any], start: Point, step_size: float
    ) -> AlgorithmState[PathState]:
        point = functions.get_start_point()
        tangent = functions.direction * np.eye(1, len(point), len(point) - 1)[0]
        scales = functions.get_scales(point)
        path = PathState(point, tangent, scales, step_size, point, is_parameter_fixed=True)
        return AlgorithmState(0, 0, start, 0.0, 0, path)

    def take_step(
        self, functions: Homotopy[Any], state: AlgorithmState[PathState], chunk: Chunk
    ) -> AlgorithmState[PathState]:
        path = state.inner
        point, residuals, jacobian, candidate = functions.linearize(path.trial_point)
        border, rhs = np.zeros(len(residuals) + 1), np.zeros((len(residuals) + 1, 2))
        if path.is_parameter_fixed:
            border[len(point) - 1] = math.copysign(1.0, path.tangent[-1])
        else:
            border[: len(point)] = path.tangent / path.scales**2
        rhs[:-1, 0], rhs[-1, 1] = -residuals, 1.0
        solution, orientation = functions.solve_system(jacobian, border, rhs)
        correction, tangent = solution[: len(point)].T
        correction_norm = float(abs(correction / path.scales).max())
        if path.is_parameter_fixed:
            correction[-1] = 0.0
        path = self._advance_path(
            functions, path, point + correction, correction_norm, tangent, orientation
        )
        is_better = candidate.residual_estimate < state.best.residual_estimate
        best = candidate if is_better else state.best
        return AlgorithmState(state.iterations + 1, state.calls + 1, best, 0.0, 0, path)

    def is_stuck(self, path: PathState) -> bool:
        return path.step_length < self.min_step_length

    def get_step_size(self, state: AlgorithmState[PathState]) -> float:
        return state.inner.step_length

    def get_next_checkpoint(self, iteration: int) -> int:
        return iteration + max(10, iteration // 100)

    def _advance_path(
        self,
        homotopy: Homotopy[Any],
        path: PathState,
        point: Array,
        correction_norm: float,
        tangent: Array,
        orientation: float,
    ) -> PathState:
        """Accept the corrected point, correct it again, or halve the step length."""
        if path.has_ended:
            is_finite = correction_norm < math.inf
            return path._replace(base_point=point, trial_point=point) if is_finite else path
        is_close = correction_norm < self.corrector_tolerance
        is_oriented = orientation * path.orientation >= 0
        if is_close and (is_oriented or path.step_length <= self.bifurcation_step_length):
            if path.is_parameter_fixed and point[-1] == homotopy.final_parameter:
                return path._replace(base_point=point, trial_point=point, has_ended=True)
            scales = homotopy.get_scales(point)
            growth = 1.0 if path.correction_count else self.step_growth
            step_length = min(growth * path.step_length, self.max_step_length)
            tangent = tangent / abs(tangent / scales).max()
            return _predict_point(
                homotopy, PathState(point, tangent, scales, step_length, point, orientation)
            )
        max_norm = self.max_contraction * path.correction_norm
        is_contracting = not is_close and correction_norm < min(max_norm, self.max_correction_norm)
        if is_contracting or (not path.orientation and correction_norm < math.inf):
            return path._replace(
                trial_point=point,
                correction_count=path.correction_count + 1,
                correction_norm=correction_norm,
            )
        shortened = PathState(*path[:3], path.step_length / 2, point, path.orientation)
        return _predict_point(homotopy, shortened)


def _predict_point(homotopy: Homotopy[Any], path: PathState) -> PathState:
    """Step along the tangent, but not past the final parameter."""
    point, final_parameter = path.base_point, homotopy.final_parameter
    trial_point = point + path.step_length * path.tangent
    if not (trial_point[-1] - final_parameter) * homotopy.direction >= 0:
        return path._replace(trial_point=trial_point)
    step_length = float((final_parameter - point[-1]) / path.tangent[-1])
    trial_point = np.append(point[:-1] + step_length * path.tangent[:-1], final_parameter)
    return path._replace(trial_point=trial_point, is_parameter_fixed=True)
