"""Affine problems on a box, whose true solution is computed from the stored data."""

from functools import partial

import numpy as np
from reference.box_lcp import solve_box_lcp
from reference.forward_error import compute_point_error
from scipy import sparse

import halfstep as hs
from generators.generated_problem import GeneratedProblem


def build_operator(variant, M, q, to_array):
    """Return M x + q as an `Affine` or as a function. Only NumPy keeps a sparse M sparse."""
    if sparse.issparse(M) and variant.library == "numpy":
        M = M.astype(variant.dtype)
    else:
        M = to_array(M.toarray() if sparse.issparse(M) else M)
    q = to_array(q)
    return hs.Affine(M, q) if variant.is_affine else lambda x: M @ x + q


def build_domain(lower, upper):
    return hs.Box(lower, upper) if np.isfinite([lower, upper]).any() else None


def build_box_problem(variant, M, q, bounds, x0, magnitudes, guess=None, **attributes):
    """Round the data to the dtype and solve it exactly, starting from the face of `guess`."""
    M, q, x0 = map(variant.round_to_dtype, (M, q, x0))
    lower, upper = (variant.round_to_dtype(np.broadcast_to(bound, len(q))) for bound in bounds)
    guess = x0 if guess is None else variant.round_to_dtype(guess)
    solution = solve_box_lcp(M, q, lower, upper, guess)
    zero_sizes = variant.compute_zero_sizes(magnitudes)

    def solve(x0, to_array, xp, **options):
        operator = build_operator(variant, M, q, to_array)
        return hs.solve(operator, x0, domain=build_domain(lower, upper), **options)

    return GeneratedProblem(
        solve,
        x0,
        solution,
        partial(compute_point_error, solution=solution, zero_sizes=zero_sizes),
        step_size=0.3 / max(abs(M).sum(axis=axis).max() for axis in (0, 1)),
        **attributes,
    )


def sample_box_solution(rng, n):
    """Return x, V(x) and the bounds of a problem on the whole space, the orthant or a box.

    Each entry is at a bound or has a magnitude from 0.5 to 2, so that rounding alone allows the
    required relative accuracy up to a condition number of 1e10.
    """
    kind = rng.choice(["free", "orthant", "box"])
    lower, upper = {"free": (-np.inf, np.inf), "orthant": (0, np.inf), "box": (0, 1.5)}[kind]
    source = rng.uniform(0.5, 2, n) * rng.choice([-1, 1], n, p=[0.3, 0.7])
    x = source.clip(lower, upper)
    return x, x - source, np.outer([lower, upper], np.ones(n))
