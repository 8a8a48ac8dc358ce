"""The default method under noise: its accuracy and the coverage of its confidence bounds."""

import numpy as np
import pytest
from helpers import RecordingOperator, states
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import LinearConstraint, NonlinearConstraint

import halfstep as hs

TARGET = np.array([1.0, -2.0, 3.0, 0.5])
ROTATION = np.array([[0.0, 1], [-1, 0]])
MATRICES = {
    "symmetric": np.diag([1, 0.5, 0.2, 0.1]),
    "rotating": np.kron(np.diag([1, 0.1]), 0.8 * ROTATION + 0.6 * np.eye(2)),
    "bilinear": np.kron(np.diag([1, 0.1]), ROTATION),
}


def add_noise(mean_operator, deviation=1.0, scale=1.0):
    return hs.Stochastic(
        lambda x, rng: scale * (mean_operator(x) + deviation * rng.normal(size=x.shape))
    )


def subtract_target(x):
    return x - TARGET


@pytest.mark.parametrize(
    ("kind", "scale", "start"),
    [("symmetric", 1e-9, 0), ("rotating", 1e3, 1e6), ("bilinear", 1e-3, 0), ("bilinear", 1e9, 100)],
)
def test_error_is_near_statistical_limit(kind, scale, start):
    """The best estimator is the root of the mean sample, so measure the excess over it."""
    J, excess_errors = MATRICES[kind], []
    for seed in range(1 + (kind == "bilinear")):
        noises = set()

        def sample(x, rng, noises=noises):
            noises.add(tuple(noise := rng.normal(size=4)))
            return scale * (J @ subtract_target(x) + noise)

        result = hs.solve(hs.Stochastic(sample), np.full(4, start), max_calls=20_000, rng=seed)
        optimal_estimate = TARGET - np.linalg.solve(J, np.mean(list(noises), axis=0))
        excess_errors.append(norm(result.x - optimal_estimate) ** 2)
        assert 19_900 < result.calls <= 20_000
    assert np.mean(excess_errors) < np.sum(np.linalg.inv(J) ** 2) / 20_000


def test_single_row_minibatches_approach_statistical_limit():
    generator = np.random.default_rng(0)
    A = generator.normal(size=(200, 10))
    b = A @ generator.normal(size=10) + generator.normal(size=200)
    solution = np.linalg.lstsq(A, b)[0]

    def sample(x, rng):
        i = rng.integers(200)
        return A[i] * (A[i] @ x - b[i])

    errors = (A * (A @ solution - b)[:, None]) @ np.linalg.inv(A.T @ A / 200)
    results = [
        hs.solve(hs.Stochastic(sample), np.zeros(10), max_calls=5000, rng=k) for k in range(5)
    ]
    statistical_limit = np.sum(errors**2) / 200 / 5000
    assert np.mean([norm(result.x - solution) ** 2 for result in results]) < 2 * statistical_limit


@pytest.mark.parametrize(
    ("mean_operator", "options", "solution"),
    [
        (lambda x: np.expm1(subtract_target(x)), {}, TARGET),
        (lambda x: np.tanh(subtract_target(x)), {}, TARGET),
        (subtract_target, {"domain": hs.Box(0.45, 2)}, [1, 0.45, 2, 0.5]),
        (subtract_target, {"domain": hs.Simplex(3)}, [0.5, 0, 2.5, 0]),
        (subtract_target, {"domain": hs.Ball(1)}, TARGET / norm(TARGET)),
        (subtract_target, {"penalty": hs.L1(0.75)}, [0.25, -1.25, 2.25, 0]),
    ],
)
def test_nonlinear_and_constrained_problems_converge(mean_operator, options, solution):
    operator = RecordingOperator(add_noise(mean_operator).sample)
    result = hs.solve(hs.Stochastic(operator), np.full(4, 8), max_calls=4000, rng=0, **options)
    assert norm(result.x - solution) < 2 * (4 / 4000) ** 0.5
    assert result.calls == operator.calls
    if domain := options.get("domain"):
        points = operator.points[::7]
        assert_allclose(list(map(domain.prox, points)), points, atol=1e-12)


def test_discontinuous_samples_converge():
    median = hs.Stochastic(lambda x, rng: np.sign(subtract_target(x) + rng.normal(size=4)))
    result = hs.solve(median, np.zeros(4), max_calls=10_000, rng=0)
    assert norm(subtract_target(result.x)) < 2 * (4 * np.pi / 2 / 10_000) ** 0.5


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("kind", ["linear", "nonlinear"])
def test_constraints_hold_at_any_operator_scale(kind, scale):
    constraint, start, solution, multiplier = {
        "linear": (LinearConstraint(np.ones(4), ub=0.5), 0, TARGET - 0.5, 0.5),
        "nonlinear": (
            NonlinearConstraint(lambda x: x @ x, -np.inf, 1, jac=lambda x: 2 * x),
            100,
            TARGET / norm(TARGET),
            (norm(TARGET) - 1) / 2,
        ),
    }[kind]
    operator = RecordingOperator(add_noise(subtract_target, 0.3, scale).sample)
    options = {"constraints": constraint, "max_calls": 3000, "rng": 0}
    result = hs.solve(hs.Stochastic(operator), np.full(4, start), **options)
    assert_allclose(result.x, solution, atol=0.03)
    assert_allclose(result.multipliers[0], scale * multiplier, rtol=0.05)
    assert result.calls == operator.calls <= 3000


@pytest.mark.parametrize(
    "noise",
    [lambda rng: rng.normal(), lambda rng: rng.standard_t(3), lambda rng: rng.exponential() - 1],
)
def test_margin_covers_true_residual(noise):
    operator = hs.Stochastic(lambda x, rng: x - 1 + noise(rng))
    results = [hs.solve(operator, [0.0], max_calls=200, rng=seed) for seed in range(40)]
    assert (
        sum(abs(abs(result.x[0] - 1) - result.estimate) > result.margin for result in results) <= 2
    )
    assert all(
        result.residual == result.estimate + result.margin and not result.success
        for result in results
    )


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("size", [1e-9, 1])
def test_early_termination_bounds_true_residual(scale, size):
    operator = add_noise(lambda x: x - size * TARGET, 0.2 * size, scale)
    result = hs.solve(operator, np.zeros(4), tol=0.03, rng=0)
    assert result.success
    assert scale * norm(result.x - size * TARGET) <= result.residual <= result.threshold
    assert result.threshold == pytest.approx(0.03 * scale * size * norm(TARGET), rel=0.1)
    assert result.calls < 5000


def test_multiplicative_noise_reaches_default_tolerance():
    operator = hs.Stochastic(lambda x, rng: rng.uniform(0, 2, 4) * subtract_target(x))
    result = hs.solve(operator, np.zeros(4), rng=0)
    assert result.success
    assert_allclose(result.x, TARGET, rtol=1e-7)


def test_rare_outlier_prevents_false_success():
    operator = hs.Stochastic(lambda x, rng: x - 1 - 100 * (rng.random() < 0.005))
    assert not any(hs.solve(operator, [0], max_calls=4000, rng=k).success for k in range(4))


@pytest.mark.parametrize(
    ("operator", "options"),
    [
        (add_noise(lambda x: 1 + 0 * x, 0.01), {}),
        (add_noise(lambda x: np.array([x[0], 1]), 0.01), {}),
        (
            add_noise(lambda x: ROTATION.T @ x - [1, 0], 0.01),
            {"domain": hs.Box([0, 0], [np.inf, 0])},
        ),
        (add_noise(lambda x: -x - 1, 0.01), {}),
        (hs.Stochastic(lambda x, rng: np.exp(x) * rng.uniform(0.9, 1.1)), {"tol": 1e-4}),
        (
            add_noise(lambda x: x, 0.01),
            {"domain": hs.Ball(1), "constraints": LinearConstraint([1, 0], lb=2)},
        ),
    ],
)
def test_no_success_without_a_solution(operator, options):
    result = hs.solve(operator, [0.5, 0], **{"tol": 0.03, "max_calls": 4000, "rng": 0} | options)
    assert not result.success
    assert np.isfinite(result.x).all()


def test_non_finite_values_terminate_or_backtrack():
    undefined = hs.solve(add_noise(lambda x: np.nan * x), [1], rng=0)
    assert (undefined.status, undefined.x) == (hs.Status.NON_FINITE, 1)
    result = hs.solve(add_noise(np.log, 0.5), [20], max_calls=4000, rng=0)
    assert_allclose(result.x, 1, atol=0.04)


@pytest.mark.parametrize("max_calls", [1, 5, 9, 20, 127, 128, 700])
def test_max_calls_is_respected(max_calls):
    operator = RecordingOperator(add_noise(subtract_target).sample)
    result = hs.solve(hs.Stochastic(operator), np.zeros(4), max_calls=max_calls, rng=0)
    assert result.status is hs.Status.MAX_CALLS
    assert result.calls == operator.calls <= max_calls


def test_callback_and_iterate_produce_identical_iterates():
    progress_records, options = [], {"max_iterations": 900, "rng": 3}
    result = hs.solve(
        add_noise(subtract_target), np.zeros(4), callback=progress_records.append, **options
    )
    assert_array_equal(result.x, hs.solve(add_noise(subtract_target), np.zeros(4), **options).x)
    assert [progress.iterations for progress in progress_records] == list(range(1, 901))
    assert_array_equal(
        states(60, add_noise(subtract_target), np.zeros(4), rng=3)[-1].base, progress_records[59].x
    )


def test_sample_with_external_randomness_is_rejected():
    external_generator = np.random.default_rng(0)
    with pytest.raises(ValueError, match="draw only from the rng"):
        hs.solve(hs.Stochastic(lambda x, rng: x + external_generator.normal()), [1.0])


def create_operator(library):
    def sample(x, rng, target):
        w = x["w"]
        if library.name == "jax":
            noise = pytest.importorskip("jax").random.normal(rng, w.shape, w.dtype)
        elif library.name == "torch":
            noise = library.xp.randn(w.shape, generator=rng, dtype=w.dtype)
        else:
            noise = rng.standard_normal(w.shape, w.dtype)
        return {"w": w - target + 0.1 * noise}

    return hs.Stochastic(sample)


def test_float32_is_reproducible_in_each_library(library):
    x0 = {"w": library.array([0, 0, 0], "float32")}
    options = {"args": (library.array([1, -1, 2], "float32"),), "domain": hs.NonNegative()}
    first, repeated, reseeded = (
        hs.solve(create_operator(library), x0, atol=0.05, rng=seed, **options) for seed in (1, 1, 2)
    )
    x = first.x["w"]
    assert first.success
    assert (type(x), x.dtype) == (type(x0["w"]), x0["w"].dtype)
    assert norm(np.asarray(x) - [1, 0, 2]) <= first.residual
    assert_array_equal(x, repeated.x["w"])
    assert not np.array_equal(x, reseeded.x["w"])


def test_jit_and_vmap_report_status_per_instance():
    jax = pytest.importorskip("jax")
    operator = hs.Stochastic(lambda x, key, size: x - 3 + size * jax.random.normal(key, x.shape))

    def solve_one(key, size):
        options = {"domain": hs.Box(0, [2, 9]), "atol": 0.1, "max_calls": 4000}
        return hs.solve(operator, jax.numpy.zeros(2), args=(size,), rng=key, **options)

    keys, sizes = jax.random.split(jax.random.key(0), 3), jax.numpy.array([0.1, 3, np.nan])
    result = jax.jit(jax.vmap(solve_one))(keys, sizes)
    assert list(result.status) == [hs.Status.CONVERGED, hs.Status.MAX_CALLS, hs.Status.NON_FINITE]
    assert (norm(result.x[:2] - np.array([2, 3]), axis=1) < np.array([0.02, 0.2])).all()
    assert (abs(result.x[:2, 1] - 3) < result.residual[:2]).all()
    assert 3900 < result.calls[1] <= 4000


def test_short_jax_solve_does_not_compile_its_steps(monkeypatch):
    jax = pytest.importorskip("jax")
    monkeypatch.setattr("halfstep.backend.jax_arrays.TracedBackend.run_compiled", None)
    expected = np.array([0.2, 0.3, 0.5])
    operator = hs.Stochastic(lambda x, key: x - expected + 0.1 * jax.random.normal(key, x.shape))
    result = hs.solve(operator, jax.numpy.ones(3) / 3, domain=hs.Simplex(), max_calls=500, rng=0)
    assert isinstance(result.x, jax.Array)
    assert (abs(result.x - expected) < 4 * result.standard_error).all()
