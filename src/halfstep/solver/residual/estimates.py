"""An estimate of the error of x, and what one estimate keeps for the next."""

from typing import NamedTuple

from ...backend import Array, Scalar
from ..loop import Point
from ..newton.costs import NewtonCost
from ..problem import Problem
from .backward_error import TestedPoint
from .jacobians import Jacobian
from .krylov_bound import KrylovBound

VALUE_ERROR_FACTOR = 10  # times the relative residual, as one row may exceed the mean


class ErrorEstimate(NamedTuple):
    value: Scalar  # the largest relative error of an entry; NaN if it was not estimated
    worst_index: Scalar = 0
    rounding_part: Scalar = 0.0  # of `value`, which no correction removes
    correction_size: Scalar = 0.0  # relative; 0 unless `corrected` is worth testing
    corrected: Point | None = None


class ErrorState(NamedTuple):
    """A traced solve keeps only the reference."""

    reference_x: Array  # an earlier point, and its residual
    reference_residual: Scalar
    is_reference_tested: Scalar = False  # False while it is the start
    cost: NewtonCost | None = None
    jacobian: Jacobian | None = None
    bound: tuple[KrylovBound, Array, Array] | None = None  # with its x and scaling factors
    previous: tuple[Array, Array] | None = None  # x and V(x) of the latest correction
    tested: TestedPoint | None = None  # the latest point at which the scales were measured


def find_worst_entry(problem: Problem, errors: Array) -> tuple[Scalar, Scalar]:
    """Return the largest error of x, and its index. Multipliers are not part of x."""
    errors = errors[: problem.size - problem.dual_size]
    return problem.to_scalar(errors.max()), problem.to_scalar(errors.argmax(), int)


def estimate_value_errors(problem: Problem, tested: TestedPoint, eps: float) -> Array:
    """Return how far each entry of V may be from its value at the solution.

    A bound against which V is no larger than that may not be active there.
    """
    row_sizes = tested.scales.row_sizes
    relative_error = problem.backend.safe_divide(tested.test.residual, problem.norm(row_sizes))
    return VALUE_ERROR_FACTOR * ((eps + relative_error) * row_sizes + tested.noise)
