"""Random strongly monotone problems whose solution is known by construction.

If x = prox(u), then u - x is a normal vector at x, so V(y) = G(y) - G(x) - (u - x) is solved by x.
"""

from typing import Any, NamedTuple

import numpy as np

import halfstep as hs

DOMAIN_KINDS = [
    "free",
    "orthant",
    "box",
    "simplex",
    "capped",
    "ball",
    "l1ball",
    "halfspace",
    "subspace",
    "cone",
    "psd",
    "custom",
    "l1",
]


class PlantedProblem(NamedTuple):
    operator: Any
    x0: np.ndarray
    domain_options: dict  # domain or penalty
    solution: np.ndarray


def build_domain(kind, rng, n, x_magnitude):
    if kind == "subspace":
        return hs.AffineSubspace(
            rng.normal(size=(n // 2, n)), x_magnitude * rng.normal(size=n // 2)
        )
    return {
        "free": hs.Box(),
        "orthant": hs.NonNegative(),
        "box": hs.Box(-x_magnitude, x_magnitude),
        "simplex": hs.Simplex(2 * x_magnitude),
        "capped": hs.CappedSimplex(n / 4 * x_magnitude, 0.6 * x_magnitude),
        "ball": hs.Ball(x_magnitude, x_magnitude * rng.normal(size=n)),
        "l1ball": hs.L1Ball(2 * x_magnitude),
        "halfspace": hs.HalfSpace(rng.normal(size=n), -x_magnitude),
        "cone": hs.SecondOrderCone(),
        "psd": hs.PositiveSemidefinite(),
        "custom": hs.Projection(lambda x: np.clip(x, -x_magnitude, x_magnitude)),
    }[kind]


def build_planted_problem(
    kind,
    seed,
    *,
    side_length=3,
    operator_scale=1.0,
    x_magnitude=1.0,
    condition=10.0,
    nonlinearity=1.0,
    start_scale=1.0,
):
    """x has side_length**2 entries of order `x_magnitude`; V scales with `operator_scale`."""
    rng, n = np.random.default_rng(seed), side_length * side_length
    shape = (side_length, side_length) if kind == "psd" else (n,)
    Q, skew = np.linalg.qr(rng.normal(size=(n, n)))[0], rng.normal(size=(n, n))
    M = Q * np.geomspace(1 / condition, 1, n) @ Q.T + rng.uniform() * (skew - skew.T) / (
        3 * side_length
    )
    u = x_magnitude * rng.normal(size=shape) * 1.5
    if kind == "l1":
        domain_options, x = {"penalty": hs.L1(operator_scale / 2)}, hs.L1(x_magnitude / 2).prox(u)
    else:
        domain_options = {"domain": build_domain(kind, rng, n, x_magnitude)}
        x = domain_options["domain"].prox(u)

    def evaluate_base_operator(y):
        return (M @ y.ravel()).reshape(shape) / x_magnitude + nonlinearity * np.tanh(
            y / x_magnitude
        )

    offset = evaluate_base_operator(x) + (u - x) / x_magnitude
    x0 = start_scale * x_magnitude * rng.normal(size=shape)
    return PlantedProblem(
        lambda y: operator_scale * (evaluate_base_operator(y) - offset), x0, domain_options, x
    )
