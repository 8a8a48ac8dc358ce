"""Logit equilibria of zero-sum matrix games, one or a batch, in any array library."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ....backend import (
    NUMPY_BACKEND,
    Array,
    Backend,
    detach_array,
    get_backend,
    is_transformed,
    requires_gradient,
)
from ....sets.entropy import compute_log_weights
from ....solver.controller import Controller
from ....solver.drivers import run_solver
from ....solver.loop import Algorithm, Point
from ....solver.options import Options
from ....solver.protocols import Subproblem
from ....solver.stall import StallDetector
from ....solver.status import Reason
from ....solver.termination import Certificate
from ..batches.payoffs import (
    build_batch_payoffs,
    move_batch_last,
    multiply_columns,
    multiply_rows,
    restore_batch,
)
from ..batches.result import build_batch_result
from ..criterion import build_tolerances
from ..device import is_on_accelerator
from ..problem import Profile
from ..result import GameResult
from ..scheduled import CertifiableProblem, ScheduledCriterion
from ..starts import parse_start_strategies
from .derivatives import attach_logit_derivatives
from .newton import LogitContinuation, LogitGames
from .residual import FixedPointTest, compare_with_responses

INITIAL_PAYOFF_RANGE = 4.0  # over the first temperature, up to which Newton's method converges
MAX_DIRECT_RANGE = 8.0  # up to it, trying the final temperature first saves steps on average
MAX_FINAL_RESIDUAL = 1e-10  # whatever `tol` is, because that costs at most one more step
MAX_STALLED_ITERATIONS = 1000  # beside big-M payoffs, a game may retrace its path for hundreds


@dataclass(frozen=True)
class LogitBatchProblem(CertifiableProblem):
    games: LogitGames
    batch_shape: tuple[int, ...] = field(metadata={"static": True})

    def get_first_target(self) -> float:
        """The algorithm's estimate is zero once it has finished every game."""
        return 0.0

    def certify_point(self, point: Point) -> Certificate:
        test = self.test_profile(self.round_profile(point.x))
        if not self.backend.is_compiled:  # a traced certificate must keep its structure
            point = point._replace(operator_value=test)
        return test.build_certificate(point, self.backend)

    def test_profile(self, profile: Profile) -> FixedPointTest:
        xp, M, (x, y) = self.backend.xp, self.games.payoffs, profile
        logits = xp.concat([multiply_rows(M, y), -multiply_columns(M, x)])
        magnitudes = abs(M)
        sizes = xp.concat([multiply_rows(magnitudes, y), multiply_columns(magnitudes, x)])
        responses = self.games.compute_probabilities(logits)
        return compare_with_responses(
            xp.concat(profile), responses, sizes, self.tolerances, self.output_backend
        )

    def export_profile(self, profile: Profile) -> Profile:
        return tuple(
            self.output_backend.asarray(restore_batch(part, self.batch_shape)) for part in profile
        )


@dataclass(frozen=True)
class LogitCoordinates(Subproblem[LogitBatchProblem]):
    first_trial: Array

    def get_functions(self, problem: LogitBatchProblem, algorithm: Algorithm[Any, Any]) -> Any:
        return problem.games

    def to_subproblem(self, point: Point) -> Point:
        return point._replace(x=self.first_trial)

    def to_problem(self, problem: LogitBatchProblem, point: Point) -> Point:
        games = problem.games
        return point._replace(x=games.split_actions(games.compute_probabilities(point.x[:-1])))


def solve_zero_sum_logit(
    A: Array, temperature: Array, reference: Profile, start: Any, options: Options
) -> GameResult:
    """All arrays are in one library and dtype, with the same leading axes: those of the batch."""
    output_backend, shape = get_backend("payoffs", [A]), tuple(A.shape[:-2])
    has_start = any(given is not None for given in start)
    start = parse_start_strategies(start, [tuple(weights.shape) for weights in reference])
    weights = output_backend.xp.concat(reference, axis=-1)
    constants = [detach_array(array) for array in (A, temperature, weights)]
    backend = _select_backend(output_backend, constants, start)
    xp = backend.xp
    matrices, temperatures, references, x, y = (
        move_batch_last(backend.asarray(array), axis_count)
        for array, axis_count in zip([*constants, *start], (2, 0, 1, 1, 1), strict=True)
    )
    payoffs = build_batch_payoffs(matrices)
    with np.errstate(all="ignore"):
        # Under jax.jit, invalid values cannot raise.
        is_valid = (payoffs.ranges / temperatures < math.inf) & (temperatures > 0)
    is_valid &= payoffs.is_valid & xp.all(references >= 0, axis=0)
    payoffs = payoffs._replace(is_valid=is_valid)
    temperatures = xp.where(is_valid, temperatures, math.inf)  # which zeroes an invalid game
    tolerances, ranges = build_tolerances(options, output_backend), payoffs.ranges / temperatures
    # A Newton step leaves a residual of at most the range times the square of the one before.
    goal = backend.minimum(tolerances.gap_tol / 100, MAX_FINAL_RESIDUAL)
    games = LogitGames(
        payoffs.matrices / temperatures,
        compute_log_weights(xp, xp.where(is_valid, references, 1.0)),
        ranges,
        xp.clip(goal / (1 + ranges), min=backend.eps) ** 0.5,
    )
    problem = LogitBatchProblem(
        backend, options.create_counter(), output_backend, tolerances, (x, y), games, shape
    )
    controller = Controller(
        LogitContinuation(backend),
        ScheduledCriterion[LogitBatchProblem](),
        stall_detector=StallDetector(MAX_STALLED_ITERATIONS),
    )
    coordinates = LogitCoordinates(_build_first_trial(problem, has_start))
    outcome = run_solver(controller, problem, coordinates, options, 8 * math.prod(A.shape))

    point, reason = outcome.state.certificate.point, outcome.state.reason
    profile = problem.round_profile(point.x)
    test = point.operator_value or problem.test_profile(profile)
    reasons = xp.where(
        test.is_satisfied, int(Reason.CONVERGED), reason if backend.is_compiled else int(reason)
    )
    run = replace(
        outcome.build_result(profile),
        residual=test.residual,
        threshold=test.threshold,
        error_estimate=test.error_estimate,
    )
    result = build_batch_result(run, reasons, payoffs, output_backend, shape)
    if any(map(requires_gradient, (A, temperature, weights))):
        return attach_logit_derivatives(result, A, temperature, weights, games.payoffs, profile)
    return result


def _select_backend(output_backend: Backend, arrays: list[Array], start: Profile) -> Backend:
    """Arrays in CPU memory are solved in float64 NumPy, and others in their own library."""
    if is_transformed((arrays, start)):
        from ....backend.jax_arrays import build_traced_backend

        return build_traced_backend(output_backend.zeros(), arrays, start)
    return output_backend if is_on_accelerator(arrays[0]) else NUMPY_BACKEND


def _build_first_trial(problem: LogitBatchProblem, has_start: bool) -> Array:
    """A start is tried at the final temperature, and the reference at a high one."""
    xp, (_, log_reference, ranges, _) = problem.backend.xp, problem.games
    if not has_start:
        parameter = INITIAL_PAYOFF_RANGE / xp.where(
            ranges > MAX_DIRECT_RANGE, ranges, INITIAL_PAYOFF_RANGE
        )
        return xp.concat([xp.zeros_like(log_reference), parameter[None]])
    logits = xp.log(xp.concat(problem.start) + problem.backend.tiny)
    logits = xp.where(log_reference > -math.inf, logits - log_reference, 0)
    return xp.concat([logits, xp.ones_like(ranges)[None]])
