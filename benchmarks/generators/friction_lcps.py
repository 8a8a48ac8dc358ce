"""Anitescu and Potra's LCP for a planar rigid body with Coulomb friction.

It is copositive but not monotone, and its solutions are not isolated: the slack of a contact
without impulse is unbounded. The error is measured against the solution set of the stored M and q;
the planted solution is in that set up to rounding.
"""

from functools import partial

import numpy as np
from reference.forward_error import compute_lcp_error
from scipy.linalg import block_diag

import halfstep as hs
from generators.box_problems import build_operator
from generators.generated_problem import GeneratedProblem
from generators.matrices import compute_condition_number, sample_log_uniform

CONTACT_COUNT = 2
# Maps two normal rows and one tangent row to the rows of the impulses. Applying it after rounding
# keeps the redundant rows exactly redundant.
EXPANSION = block_diag(np.eye(CONTACT_COUNT), [[1], [-1]] * CONTACT_COUNT)


def build_friction_lcp(rng, variant):
    """The unknowns are the normal impulses, two friction impulses per contact, and the slacks."""
    ones, identity, impulse_count = np.ones(CONTACT_COUNT), np.eye(CONTACT_COUNT), len(EXPANSION)
    half_width, half_height = rng.uniform([0.4, 0.2], [0.8, 0.5])
    jacobian = np.array([[0, 1, -half_width], [0, 1, half_width], [1, 0, half_height]])
    mass, speed = sample_log_uniform(rng, 3, 300), sample_log_uniform(rng, 0.01, 1)
    inverse_mass = np.array([1, 1, 3 / (half_width**2 + half_height**2)]) / mass
    delassus = EXPANSION @ variant.round_to_dtype(jacobian * inverse_mass @ jacobian.T)
    friction, selector = variant.round_to_dtype(rng.uniform(0.3, 1)), np.kron(identity, [[1], [1]])
    M = np.zeros((4 * CONTACT_COUNT,) * 2)
    M[:impulse_count, :impulse_count] = delassus @ EXPANSION.T
    M[CONTACT_COUNT:impulse_count, impulse_count:] = selector
    M[impulse_count:, :impulse_count] = np.c_[friction * identity, -selector.T]

    # Each contact separates or stays closed. They share one tangent, so both stick or both slide.
    is_closed = rng.uniform(size=CONTACT_COUNT) < 0.7
    normal_impulses = is_closed * mass * speed * sample_log_uniform(rng, 0.05, 1, CONTACT_COUNT)
    normal_speeds = ~is_closed * speed * sample_log_uniform(rng, 0.02, 1, CONTACT_COUNT)
    sliding_speed = speed * rng.choice([0, 1, 1, 1]) * sample_log_uniform(rng, 0.02, 0.5)
    friction_fraction = 1 if sliding_speed else rng.uniform(0.1, 0.9)
    friction_impulses = np.kron(friction_fraction * friction * normal_impulses, [0, 1])
    impulses = np.r_[normal_impulses, friction_impulses]
    initial_speeds = np.r_[normal_speeds, sliding_speed] - M[:3, :impulse_count] @ impulses
    q = np.r_[EXPANSION @ variant.round_to_dtype(initial_speeds), 0 * ones]
    magnitudes = np.r_[np.full(impulse_count, mass * speed), speed * ones]

    def solve(x0, to_array, xp, **options):
        operator = build_operator(variant, M, q, to_array)
        return hs.solve(operator, x0, domain=hs.NonNegative(), **options)

    zero_sizes = variant.compute_zero_sizes(magnitudes)
    return GeneratedProblem(
        solve,
        np.zeros(len(q)),
        np.r_[impulses, sliding_speed * ones],
        partial(compute_lcp_error, M=M, q=q, zero_sizes=zero_sizes, max_error=variant.max_error),
        compute_condition_number(M * magnitudes * magnitudes[:, None]),
        is_monotone=False,
    )
