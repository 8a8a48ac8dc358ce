"""The test of a logit equilibrium: each strategy must equal its logit response to the others.

Success needs norm(strategies - responses) <= atol + tol, and each probability to be within
sqrt(tol) of its response, relatively. At a low temperature, rounding the strategies alone changes
the responses; the first test allows for that, up to sqrt(tol).
"""

from typing import NamedTuple

from ....backend import Array, Backend, get_namespace
from ....solver.loop import Point
from ....solver.termination import Certificate
from ..criterion import Tolerances

ROUNDING_FACTOR = 4  # times eps and the magnitudes of a logit's terms


class FixedPointTest(NamedTuple):
    """An entry for each game."""

    residual: Array
    threshold: Array
    error_estimate: Array
    is_satisfied: Array

    def build_certificate(self, point: Point, backend: Backend) -> Certificate:
        """Return the certificate of the whole batch."""
        numbers = [*(array.max() for array in self[:3]), self.is_satisfied.all()]
        return Certificate(point, *(n if backend.is_compiled else n.item() for n in numbers))


def compare_with_responses(
    probabilities: Array,
    responses: Array,
    logit_sizes: Array,
    tolerances: Tolerances,
    output_backend: Backend,
) -> FixedPointTest:
    """The first axis holds all players' actions. `logit_sizes` are the magnitudes of the terms."""
    xp, (atol, tol, entry_tol) = get_namespace(responses), tolerances
    differences = abs(probabilities - responses)
    residual = (differences * differences).sum(0) ** 0.5
    rounding = (responses * (1 - responses) * (1 + logit_sizes)).sum(0)
    rounding = ROUNDING_FACTOR * output_backend.eps * rounding
    threshold = atol + xp.where(
        rounding < tol, tol, xp.where(rounding < entry_tol, rounding, entry_tol)
    )
    sizes = xp.maximum(probabilities, responses) + output_backend.tiny
    error = xp.max(differences / sizes, axis=0)
    is_satisfied = (residual <= threshold) & ((error <= entry_tol) | (residual <= atol))
    return FixedPointTest(residual, threshold, error, is_satisfied)
