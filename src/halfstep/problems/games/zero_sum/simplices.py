"""A matrix game as a bilinear problem on two simplices. All of it is pure, and so compiles."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ....backend import Array, Backend, Scalar, get_namespace, replicate_array
from ....methods.pdhg import SideStep
from ....solver.loop import Algorithm, Point
from ....solver.protocols import Subproblem

INITIAL_STEP_SIZE = 0.5  # under `compute_step_weights`, a random square matrix has norm 2


class SimplexSaddleProblem(NamedTuple):
    """Side 0 is the row player, who maximizes; side 1 is the column player."""

    matrix: Any  # anything that gives `matrix @ y` and `x @ matrix`
    weights: tuple[Array, Array]
    scale: Scalar = 1.0  # the range of the entries, by which operator values are divided

    def evaluate_side(self, side: int, other: Array) -> Array:
        product = replicate_array(other @ self.matrix if side else self.matrix @ other)
        return product / (self.scale if side else -self.scale)

    def prox(
        self, backend: Backend, side: int, prox_input: Array, step: Scalar, guess: Array
    ) -> Array:
        """Project by Newton's method on the threshold, from the support of `guess`."""
        xp, weights = backend.xp, self.weights[side]
        breakpoints = prox_input / weights

        def compute_threshold(support: Array) -> Scalar:
            indicator = xp.asarray(support, dtype=backend.dtype)
            excess = backend.dot(indicator, prox_input) - 1
            return backend.safe_divide(excess, backend.dot(indicator, weights))

        def refine_threshold(thresholds: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
            latest = thresholds[1]
            return latest, backend.maximum(latest, compute_threshold(breakpoints > latest))

        # Any support gives a lower bound on the threshold, and the iterates increase to it.
        if backend.chunk_length:  # a loop's test would wait for the device, so try each support
            order = breakpoints.argsort(descending=True)
            threshold = ((prox_input[order].cumsum(0) - 1) / weights[order].cumsum(0)).max()
        else:
            first = (-math.inf, compute_threshold(guess > 0))
            threshold, _ = backend.while_loop(lambda s: s[0] < s[1], refine_threshold, first)
        excess = xp.maximum(breakpoints - threshold, backend.zeros())
        return excess * weights / backend.dot(excess, weights)

    def build_point(
        self, backend: Backend, first: SideStep, second: SideStep, image: Array
    ) -> Point:
        """The estimate is the gap, in the payoffs' units."""
        x = image[: image.shape[0] // 2]
        gap = -(first.operator_value.min() + second.operator_value.min())
        gap = self.scale * backend.maximum(gap if backend.has_array_scalars else float(gap), 0.0)
        return Point(x, x, INITIAL_STEP_SIZE, gap, image[len(x) :])


@dataclass(frozen=True)
class StackedGame(Subproblem[Any]):
    """Both strategies of a matrix game in one vector."""

    functions: SimplexSaddleProblem

    def get_functions(self, problem: Any, algorithm: Algorithm[Any, Any]) -> SimplexSaddleProblem:
        return self.functions

    def to_subproblem(self, point: Point) -> Point:
        xp = get_namespace(point.x[0])
        x, operator_value = xp.concat(point.x), xp.concat(point.operator_value)
        operator_value = operator_value / -self.functions.scale
        return Point(x, x, INITIAL_STEP_SIZE, point.residual_estimate, operator_value)

    def to_problem(self, problem: Any, point: Point) -> Point:
        row_count = len(self.functions.weights[0])
        return Point((point.x[:row_count], point.x[row_count:]), None, 0.0, point.residual_estimate)


def compute_step_weights(squares: Array, sums: Array, length: int) -> Array:
    """Return the reciprocal norms of centered rows or columns; a simplex ignores their means."""
    variation = abs(squares - sums * sums / length)
    return (variation + 1e-3 * variation.mean() + 1e-12) ** -0.5
