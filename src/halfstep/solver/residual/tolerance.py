"""The tolerances of the three tests, and the sizes that they are relative to."""

from typing import NamedTuple

from ...backend import Array, Scalar, get_namespace
from ..options import Options
from ..problem import Problem

# An entry below this multiple of sqrt(tol) times the typical size is measured against that bound.
SMALL_ENTRY_FACTOR, MAX_SMALL_ENTRY_FRACTION = 5, 0.1
ROUNDED_ZERO_FRACTION = 1e-15  # of the largest entry of x


class Tolerance(NamedTuple):
    tol: Scalar
    # The fraction of the threshold to aim at, so that a restart from the answer passes at once.
    aim: float

    @property
    def entry_tol(self) -> Scalar:
        """The tolerance of each entry against its own size."""
        return self.tol**0.5


def get_default_tol(problem: Problem) -> float:
    return 1e-4 if problem.eps > 1e-10 else 1e-8


def get_tolerance(problem: Problem, options: Options) -> Tolerance:
    if options.tol is not None:
        return Tolerance(options.tol, 0.5)
    # The default for float32 is loose so that it can be reached. Most problems do far better.
    return Tolerance(get_default_tol(problem), 0.02 if problem.eps > 1e-10 else 0.5)


class Accuracy(NamedTuple):
    """What a solve asks of x."""

    tolerance: Tolerance
    atol: Scalar
    x_scale: Scalar  # the user's, or None
    start_size: Scalar

    def get_zero_size(self, problem: Problem) -> Scalar:
        """Return the start's size as a scale for single entries, which an offset must not raise."""
        is_small = (self.start_size > 0) & (self.start_size < 1)
        return problem.backend.select(is_small, self.start_size, 1.0)

    def get_rounded_zero(self, problem: Problem, x: Array) -> Scalar:
        """Return a distance from a bound that counts as zero, and that float64 rounding explains.

        Data often have 1e-16 in place of 0. A row whose entries are all on their bounds is then
        solved only by moving them that far.
        """
        rounding_error = ROUNDED_ZERO_FRACTION * problem.to_scalar(abs(x).max())
        zero_size = self.tolerance.tol * self.get_zero_size(problem)
        return problem.backend.minimum(rounding_error, zero_size)

    def get_entry_sizes(self, problem: Problem, x: Array, typical: Array, noise: Array) -> Array:
        """Return the size that each entry's error is relative to.

        `typical` is the size of the entries that it is coupled to, and `noise` its rounding error.
        """
        xp, magnitudes, zero_size = get_namespace(x), abs(x), self.get_zero_size(problem)
        tol, entry_tol = self.tolerance.tol, self.tolerance.entry_tol
        fraction = problem.backend.minimum(SMALL_ENTRY_FACTOR * entry_tol, MAX_SMALL_ENTRY_FRACTION)
        is_capped = (typical > zero_size) & (magnitudes >= 10 * noise)
        floor = fraction * xp.where(is_capped, zero_size, typical)
        # An entry that counts as zero, like all that it is coupled to, has no size of its own.
        largest = magnitudes[: problem.size - problem.dual_size].max()
        is_zero = xp.maximum(magnitudes, xp.minimum(typical, largest)) <= tol * zero_size
        is_zero &= floor < entry_tol * zero_size
        floor = xp.where(is_zero, entry_tol * zero_size, floor)
        if self.x_scale is not None:
            floor = xp.where(floor < self.x_scale, self.x_scale, floor)
        return xp.maximum(magnitudes, floor) + problem.backend.tiny
