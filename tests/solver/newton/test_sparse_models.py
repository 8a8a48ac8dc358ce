"""Newton steps on large sparse models, through `solve`."""

import numpy as np
import pytest
from generators import sparse_models as models
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import LinearConstraint, linprog

import halfstep as hs
from halfstep.linalg import multigrid
from halfstep.solver.strategies import newton_polish


def solve_model(model, **options):
    operator = model.operator if model.M is None else hs.Affine(model.M, model.q)
    return hs.solve(operator, model.x0, domain=hs.Box(model.lower, model.upper), **options)


def assert_solved(model, result, max_iterations):
    assert result.success
    assert result.iterations <= max_iterations
    assert model.compute_residual(result.x) <= 1e-8


@pytest.mark.parametrize("is_cournot", [False, True])
@pytest.mark.parametrize("has_qdldl", [False, True])
def test_electricity_market_takes_interior_point_steps(is_cournot, has_qdldl, monkeypatch):
    if not has_qdldl:
        monkeypatch.setattr("halfstep.linalg.factorization.HAS_QDLDL", False)
    model = models.build_electricity_market(6, 8, is_cournot, seed=3)
    assert_solved(model, solve_model(model), 25)


@pytest.mark.parametrize("capital_ratio", [0.1, 0.8, 3])
def test_ramsey_model_reuses_its_jacobians(capital_ratio):
    model, points = models.build_ramsey_model(60, capital_ratio), []
    result = solve_model(model, jacobian=lambda x: points.append(x) or model.jacobian(x))
    assert_solved(model, result, 50)
    assert len(points) <= (2 if capital_ratio == 0.8 else 8)


@pytest.mark.parametrize(
    "model", [models.build_ramsey_model(150), models.build_spatial_price_model(20)]
)
def test_plain_function_is_solved_from_x0(model):
    assert_solved(model, solve_model(model), 100)


def test_tridiagonal_obstacle_takes_few_steps():
    model = models.build_string_obstacle(24_000)
    assert_solved(model, solve_model(model), 40)


@pytest.mark.skipif(not multigrid.HAS_PYAMG, reason="PyAMG is not installed")
def test_obstacle_needs_no_factorization(monkeypatch):
    monkeypatch.setattr("scipy.sparse.linalg.splu", None)
    model = models.build_hemisphere_obstacle(210)
    result = solve_model(model)
    assert_solved(model, result, 10)
    assert result.error_estimate < 1e-7


@pytest.mark.parametrize("net_load", [0, 1e-6])
def test_singular_grid_is_solved_only_if_consistent(net_load):
    line = models.build_second_difference(105).tolil()
    line[0, 0] = line[-1, -1] = 1
    M, u = sparse.kronsum(line, line, format="csr"), np.sin(np.linspace(0, 9, 105**2))
    result = hs.solve(hs.Affine(M, net_load - M @ u), 0 * u, max_iterations=20)
    assert result.success == (net_load == 0)
    assert not result.success or np.ptp(result.x - u) < 1e-7


def build_linear_program():
    rng = np.random.default_rng(0)
    A = sparse.random_array((120, 200), density=0.03, rng=rng, data_sampler=rng.standard_normal)
    b = A @ rng.uniform(0, 1, 200) + rng.uniform(0, 0.1, 120)
    return rng.normal(size=200), A.tocsr(), b


@pytest.mark.parametrize("spread", [0, 6])
@pytest.mark.parametrize("cost_unit", [1e-6, 1, 1e6])
def test_units_do_not_change_linear_program(cost_unit, spread):
    (c, A, b), rng = build_linear_program(), np.random.default_rng(1)
    units, row_units = (10 ** rng.uniform(-spread, spread, n) for n in (200, 120))
    scaled = sparse.diags_array(row_units) @ A @ sparse.diags_array(1 / units)
    result = hs.solve(
        hs.Affine(sparse.csr_array((200, 200)), cost_unit * c / units),
        np.zeros(200),
        domain=hs.Box(0, units),
        constraints=LinearConstraint(scaled, ub=row_units * b),
    )
    assert result.success
    assert result.iterations <= 25
    assert_allclose(result.x / units, linprog(c, A, b, bounds=(0, 1)).x, atol=1e-7)


def test_bounds_of_1e20_are_infinite():
    c, A, b = build_linear_program()
    operator = hs.Affine(sparse.eye_array(200), c)
    finite, infinite = (
        hs.solve(operator, 0 * c, domain=hs.Box(-h, h), constraints=LinearConstraint(A, -h, b))
        for h in (1e20, np.inf)
    )
    assert finite.success
    assert_array_equal(finite.x, infinite.x)
    assert not hs.solve(lambda x: 1 + 0 * x, [0.0], domain=hs.Box([-1e20]), max_calls=900).success
    assert hs.Box(0, [1e20, 1e22]).prox([1e25, 1e25]).tolist() == [1e25, 1e22]


def test_remote_bounds_do_not_slow_interior_point_steps():
    model = models.build_electricity_market(6, 8)
    lower, upper = np.maximum(model.lower, -1e25), np.minimum(model.upper, 1e25)
    assert_solved(model, solve_model(model._replace(lower=lower, upper=upper)), 25)


@pytest.mark.parametrize(
    "model", [models.build_electricity_market(6, 8), models.build_ramsey_model(30)]
)
def test_newton_steps_are_iterations(model):
    options = {"jacobian": None if model.M is not None else model.jacobian}
    seen = []
    result = solve_model(model, callback=seen.append, **options)
    assert [progress.iterations for progress in seen] == list(range(1, result.iterations + 1))
    assert_array_equal(result.x, solve_model(model, **options).x)
    stopped = solve_model(model, callback=lambda progress: progress.iterations == 4, **options)
    assert (stopped.status, stopped.iterations) == (hs.Status.CALLBACK, 4)
    assert_array_equal(stopped.x, seen[3].x)
    limited = solve_model(model, max_iterations=4, **options)
    assert (limited.status, limited.iterations) == (hs.Status.MAX_ITERATIONS, 4)


@pytest.mark.parametrize("is_repeated", [False, True])
def test_keyboard_interrupt_keeps_newton_steps(is_repeated):
    model, seen, interrupts = models.build_ramsey_model(30), [], []

    def evaluate_or_interrupt(x):
        if len(seen) == 4 and (is_repeated or not interrupts):
            interrupts.append(x)
            raise KeyboardInterrupt
        return model.operator(x)

    interrupted = model._replace(operator=evaluate_or_interrupt)
    result = solve_model(interrupted, jacobian=model.jacobian, callback=seen.append)
    assert (result.status, result.iterations) == (hs.Status.INTERRUPTED, 4)
    assert model.compute_residual(result.x) < model.compute_residual(model.x0)
    assert_array_equal(result.x, seen[-1].x)


def test_deadline_ends_newton_steps(monkeypatch):
    now, seen = [0.0], []
    monkeypatch.setattr("time.perf_counter", lambda: now[0])

    def advance_clock(progress):
        seen.append(progress.iterations)
        now[0] += 1

    result = solve_model(
        models.build_electricity_market(6, 8), max_time=2.5, callback=advance_clock
    )
    assert (result.status, seen) == (hs.Status.MAX_TIME, [1, 2, 3])


def test_factorization_is_not_begun_without_time_for_it(monkeypatch):
    monkeypatch.setattr("time.perf_counter", lambda: 0.0)
    monkeypatch.setattr(newton_polish, "run_attempt", None)
    result = solve_model(models.build_electricity_market(6, 8), max_time=1e-6, max_iterations=3)
    assert result.status == hs.Status.MAX_ITERATIONS


def test_large_dense_function_gets_newton_krylov_steps():
    grid, rng = models.build_hemisphere_obstacle(65), np.random.default_rng(0)
    weights = rng.normal(size=(40, 65**2)) / 3000

    def evaluate_operator(x):
        assert (x >= grid.lower).all()
        return grid.operator(x) + 1e-3 * x**3 + (weights @ x) @ weights

    model = grid._replace(operator=evaluate_operator, M=None)
    result = solve_model(model, method="newton")
    assert_solved(model, result, 8)
    assert result.calls < len(model.x0) / 2


def test_newton_method_survives_model_without_solution():
    # The problem of Billups: its linear model at 0 is negative on the whole domain.
    result = hs.solve(
        lambda x: (x - 1) ** 2 - 1.01, [0.0], domain=hs.NonNegative(), method="newton"
    )
    assert result.success
    assert_allclose(result.x, 1 + 1.01**0.5)
