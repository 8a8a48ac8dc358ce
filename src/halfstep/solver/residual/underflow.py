"""Tell a region where V is zero from one where it has underflowed."""

import math
from typing import NamedTuple

from ...backend import Array, Scalar
from ..problem import Problem

MAX_BISECTION_COUNT = 24  # enough to cross the exponent range, and then the mantissa's


class _Bisection(NamedTuple):
    count: Scalar  # of the points so far
    reference_index: Scalar  # 0 for the start, and 1 for the origin: the count at its own call
    norm: Scalar  # of the flat entries at the latest point
    # Logarithms of fractions of the distance, since x may be any number of times too far.
    outside: Scalar
    inside: Scalar


def detect_underflow(
    problem: Problem, start: Array, x: Array, is_flat: Array
) -> tuple[Scalar, Scalar]:
    """Return whether the entries `is_flat` of V have underflowed, and whether calls ran out.

    Bisect between the start and x for the edge of the flat region, or from the origin if the start
    is in that region too. An operator that truly reaches zero does so through ordinary values; one
    that underflows passes through tiny ones.
    """
    backend, tiny, xp = problem.backend, problem.backend.tiny, problem.backend.xp
    if not (backend.is_compiled or is_flat.any()):
        return False, False
    first_count = backend.select((x != start).any(), 0, 1)
    is_needed = is_flat.any() & ((first_count == 0) | (x != 0).any())
    needed_count = backend.select(is_needed, MAX_BISECTION_COUNT, 0)
    allowed_count = backend.minimum(needed_count, first_count + problem.counter.remaining_calls)

    def has_underflowed(state: _Bisection) -> Scalar:
        return (state.norm > 0) & (state.norm < tiny)

    def is_undecided(state: _Bisection) -> Scalar:
        is_zero_at_both = (state.norm == 0) & (state.reference_index == 1) & (state.count == 2)
        return (is_zero_at_both | has_underflowed(state)) ^ True

    def bisect(state: _Bisection) -> _Bisection:
        count, index, _, outside, inside = state
        is_reference, reference = count == index, backend.select(index == 0, start, 0 * x)
        middle = backend.select(is_reference, outside, (outside + inside) / 2)
        fraction = backend.select(is_reference, 0.0, 2.0**middle)
        point = problem.project(reference + fraction * (x - reference)).x
        norm = problem.norm(xp.where(is_flat, problem.evaluate(point), 0))
        # Near a reference at which V is zero or undefined, tiny values are no sign of underflow.
        norm = backend.select(is_reference & (norm != norm), 0.0, norm)
        zero_state = backend.select(is_reference, (1, outside, inside), (index, outside, middle))
        index, outside, inside = backend.select(norm == 0, zero_state, (index, middle, inside))
        return _Bisection(count + 1, index, norm, outside, inside)

    state = problem.counter.while_loop(
        backend,
        lambda state: (state.count < allowed_count) & is_undecided(state),
        bisect,
        _Bisection(first_count, first_count, 0.0, math.log2(tiny), 0.0),
    )
    return has_underflowed(state), is_undecided(state) & (state.count < needed_count)
