"""Ruiz's method on V's Jacobian, from operator calls alone. It can be traced."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ...backend import Array, Backend, Scalar
from ...backend.segments import compute_block_means
from ..loop import ProblemFunctions
from ..problem import Problem

PROBE_COUNT = 5  # calls for one estimate of the row norms
MAX_PASS_COUNT = 8  # each halves the logarithm of the imbalance


class ProbeSite(NamedTuple):
    """Where V is probed. All arrays are in `backend`."""

    backend: Backend
    functions: ProblemFunctions
    x: Array
    operator_value: Array
    displacement: Array  # from the start; it gives the length scale if x is zero


class _Pass(NamedTuple):
    factors: Array
    exponents: Array  # of each row norm, by which its factor is divided
    was_small: Array
    probe_count: Scalar = 0
    median_norm: Scalar = 1.0
    is_equilibrated: Scalar = False


def equilibrate_rows(
    problem: Problem, site: ProbeSite, factors: Array, guess: Array, pass_count: Scalar
) -> tuple[Array, Scalar]:
    """Return powers of two to multiply `factors` by, and a step size for the new scaling.

    The iteration starts from `factors * guess`. The columns of a monotone operator are about as
    long as its rows, so the rows suffice. The step size is not finite if V was not.
    """
    backend, xp = site.backend, site.backend.xp

    def run_pass(state: _Pass) -> _Pass:
        norms, median_norm = _estimate_row_norms(problem, site, state.factors, state.probe_count)
        # A few probes can underestimate a row by chance, the more so the more rows there are.
        # Factors increased for that reason would shorten every step, so the last passes only
        # decrease them.
        has_no_small = (norms.min() > (200 * len(norms)) ** -0.25) & (
            (norms < 0.25).sum() < 0.1 * len(norms)
        )
        # After a pass, the norms also hold the sampling error of its factors.
        max_norm = backend.select(state.probe_count == 0, 4.0, 8.0)
        is_equilibrated = has_no_small & (norms.max() < max_norm)
        is_large = (norms > 2.5) & ~(is_equilibrated & (state.probe_count == 0))
        # A larger factor probes further, so it overshoots where V is nonlinear. Then bisect.
        exponents = xp.where(state.was_small & (norms > 100), state.exponents / 2, state.exponents)
        divisors = xp.where(has_no_small, xp.where(is_large, xp.sqrt(norms), 1), norms**exponents)
        count = state.probe_count + PROBE_COUNT
        factors = state.factors / divisors
        return _Pass(factors, exponents, norms < 0.01, count, median_norm, is_equilibrated)

    def is_running(state: _Pass) -> Scalar:
        has_calls = state.probe_count < pass_count * PROBE_COUNT
        return has_calls & (state.is_equilibrated ^ True)

    initial = _Pass(factors * guess, xp.full_like(factors, 0.5), factors < 0)
    final = problem.counter.while_loop(backend, is_running, run_pass, initial)
    log_changes = xp.log2(final.factors / factors)
    center = _compute_median(xp, log_changes)
    # Changes by less than a factor of two are mostly the probes' noise.
    changes = xp.where(abs(log_changes - center) > 0.8, 2 ** (log_changes - center), 1)
    return _round_to_power_of_two(xp, changes), 0.25 * 4**center / final.median_norm


def compute_primal_weights(backend: Backend, displacement: Array, split_index: int) -> Array:
    """Return factors that go most of the way to giving two blocks equal displacements.

    Increasing one block's factor as the other's decreases leaves their coupling unchanged, so the
    row norms cannot determine that ratio.
    """
    xp = backend.xp
    first, second = map(backend.norm, (displacement[:split_index], displacement[split_index:]))
    # A block that is still on its bounds is taken to have moved a hundredth as far.
    ratio = backend.safe_divide(
        first + (first == 0) * second / 100, second + (second == 0) * first / 100
    )
    is_unbalanced = (ratio > 0) & ((ratio < 0.5) | (ratio > 2))
    is_weighted = (
        xp.arange(len(displacement), device=backend.device) < split_index
    ) & is_unbalanced
    return xp.where(
        is_weighted,
        backend.minimum(backend.maximum(ratio, 1e-3), 1e3) ** 0.7,
        xp.ones_like(displacement),
    )


def _estimate_row_norms(
    problem: Problem, site: ProbeSite, factors: Array, seed: Scalar
) -> tuple[Array, Scalar]:
    """Return each row's norm over the median norm, and that median."""
    backend, (operator, prox, _), x, value, displacement = site
    xp, length = backend.xp, backend.norm(x / factors)
    length = backend.select(length > 0, length, backend.norm(displacement / factors))
    step = problem.eps**0.4 * length / math.sqrt(len(x))
    get_probe = _build_probes(xp, factors, seed)

    def add_probe(sums: tuple[Scalar, Array, Array]) -> tuple[Scalar, Array, Array]:
        k, total, squares = sums
        target = x + step * get_probe(k)
        # The step is reflected at the boundary, and the resulting bias is removed below.
        nearby = prox(2 * prox(target, backend.tiny) - target, backend.tiny)
        change = (operator(nearby) - value) * factors / step
        return k + 1, total + change, squares + change**2

    _, total, squares = problem.counter.while_loop(
        backend,
        lambda sums: sums[0] < PROBE_COUNT,
        add_probe,
        (0, 0 * x, 0 * x),
    )
    rounding_error = problem.eps * value * factors / step
    squares = abs(squares - total**2 / PROBE_COUNT) / PROBE_COUNT + rounding_error**2
    blocks = problem.block_indices
    norms, secants = (
        xp.sqrt(part if blocks is None else compute_block_means(part, blocks))
        for part in (squares, (value * factors / length) ** 2)
    )
    is_known = (norms > 0) & (norms < math.inf)
    median = xp.sort(xp.where(is_known, norms, math.inf))[is_known.sum() // 2]
    # Where V is constant, a factor with which one step covers the whole length is large enough.
    norms = xp.where(is_known, xp.maximum(norms / median, xp.minimum(secants / median, 1)), 1)
    if problem.split_index:
        norms = _discount_block_sizes(backend, norms, problem.split_index)
    return norms, median


def _build_probes(xp: Any, factors: Array, seed: Scalar) -> Callable[[Scalar], Array]:
    """Return the function from k in range(PROBE_COUNT) to a pseudorandom direction.

    Over k, each entry is a sum of two harmonics, so its mean is exactly 0 and its standard
    deviation exactly its factor. A dominant diagonal is then estimated without sampling error.
    """
    indices = xp.ones_like(factors).cumsum(0)
    first_phase, second_phase, weight = (
        indices * (indices + k) * (k + 0.5) % math.tau for k in (seed, seed + 1, seed + 2)
    )
    weight = weight / math.pi  # uniform between 0 and 2

    def get_probe(k: Scalar) -> Array:
        angle = k * (math.tau / PROBE_COUNT)
        first = xp.sqrt(weight) * xp.cos(first_phase + angle)
        return factors * (first + xp.sqrt(abs(2 - weight)) * xp.cos(second_phase + 2 * angle))

    return get_probe


def _discount_block_sizes(backend: Backend, norms: Array, split_index: int) -> Array:
    """Remove as much of the ratio of two blocks' row norms as their sizes explain.

    A coupling matrix has longer rows on its shorter side, whatever the scaling.
    """
    xp = backend.xp
    blocks, is_first = (
        (norms[:split_index], norms[split_index:]),
        xp.arange(len(norms), device=backend.device) < split_index,
    )
    smaller, larger = sorted(blocks, key=len)
    explained = math.sqrt(len(larger) / len(smaller))
    ratio = xp.clip(_compute_median(xp, smaller) / _compute_median(xp, larger), 0.5, 2 * explained)
    return xp.where(is_first == (smaller is blocks[0]), norms / ratio, norms)


def _compute_median(xp: Any, values: Array) -> Scalar:
    return xp.sort(values)[len(values) // 2]


def _round_to_power_of_two(xp: Any, values: Array) -> Array:
    """Round in the logarithm, by clearing the bits of the mantissa."""
    bits = (math.sqrt(2) * values).view(getattr(xp, f"int{8 * values.itemsize}"))
    mantissa_bit_count = round(-math.log2(xp.finfo(values.dtype).eps))
    return (bits >> mantissa_bit_count << mantissa_bit_count).view(values.dtype)
