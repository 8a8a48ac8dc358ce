"""The affine model of a Newton step, solved on the domain itself so that sets stay exact.

The unknown is w, with y = prox(w, s). It solves F(w) = v + J (y - x) + (w - y) / s = 0, the normal
map. Semismooth Newton steps find the active face, with Douglas-Rachford steps as their safeguard.
"""

import math
from typing import NamedTuple

import numpy as np

from ....backend import Array, Backend, Scalar
from ..arrays import (
    build_identity,
    build_rows,
    compute_squared_norm,
    repeat_step,
    replace_non_finite,
    to_scalar,
)
from ..functions import StochasticFunctions
from ..settings import NEWTON
from .jacobian import Linearization

MAX_BALANCED_CONDITION = 1e4  # a longer step s would magnify the rounding error of the prox
RELAXATION = 1.6  # of the Douglas-Rachford steps, which converge for values below 2
RELATIVE_TOLERANCE = 1e-3  # on the model's last correction, over the step


class ModelSolution(NamedTuple):
    x: Array
    prox_input: Array
    step_size: Scalar
    inverse: Array  # of F's Jacobian
    sensitivity: Array  # the derivative of -x in v: the inverse of J on the active face

    @property
    def normal(self) -> Array:
        return (self.prox_input - self.x) / self.step_size


class ModelQuality(NamedTuple):
    is_attracting: Scalar  # whether the solution is one that PEG could reach
    relative_error: Scalar  # of the Jacobian on the active face, as a root mean square eigenvalue


def solve_model(
    backend: Backend,
    functions: StochasticFunctions,
    start: ModelSolution,
    operator_value: Array,
    linearization: Linearization,
    damping: Scalar,
) -> tuple[ModelSolution, Scalar]:
    """Return the step from `start` for the Jacobian plus `damping`, and whether it is regular."""
    x, size = start.x, start.x.shape[0]
    identity, norm = build_identity(backend, size), linearization.norm
    norm = backend.select(norm > 0, norm, 1.0) + damping
    # The floor keeps the inverses finite for a singular Jacobian.
    J = linearization.matrix + (damping + 8 * backend.eps * norm) * identity
    min_value = linearization.min_singular_value + damping
    s = 1 / (norm * backend.maximum(min_value / norm, 1 / MAX_BALANCED_CONDITION) ** 0.5)
    resolvent = _invert_matrix(backend, identity / s + J)

    def evaluate_normal_map(w: Array) -> Array:
        y = functions.prox(w, s)
        return operator_value + J @ (y - x) + (w - y) / s

    def compute_merit(w: Array) -> Scalar:
        """Return the length of a Douglas-Rachford step, which those steps never increase."""
        return backend.norm(resolvent @ evaluate_normal_map(w))

    def take_splitting_steps(w: Array) -> Array:
        return repeat_step(
            backend,
            lambda _, w: w - RELAXATION * (resolvent @ evaluate_normal_map(w)),
            0,
            NEWTON.splitting_step_count,
            w,
        )

    def take_step(
        carry: tuple[Scalar, ModelSolution, Array, Scalar],
    ) -> tuple[Scalar, ModelSolution, Array, Scalar]:
        count, solution, best, _ = carry
        G = _differentiate_prox(backend, functions, solution.prox_input, s)
        inverse = _invert_matrix(backend, J @ G + (identity - G) / s)
        w = solution.prox_input - inverse @ evaluate_normal_map(solution.prox_input)
        w = backend.select(backend.norm(w) < math.inf, w, best)
        y = functions.prox(w, s)
        rounding = 100 * backend.eps * (backend.norm(w) + backend.norm(x)) * s * norm
        tolerance = RELATIVE_TOLERANCE * backend.norm(y - x) + rounding
        is_solved = backend.norm(inverse @ evaluate_normal_map(w)) <= tolerance
        is_better = compute_merit(w) < compute_merit(best)
        best = backend.select(is_better, w, best)
        is_kept = is_solved | is_better | (count < NEWTON.nonmonotone_step_count)
        w, best = backend.run_if(
            backend.select(is_kept, False, True),
            lambda: (take_splitting_steps(best),) * 2,
            (w, best),
        )
        return count + 1, ModelSolution(y, w, s, inverse, G @ inverse), best, is_solved

    first = start._replace(prox_input=x + s * start.normal, step_size=s)
    _, solution, _, is_solved = backend.while_loop(
        lambda carry: backend.select(carry[3], False, carry[0] < NEWTON.max_model_step_count),
        take_step,
        (0, first, first.prox_input, False),
    )
    is_regular = is_well_conditioned(backend, solution, norm)
    return solution, is_solved & is_regular & (linearization.norm > 0)


def is_well_conditioned(backend: Backend, solution: ModelSolution, jacobian_norm: Scalar) -> Scalar:
    """Return whether the Jacobian is regular on the active face of `solution`."""
    inverse_norm = to_scalar(backend, backend.xp.linalg.matrix_norm(solution.sensitivity))
    return jacobian_norm * inverse_norm < min(NEWTON.max_condition, 0.01 / backend.eps)


def assess_model(
    backend: Backend, solution: ModelSolution, linearization: Linearization
) -> ModelQuality:
    """Use eigenvalues, which unlike norms do not depend on the scaling of the variables."""
    xp, sensitivity = backend.xp, replace_non_finite(backend, solution.sensitivity)
    # These are the reciprocals of the eigenvalues on the face, and zeros up to rounding.
    values = xp.linalg.eigvals(sensitivity)
    is_on_face = abs(values) * linearization.norm > 0.05
    is_repelling = is_on_face & (xp.real(values) < -NEWTON.repelling_fraction * abs(values))
    errors = abs(xp.linalg.eigvals(replace_non_finite(backend, sensitivity @ linearization.error)))
    face_size = backend.maximum(to_scalar(backend, backend.asarray(is_on_face).sum()), 1.0)
    error = (compute_squared_norm(backend, errors) / face_size) ** 0.5
    # Wishart and Ginibre errors have a spectral radius of at most twice their root mean square.
    error = backend.maximum(error, to_scalar(backend, errors.max()) / 3)
    return ModelQuality(to_scalar(backend, backend.asarray(is_repelling).sum()) == 0, error)


def correct_solution(
    functions: StochasticFunctions, solution: ModelSolution, residual: Array
) -> ModelSolution:
    """Take one Newton step on F with the stored inverse, given F's value."""
    w = solution.prox_input - solution.inverse @ residual
    return solution._replace(x=functions.prox(w, solution.step_size), prox_input=w)


def _differentiate_prox(
    backend: Backend, functions: StochasticFunctions, w: Array, step_size: Scalar
) -> Array:
    size, y = w.shape[0], functions.prox(w, step_size)
    identity, input_size = build_identity(backend, size), backend.norm(w) / size**0.5
    # A long normal vector increases the rounding error, but not the size of the face.
    point_size = backend.maximum(backend.norm(y) / size**0.5, 100 * backend.eps * input_size)
    difference_step = 10 * (backend.eps * point_size) ** 0.5 * input_size**0.5
    difference_step = backend.maximum(difference_step, backend.tiny**0.5)

    def compute_column(index: Scalar) -> Array:
        neighbor = w + difference_step * identity[index]
        return (functions.prox(neighbor, step_size) - y) / (neighbor[index] - w[index])

    return replace_non_finite(backend, build_rows(backend, compute_column, (size, size)).T)


def _invert_matrix(backend: Backend, matrix: Array) -> Array:
    """Return the inverse, which is not finite if the matrix is singular."""
    try:
        return backend.solve_linear(matrix, build_identity(backend, matrix.shape[0]))
    except np.linalg.LinAlgError:
        return matrix * math.nan
