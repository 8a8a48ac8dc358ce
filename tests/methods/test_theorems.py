"""The paper's lemmas and rates, and the classical results it builds on, on random problems."""

from itertools import pairwise

import numpy as np
import pytest
from helpers import CONVERGENT_METHODS, build_monotone_affine, states
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import norm

import halfstep as hs
from halfstep import analysis

seeds = st.integers(0, 10**6)
domains = st.sampled_from([hs.Box(-0.5, 1), hs.Ball(1.5), hs.Simplex(2), hs.NonNegative()])
# For a Lipschitz constant of 1.
STEP_SIZE_BOUNDS = {"eg": 1, "peg": 0.5, "og": 0.5, "rg": 2**0.5 - 1}
WARM_METHODS = {"peg": hs.PEG(warm=True), "og": hs.OG(warm=True), "rg": hs.RG(warm=True)}
INITIALIZATIONS = [(name, False) for name in CONVERGENT_METHODS] + [
    (name, True) for name in WARM_METHODS
]


def run_method(name, warm, operator, x0, domain, step, count):
    """Return X_1, X_2, ...; X_{3/2}, X_{5/2}, ...; and mu_1, mu_2, ... of the descent lemma."""
    method = WARM_METHODS[name] if warm else name
    trajectory = states(count, operator, x0, domain=domain, method=method, step_size=step)
    first = domain.prox(x0 - step * operator(x0)) if warm and name == "rg" else x0
    bases = np.array([first, *(state.base for state in trajectory)])
    leadings = np.array([x0, *(state.leading for state in trajectory)])
    if name == "eg":
        return bases, leadings[1:], np.zeros(count + 1)
    if name == "rg":
        memory_terms = step * norm(bases - leadings, axis=1) ** 2
    else:
        operator_values = [operator(x0) * warm, *map(operator, leadings[1:])]
        memory_terms = np.r_[0, step**2 * norm(np.diff(operator_values, axis=0), axis=1) ** 2]
    if not warm:
        memory_terms[0] = 2 * step**2 * norm(operator(x0)) ** 2
    return bases, leadings[1:], memory_terms


def build_planted_problem(seed, domain, modulus, n=6):
    """Return M of norm at most 1, q, and a solution on the boundary of the domain."""
    M, unprojected = build_monotone_affine(seed, n, modulus)
    solution = domain.prox(2 * unprojected)
    return M, (solution - 2 * unprojected) / 4 - M @ solution, solution


@pytest.mark.parametrize(("name", "warm"), INITIALIZATIONS)
@settings(max_examples=15)
@given(seed=seeds, domain=domains, step_fraction=st.sampled_from([0.1, 0.7, 1.0]))
def test_descent_lemma_needs_only_lipschitz_continuity(name, warm, seed, domain, step_fraction):
    generator = np.random.default_rng(seed)
    A, shift = np.linalg.qr(generator.normal(size=(6, 6)))[0], generator.normal(size=6)

    def operator(x):
        return A @ np.sin(x + shift)

    x0, *points = map(domain.prox, generator.normal(size=(12, 6)))
    step = step_fraction * STEP_SIZE_BOUNDS[name]
    bases, leadings, memory_terms = run_method(name, warm, operator, x0, domain, step, 25)
    operator_values = np.array([operator(x) for x in leadings])
    # The lemma is tightest at points of the run itself.
    for p in [*points, *map(domain.prox, bases)]:
        energy = norm(bases - p, axis=1) ** 2 + memory_terms
        descent_terms = 2 * step * (operator_values * (leadings - p)).sum(axis=1)
        assert (energy[1:] <= energy[:-1] - descent_terms + 1e-12).all()


@pytest.mark.parametrize(("name", "warm"), INITIALIZATIONS)
@settings(max_examples=6)
@given(seed=seeds, domain=domains, radius=st.sampled_from([0.3, 3.0]))
def test_ergodic_bound_holds_for_exact_restricted_error(name, warm, seed, domain, radius):
    M, q = build_monotone_affine(seed, modulus=0)
    operator, step, x0 = hs.Affine(M, q), 0.99 * STEP_SIZE_BOUNDS[name], domain.prox(q[::-1])
    bases, leadings, memory_terms = run_method(name, warm, operator, x0, domain, step, 60)
    for t in 1, 7, 60:
        ball_options = {"radius": radius, "center": bases[0], "domain": domain}
        error = analysis.restricted_error(operator, leadings[:t].mean(axis=0), **ball_options)
        assert error.upper <= (radius**2 + memory_terms[0]) / (2 * step * t) + 1e-9


def test_ergodic_bound_fails_for_ball_centered_at_origin():
    operator = hs.Affine([[1.0]])
    (state,) = states(1, operator, [10.0], method=WARM_METHODS["peg"], step_size=0.4)
    at_origin = analysis.restricted_error(operator, state.leading, radius=1)
    at_start = analysis.restricted_error(operator, state.leading, radius=1, center=10)
    assert at_start.upper <= 1 / (2 * 0.4) < at_origin.lower == pytest.approx(5)


@pytest.mark.parametrize("name", ["peg", "og"])
@given(seed=seeds, domain=domains, modulus=st.floats(0.05, 0.9))
def test_geometric_rate_under_strong_monotonicity(name, seed, domain, modulus):
    M, q, solution = build_planted_problem(seed, domain, modulus)
    x0 = domain.prox(-3 * q[::-1])
    bases, _, _ = run_method(name, True, hs.Affine(M, q), x0, domain, 0.25, 40)
    errors = norm(bases - solution, axis=1) ** 2
    assert (errors <= (1 - modulus / 4) ** np.arange(41) * errors[0] + 1e-24).all()


@settings(max_examples=12)
@given(
    seed=seeds,
    set_class=st.sampled_from([hs.Simplex, hs.Ball]),
    noise_std=st.sampled_from([0.01, 0.3]),
    modulus=st.sampled_from([0.2, 0.8]),
)
def test_stochastic_descent_lemma_in_expectation(seed, set_class, noise_std, modulus):
    M, q, solution = build_planted_problem(seed, set_class(2), modulus)
    run_count, variance, samples = 1000, 6 * noise_std**2, []

    def sample(rows, rng):
        samples.append(rows @ M.T + q + noise_std * rng.standard_normal(rows.shape))
        return samples[-1]

    schedule, x0 = analysis.decay_schedule(1, modulus), np.tile(q[::-1], (run_count, 1))
    options = {
        "domain": set_class(2, axis=1),
        "method": WARM_METHODS["peg"],
        "step_size": schedule,
        "rng": seed,
    }
    bases = np.array([state.base for state in states(60, hs.Stochastic(sample), x0, **options)])
    steps = np.array([schedule(t) for t in range(1, 61)])[:, None]
    errors = norm(bases - solution, axis=2) ** 2  # of X_2, X_3, ...
    energy = errors + steps**2 * norm(np.diff(samples, axis=0), axis=2) ** 2
    excess = energy[1:] - (1 - modulus * steps[1:]) * energy[:-1] - 6 * steps[1:] ** 2 * variance
    assert (excess.mean(axis=1) <= 0).all()

    # Summed, it gives the rate 1/t.
    gamma, times = schedule.gamma, np.arange(2, 62) + schedule.b
    bound = 6 * gamma**2 * variance / (modulus * gamma - 1) / times
    bound += energy[0].mean() * (times[0] / times) ** (modulus * gamma)
    assert (errors.mean(axis=1) <= bound).all()


@settings(max_examples=15)
@given(seed=seeds, domain=domains, offset=st.sampled_from([1e-3, 0.1, 1.0]))
def test_nesterovs_lemma(seed, domain, offset):
    M, q, solution = build_planted_problem(seed, domain, modulus=0)
    x = domain.prox(solution + offset * np.random.default_rng(seed).normal(size=6))
    ball_options = {"radius": max(norm(solution), norm(x)) + 0.5, "domain": domain}
    at_solution, at_other_point = (
        analysis.restricted_error(hs.Affine(M, q), point, **ball_options) for point in (solution, x)
    )
    assert at_solution.exact
    assert -1e-12 <= at_solution.lower <= at_solution.upper <= 1e-9
    # Conversely the error of a point inside the ball is at least the square of its residual / 4.
    residual = norm(x - domain.prox(x - M @ x - q))
    assert at_other_point.lower >= min(residual**2 / 4, residual / 8) - 1e-12


def test_nesterovs_lemma_requires_interior_point():
    assert analysis.restricted_error(hs.Affine([[1.0]], [-5]), [1.0], radius=1).upper < 1e-12


@pytest.mark.parametrize("name", ["eg", "peg", "og"])  # the proof needs feasible leading states
@settings(max_examples=5)
@given(seed=seeds, domain=domains)
def test_convergence_for_pseudo_monotone_operator(name, seed, domain):
    """Korpelevich. A positive multiple of a monotone operator is pseudo-monotone."""
    M, q, solution = build_planted_problem(seed, domain, modulus=0.3)

    def operator(x):  # v / (1 + |v|²) has Lipschitz constant 1, and decreases beyond |v| = 1
        return (value := M @ x + q) / (1 + value @ value)

    near, far = (np.linalg.solve(M, length * np.eye(6)[0] - q) for length in (2, 3))
    assert (operator(far) - operator(near)) @ (far - near) < 0
    x0 = domain.prox(-solution[::-1])
    step = 0.99 * STEP_SIZE_BOUNDS[name]
    bases, _, memory_terms = run_method(name, name != "eg", operator, x0, domain, step, 600)
    energy = norm(bases - solution, axis=1) ** 2 + memory_terms
    assert (np.diff(energy) <= 1e-12).all()
    assert norm(bases[-1] - solution) < 1e-6


@pytest.mark.parametrize("name", CONVERGENT_METHODS)
@settings(max_examples=6)
@given(seed=seeds, is_bounded=st.booleans())
def test_geometric_rate_for_singular_affine_operator(name, seed, is_bounded):
    """Tseng. M is skew with a two-dimensional kernel, so it is not strongly monotone."""
    generator = np.random.default_rng(seed)
    Q, center = np.linalg.qr(generator.normal(size=(6, 6)))[0], generator.uniform(-0.1, 0.1, 6)
    M = Q @ np.kron(np.diag([1, generator.uniform(0.6, 1), 0]), [[0, 1], [-1, 0]]) @ Q.T
    operator, plane = hs.Affine(M, -M @ center), hs.AffineSubspace(M, M @ center)
    domain = hs.Box(-1, 1) if is_bounded else None
    trajectory = states(
        400, operator, generator.uniform(-1, 1, 6), domain=domain, method=name, step_size=0.4
    )

    def compute_distance(x):
        if domain is None:
            return analysis.distance(x, plane)
        # Dykstra's projection on the solutions, the intersection of the plane and the box.
        y, correction = x, 0
        for _ in range(200):
            shifted = plane.prox(y) + correction
            y = np.clip(shifted, -1, 1)
            correction = shifted - y
        return norm(x - y)

    distances = [compute_distance(state.base) for state in trajectory[::100]]
    assert all(after <= 0.1 * before for before, after in pairwise(distances))
    assert norm(trajectory[-1].base - center) > 1e3 * distances[-1]  # the limit is another solution
