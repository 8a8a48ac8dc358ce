"""Convergence guarantees of the methods outside the paper. test_methods.py has their contract."""

import numpy as np
import pytest
from helpers import build_monotone_affine, evaluate_rotation, states
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import norm
from numpy.testing import assert_allclose

import halfstep as hs

BOX, X0 = hs.Box(-1, 1), np.linspace(-0.4, 0.9, 6)
seeds = st.integers(0, 10**6)


def build_planted_problem(seed):
    """Return a monotone operator with Lipschitz constant at most 1, and a solution in the box."""
    M, unprojected = build_monotone_affine(seed, modulus=0)
    solution = np.clip(unprojected, -1, 1)
    return hs.Affine(M, solution - unprojected - M @ solution), solution


def compute_tangent_residual(operator, x):
    operator_value = operator.M @ x + operator.q
    return norm(np.where(x * operator_value < 0, operator_value * (abs(x) < 1), operator_value))


def build_noisy_rotation(noise_std):
    return hs.Stochastic(lambda z, rng: evaluate_rotation(z) + noise_std * rng.normal(size=2))


@given(seed=seeds, count=st.integers(1, 40), method=st.sampled_from(["mirror-prox", "omd"]))
def test_entropic_gap_bound_is_logarithmic_in_dimension(seed, count, method):
    K = np.random.default_rng(seed).uniform(-1, 1, (30, 7))
    step = 1.0 if method == "mirror-prox" else 0.5
    x, y = hs.solve(
        lambda z: (K @ z[1], -z[0] @ K),
        (np.ones(30), np.ones(7)),
        domain=hs.Product(hs.Simplex(), hs.Simplex()),
        method=method,
        step_size=step,
        max_iterations=count,
    ).x
    assert (x @ K).max() - (K @ y).min() <= np.log(30 * 7) / (step * count)


@pytest.mark.parametrize("method", ["mirror-prox", "omd"])
def test_entropic_steps_are_exponential_weights_without_underflow(method):
    losses, options = np.float32([100, 99]), {"domain": hs.Simplex(), "method": method}
    trajectory = states(3, lambda x: losses, np.float32([0.5, 0.5]), step_size=1, **options)
    assert_allclose([state.base[0] for state in trajectory], 1 / (1 + np.exp([1, 2, 3])), rtol=1e-4)
    # A weight far below the smallest float recovers when the losses change sign.
    loss_values = iter([10] * 200 + [-10] * 1000)
    trajectory = states(500, lambda x: [next(loss_values), 0], [0.5, 0.5], step_size=1, **options)
    assert (trajectory[90].base[0], trajectory[-1].base[0]) == (0, 1)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_adapeg_adapts_to_lipschitz_constant_and_noise_level(scale):
    """On a rotation the restricted error of a point is proportional to its norm."""

    def compute_errors(noise_std, seed):
        operator = hs.Stochastic(
            lambda z, rng: scale * build_noisy_rotation(noise_std).sample(z, rng)
        )
        trajectory = [
            state.leading for state in states(1600, operator, [1, 0], method="adapeg", rng=seed)
        ]
        return [norm(np.mean(trajectory[:count], axis=0)) for count in (100, 400, 1600)]

    counts = np.array([100, 400, 1600])
    assert (compute_errors(0, 0) < 5 / counts).all()
    assert (np.mean([compute_errors(1, seed) for seed in range(4)], axis=0) < 5 / counts**0.5).all()


@pytest.mark.parametrize(("method", "equal_step_method"), [("dseg", "eg"), ("og+", "peg")])
def test_only_double_step_size_converges_on_stochastic_game(method, equal_step_method):
    def compute_errors(method):
        options = {"method": method, "step_size": 0.3}
        trajectories = [
            states(3000, build_noisy_rotation(0.5), [1, 0], rng=k, **options) for k in range(2)
        ]
        return np.array(
            [[state.base @ state.base for state in trajectory] for trajectory in trajectories]
        )

    statistical_limit = 2 * 0.5**2 / np.arange(1000, 3000)  # the O(1/t) lower bound
    assert np.mean(compute_errors(method)[:, 1000:3000] / statistical_limit) < 60
    assert np.mean(compute_errors(equal_step_method)[:, 1000:3000] / statistical_limit) > 600


@pytest.mark.parametrize(
    ("method", "step_size", "equal_step_method"),
    [(hs.EGPlus(ratio=0.3), 1, "eg"), (hs.OGPlus(ratio=0.1, power=0), 0.8, "og")],
)
def test_only_double_step_size_solves_weak_minty_problem(method, step_size, equal_step_method):
    rho = 1 / 3  # <V(z), z> = -rho |V(z)|^2, and the Lipschitz constant is 1

    def operator(z):
        return (1 - rho**2) ** 0.5 * evaluate_rotation(z) - rho * z

    assert hs.solve(operator, [1, 0], method=method, step_size=step_size).success
    for step in 0.1, 0.5, 1:
        assert (
            norm(states(50, operator, [1, 0], method=equal_step_method, step_size=step)[-1].base)
            > 1
        )


@given(seed=seeds, ratio=st.floats(0.1, 1))
def test_fbf_and_eg_plus_are_fejer_monotone(seed, ratio):
    operator, solution = build_planted_problem(seed)
    for method in "fbf", hs.EGPlus(ratio):
        trajectory = states(30, operator, X0, domain=BOX, method=method, step_size=0.99)
        distances = [norm(x - solution) for x in (X0, *(state.base for state in trajectory))]
        assert (np.diff(distances) <= 1e-14).all()


@given(seed=seeds)
def test_aog_last_iterate_residual_is_order_one_over_t(seed):
    (operator, solution), step = build_planted_problem(seed), 6**-0.5
    trajectory = states(100, operator, X0, domain=BOX, method="aog", step_size=step)
    for t in 10, 30, 100:
        # The theorem has 55 times the diameter here.
        assert compute_tangent_residual(operator, trajectory[t - 1].leading) <= 8 * norm(
            X0 - solution
        ) / (step * t)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_agraal_converges_for_locally_lipschitz_operator(scale):
    def operator(z):
        return scale * (evaluate_rotation(z - 1) + (z - 1) ** 3 + 0.1 * (z - 1))

    result = hs.solve(operator, [30, -20], method="agraal")
    assert result.success
    assert_allclose(result.x, 1, atol=1e-7)


@pytest.mark.parametrize(
    ("operator", "options", "pattern"),
    [
        (
            evaluate_rotation,
            {"method": "omd", "step_size": 0.1, "domain": BOX},
            "must be a Simplex",
        ),
        (evaluate_rotation, {"method": "adapeg", "step_size": 0.1}, "finds its own steps"),
        (evaluate_rotation, {"method": "dseg"}, "needs a step_size"),
        (build_noisy_rotation(1), {"method": "agraal"}, "needs an exact operator"),
    ],
)
def test_incompatible_method_is_rejected(operator, options, pattern):
    with pytest.raises(ValueError, match=pattern):
        hs.solve(operator, [1, 0], **options)
