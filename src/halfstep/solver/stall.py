"""Stall detection and convergence-rate prediction, from the residual estimates at checkpoints."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ..backend import Backend, Scalar
from .status import Reason
from .termination import select_reason


class Improvement(NamedTuple):
    """The latest checkpoint at which the estimate had fallen by a given factor."""

    reference_residual: Scalar = math.inf  # NaN after a rescaling: the next estimate replaces it
    iteration: Scalar = 0
    non_finite_count: Scalar = 0

    def record(self, backend: Backend, factor: float, latest: "Improvement") -> "Improvement":
        reference = self.reference_residual
        rebased = Improvement(latest.reference_residual, *self[1:])
        kept = backend.select(reference != reference, rebased, self)
        return backend.select(latest.reference_residual < factor * reference, latest, kept)


class RateWindow(NamedTuple):
    """Three (iteration, residual) samples of a run, geometrically spaced, oldest first."""

    start_iteration: Scalar = 0
    samples: tuple[tuple[Scalar, Scalar], ...] = ((0, math.nan),) * 3  # NaN until the first

    def record(self, backend: Backend, iteration: Scalar, residual: Scalar) -> "RateWindow":
        (start, samples), sample = self, (iteration, residual)
        is_spaced = iteration - start > 1.4 * (samples[2][0] - start)
        window = backend.select(is_spaced, (start, (*samples[1:], sample)), (start, samples))
        is_empty = samples[0][1] != samples[0][1]
        return RateWindow(*backend.select(is_empty, (iteration, (sample,) * 3), window))

    def predict_remaining_iterations(
        self, backend: Backend, iteration: Scalar, residual: Scalar, target: Scalar
    ) -> Scalar:
        """Extrapolate the linear rate of the run's second half. Without evidence, return 0."""
        is_early = 2 * self.samples[1][0] <= self.start_iteration + iteration
        earlier_iteration, previous = backend.select(is_early, self.samples[1], self.samples[0])
        xp, elapsed = backend.xp, iteration - earlier_iteration
        log = xp.log if backend.is_compiled else math.log
        target = backend.maximum(target, backend.eps * previous)  # which matters at tol=0
        is_falling = (target < residual) & (residual < previous) & (previous < math.inf)
        ratios = backend.safe_divide(residual, target), backend.safe_divide(previous, residual)
        needed, gained = backend.select(is_falling, ratios, (math.inf, 2.0))
        remaining = backend.safe_divide(elapsed * log(needed), log(gained))
        return backend.select((elapsed >= 4) & (residual > 0), remaining, 0.0)


class StallState(NamedTuple):
    halving: Improvement = Improvement()
    progress: Improvement = Improvement()
    rate: RateWindow = RateWindow()
    cold_restart_iteration: Scalar = 0

    def reset_after_restart(self) -> "StallState":
        return self._replace(rate=RateWindow())

    def reset_after_rescaling(self) -> "StallState":
        """Estimates in the new scaling are not comparable, and the change is no progress."""
        halving = self.halving._replace(reference_residual=math.inf)
        progress = self.progress._replace(reference_residual=math.nan)
        return StallState(halving, progress, RateWindow(), self.cold_restart_iteration)


@dataclass(frozen=True)
class StallDetector:
    """Ends a run that has stopped improving."""

    # Iterations without progress that end a run, unless the user has set a limit. Plateaus of
    # some thousands of iterations occur on solvable problems. None disables the test.
    max_stalled_iterations: int | None = 30_000
    stalled_fraction: float = 0.75  # of the run; a long run is allowed a longer plateau
    cold_restart_fraction: float = 1 / 6  # of max_stalled_iterations, for a second attempt
    progress_factor: float = 0.99  # the reduction that counts as progress
    max_non_finite_count: int = 200  # backoffs without progress; each divides the step by 4
    # A run is slow when the estimate has not halved in this many iterations and this fraction.
    slow_iterations: int = 100
    slow_fraction: float = 0.3

    def record_estimate(
        self, backend: Backend, state: StallState, latest: Improvement
    ) -> StallState:
        return StallState(
            state.halving.record(backend, 0.5, latest),
            state.progress.record(backend, self.progress_factor, latest),
            state.rate.record(backend, latest.iteration, latest.reference_residual),
            state.cold_restart_iteration,
        )

    def is_slow(self, state: StallState, iteration: Scalar) -> Scalar:
        elapsed = iteration - state.halving.iteration
        return (elapsed > self.slow_iterations) & (elapsed > self.slow_fraction * iteration)

    def get_reason(
        self, backend: Backend, state: StallState, latest: Improvement, has_limit: Scalar
    ) -> Scalar:
        is_stalled: Scalar = False
        if self.max_stalled_iterations is not None:
            elapsed = latest.iteration - state.progress.iteration
            start = state.cold_restart_iteration
            fraction = backend.select(start > 0, self.cold_restart_fraction, 1.0)
            is_stalled = (has_limit ^ True) & (elapsed > fraction * self.max_stalled_iterations)
            is_stalled &= elapsed > self.stalled_fraction * (latest.iteration - start)
        backoff_count = latest.non_finite_count - state.progress.non_finite_count
        conditions = {
            Reason.NON_FINITE: backoff_count > self.max_non_finite_count,
            Reason.NO_PROGRESS: is_stalled,
        }
        return select_reason(backend, Reason.RUNNING, conditions)
