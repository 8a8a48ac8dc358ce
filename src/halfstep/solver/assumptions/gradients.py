"""Test a user's gradient against directional differences of its function.

The error of the gradient's prediction, per unit of step length, tends to 0 with the step. The
gradient is rejected only if that error settles at another value, and no step length confirms the
gradient. So curvature, rounding error and cancellation can only make the test inconclusive.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...backend import Array, Backend, Layout, Scalar
from ...linalg import build_nonzero_probe
from ...methods import Prox
from ..result import Result
from .evaluation import adapt_function, import_array, reject_result_if, select_backend

MAX_RELATIVE_STEP = 3.2  # long enough to show a term that cancellation hides at shorter steps
STEP_RATIO = 8  # between consecutive step lengths
MIN_STEP_EXPONENT = 0.75  # of eps; it resolves features of size 1 at an offset of 1e9
ROUNDING_FACTOR = 8  # times eps, for the rounding error of a value
MARGIN = 4  # by which an error must exceed its uncertainty
SLOPE_RTOL = 1e-3  # allows for a gradient that is itself approximate


class GradientClaim(NamedTuple):
    """Block k of `compute_gradient(x)` is the gradient of sum(`evaluate_terms(x, k)`) in it."""

    describe: Callable[[int], str]  # the start of the error message for block k
    evaluate_terms: Callable[[Array, Scalar], Array]
    compute_gradient: Callable[[Array], Array]  # called only to confirm a rejection
    layout: Layout
    prox: Prox  # keeps every evaluation in the domain
    block_indices: Array  # of each entry of x
    tested_blocks: Array


class _Difference(NamedTuple):
    """Slopes over one step."""

    step: Scalar
    speed: Scalar  # the distance moved over `step`, which falls once the domain limits the move
    predicted: Scalar
    error: Scalar  # the measured slope minus `predicted`
    rounding_error: Scalar
    tolerance: Scalar


class _Evidence(NamedTuple):
    last: _Difference
    mismatch: _Difference  # the shortest step whose error exceeds its uncertainty
    min_error_bound: Scalar  # over all step lengths


_NO_MISMATCH = _Difference(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


def verify_gradient(
    result: Result, claim: GradientClaim, samples: Sequence[tuple[Array, Array]]
) -> Result:
    """Return the result, unless one of the (x, gradient) pairs contradicts the claim."""
    backend = select_backend(result, claim.layout)
    pairs = [(import_array(backend, x), import_array(backend, g)) for x, g in samples]
    x_sizes = sum(abs(x) for x, _ in pairs)
    block, mismatch = 0, _NO_MISMATCH
    with np.errstate(all="ignore"):
        for x, gradient in pairs:
            test = _DirectionalTest(backend, claim, x, gradient, x_sizes)
            block, mismatch = backend.run_if(
                mismatch.error == 0, test.find_mismatch, (block, mismatch)
            )
    return reject_result_if(
        result,
        mismatch.error != 0,
        lambda: (
            f"{claim.describe(int(block))}: along a test direction it gives the slope "
            f"{mismatch.predicted:.6g}, but finite differences give "
            f"{mismatch.predicted + mismatch.error:.6g}"
        ),
    )


class _DirectionalTest:
    def __init__(
        self, backend: Backend, claim: GradientClaim, x: Array, gradient: Array, x_sizes: Array
    ) -> None:
        self.backend, self.x, self.gradient, self.x_sizes = backend, x, gradient, x_sizes
        self.evaluate_terms, self.compute_gradient, self.prox = (
            adapt_function(backend, claim.layout, function)
            for function in (claim.evaluate_terms, claim.compute_gradient, claim.prox)
        )
        self.eps, xp = claim.layout.eps, backend.xp
        self.block_indices, self.blocks = map(
            xp.asarray, (claim.block_indices, claim.tested_blocks)
        )
        # A bound obstructs one of the first two, and errors of opposite signs add up in the third.
        probe = build_nonzero_probe(len(x))
        self.units = xp.maximum(abs(x), 1)
        self.directions = backend.asarray(np.stack([abs(probe), -abs(probe), probe])) * self.units

    def find_mismatch(self) -> tuple[Scalar, _Difference]:
        """Return the first block with a mismatch along one of the directions, and the mismatch."""
        direction_count = len(self.directions)

        def test_next(state: tuple[Scalar, _Difference]) -> tuple[Scalar, _Difference]:
            k, j = divmod(state[0], direction_count)
            return state[0] + 1, self._test_direction(self.blocks[k], self.directions[j])

        count, mismatch = self.backend.while_loop(
            lambda state: (state[0] < direction_count * len(self.blocks)) & (state[1].error == 0),
            test_next,
            (0, _NO_MISMATCH),
        )
        return self.blocks[(count - 1) // direction_count], mismatch

    def _test_direction(self, block: Scalar, direction: Array) -> _Difference:
        backend = self.backend
        move = partial(self._move_block, block, direction)
        x_norm = (self.x_sizes * (self.block_indices == block)).max()
        x_scale = backend.select((x_norm > 0) & (x_norm < 1), x_norm, 1.0)
        terms = self.evaluate_terms(self.x, block)

        def measure_difference(step: Scalar) -> _Difference:
            point, is_valid = move(step)
            try:
                moved_terms = self.evaluate_terms(point, block)
            except (ArithmeticError, ValueError):  # as from math.log, where the solve never went
                moved_terms = terms * math.nan
            products = self.gradient * (point - self.x)
            magnitudes = (abs(terms) + abs(moved_terms)).sum() * (point != self.x).any()
            magnitudes += (abs(self.gradient * self.x) * (point != self.x)).sum()
            error = ((moved_terms - terms).sum() - products.sum()) / step
            return _Difference(
                step,
                (abs(point - self.x) / self.units).sum() / step,
                products.sum() / step,
                backend.select(is_valid, error, math.nan),
                ROUNDING_FACTOR * self.eps * magnitudes / step,
                SLOPE_RTOL * abs(products).sum() / step,
            )

        def scan_step_lengths() -> _Difference:
            min_step = backend.maximum(self.eps**MIN_STEP_EXPONENT * x_scale, self.eps**2)
            _, mismatch, min_error_bound = backend.while_loop(
                lambda evidence: evidence.last.step > min_step,
                lambda evidence: self._add_evidence(
                    evidence, measure_difference(evidence.last.step / STEP_RATIO)
                ),
                _Evidence(measure_difference(MAX_RELATIVE_STEP), _NO_MISMATCH, math.inf),
            )

            def exclude_kink() -> _Difference:
                """At a kink, a correct subgradient differs from the gradient next to it."""
                point, _ = move(mismatch.step)
                jump = ((self.compute_gradient(point) - self.gradient) * (point - self.x)).sum()
                is_continuous = MARGIN * abs(jump) < abs(mismatch.error) * mismatch.step
                return backend.select(is_continuous, mismatch, _NO_MISMATCH)

            is_unconfirmed = abs(mismatch.error) < MARGIN * min_error_bound
            return backend.run_if(
                (mismatch.error != 0) & is_unconfirmed, exclude_kink, _NO_MISMATCH
            )

        # Usually two differences show that the error is within the gradient's change over a step.
        long = measure_difference(self.eps ** (1 / 3) * x_scale)
        short = measure_difference(long.step / STEP_RATIO)
        allowance = abs(long.error - short.error) + short.tolerance
        is_confirmed = abs(short.error) + short.rounding_error <= allowance
        is_confirmed &= MARGIN * abs(long.speed - short.speed) <= short.speed
        needs_scan = backend.select(is_confirmed, False, True)
        return backend.run_if(needs_scan, scan_step_lengths, _NO_MISMATCH)

    def _move_block(self, block: Scalar, direction: Array, step: Scalar) -> tuple[Array, Scalar]:
        """Return a point of the domain, and whether it differs from x in this block alone."""
        backend, x, is_in_block = self.backend, self.x, self.block_indices == block
        target = backend.xp.where(is_in_block, x + step * direction, x)
        point = self.prox(backend.asarray(target), backend.tiny)
        is_rounding = abs(point - x) <= ROUNDING_FACTOR * self.eps * self.units
        is_valid = (is_in_block | is_rounding).all()
        return backend.xp.where(is_in_block & is_valid, point, x), is_valid

    def _add_evidence(self, evidence: _Evidence, difference: _Difference) -> _Evidence:
        select, change = self.backend.select, difference.error - evidence.last.error
        error = abs(difference.error + change / (STEP_RATIO - 1))  # Richardson extrapolation
        is_proportional = MARGIN * abs(difference.speed - evidence.last.speed) <= difference.speed
        error = select(is_proportional, error, math.nan)
        uncertainty = MARGIN * (abs(change) + difference.rounding_error) + difference.tolerance
        is_plateau = difference.error == -difference.predicted  # rounding may hide the change
        is_mismatch = select(is_plateau, False, error > uncertainty)
        bound = error + difference.rounding_error
        return _Evidence(
            difference,
            select(is_mismatch, difference, evidence.mismatch),
            select(bound < evidence.min_error_bound, bound, evidence.min_error_bound),
        )
