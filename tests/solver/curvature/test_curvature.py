"""Problems stated by an objective succeed only where the second-order conditions hold."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from scipy.optimize import LinearConstraint, NonlinearConstraint, rosen, rosen_hess

import halfstep as hs
from halfstep.operators.gradient import Players, attach_players

NAMED_METHOD = {"method": "peg", "step_size": 0.01}
DISC = NonlinearConstraint(lambda x: x @ x, -np.inf, 1)


def evaluate_himmelblau(x):
    """Its four minima have the value 0. It also has four saddle points and a maximum."""
    return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2


def evaluate_double_well(x):
    return ((x**2 - 1) ** 2).sum()


def minimize(objective, x0, **options):
    return hs.solve(hs.gradient(objective), x0, **options)


def assert_rejected(result):
    assert result.status == hs.Status.STALLED
    assert "second-order" in result.message


@pytest.mark.parametrize("seed", range(30))
def test_minimization_converges_to_minimum(seed):
    result = minimize(evaluate_himmelblau, np.random.default_rng(seed).uniform(-5, 5, 2))
    assert result.success, result.message
    assert evaluate_himmelblau(result.x) < 1e-8


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [2, 12])
def test_default_method_leaves_maximum(size, dtype, library):
    result = minimize(evaluate_double_well, library.array(np.zeros(size), dtype))
    assert result.success, result.message
    assert_allclose(abs(result.x), 1, rtol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_rosenbrock_converges_to_local_minimum(seed):
    result = minimize(rosen, np.random.default_rng(seed).uniform(-2, 2, 5))
    assert result.success, result.message
    assert np.linalg.eigvalsh(rosen_hess(result.x))[0] > 0


def test_named_method_reports_curvature():
    result = minimize(evaluate_double_well, [0.0, 1.0], **NAMED_METHOD)
    assert_rejected(result)
    assert "curvature -4 " in result.message


def solve_with_gradient(gradient, x0, **options):
    """Minimize with an exact gradient on NumPy arrays."""
    return hs.solve(attach_players(gradient, Players()), x0, **options)


@pytest.mark.parametrize("size", [3, 30])
@pytest.mark.parametrize("lowest_eigenvalue", [-0.1, 0])
def test_curvature_is_independent_of_variable_scaling(lowest_eigenvalue, size):
    rng = np.random.default_rng(size)
    basis = np.linalg.qr(rng.normal(size=(size, size)))[0] * np.logspace(-3, 3, size)[:, None]
    hessian = basis * np.linspace(lowest_eigenvalue, 1, size) @ basis.T
    result = solve_with_gradient(lambda x: hessian @ x, np.zeros(size), **NAMED_METHOD)
    assert result.success == (lowest_eigenvalue == 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_objective_that_is_constant_on_a_sphere_is_accepted(dtype):
    for x0 in np.random.default_rng(0).uniform(-1, 1, (50, 8)).astype(dtype):
        assert solve_with_gradient(lambda x: -x, x0, domain=hs.Ball(1), **NAMED_METHOD).success


def test_unbounded_objective_is_rejected():
    assert_rejected(minimize(lambda x: x[0] ** 2 - x[1] ** 2, [1.0, 1.0]))


# The objective, a stationary point that is not a minimum, the options and the minimum value.
SADDLE_POINTS = {
    "weak bound": (lambda x: -(x[0] ** 2), [0], {"domain": hs.Box(0, 1)}, -1),
    "weak upper bound": (lambda x: -x[0] * x[1], [0, 0], {"domain": hs.Box(-1, 0)}, -1),
    "lowest eigenvector infeasible": (
        lambda x: 10 * x[0] * x[1] - x[2] ** 2,
        *([0, 0, 0], {"domain": hs.Box(0, 1)}, -1),
    ),
    "simplex": (lambda x: -x @ x, [0.25] * 4, {"domain": hs.Simplex()}, -1),
    "simplex vertex": (lambda x: -(x[1] ** 2), [1, 0, 0], {"domain": hs.Simplex()}, -1),
    "ball": (lambda x: -(x[0] ** 2) - 2 * x[1] ** 2, [1, 0], {"domain": hs.Ball(1)}, -2),
    "nonlinear constraint": (
        lambda x: -(x[0] ** 2) - 2 * x[1] ** 2,
        *([1, 0], {"constraints": DISC}, -2),
    ),
    "weak constraint": (
        lambda x: (x[0] ** 2 - 1) ** 2,
        *([0], {"constraints": LinearConstraint([1], ub=0)}, 0),
    ),
    "concave across constraints": (
        lambda x: -x @ x,
        *([0, 0], {"constraints": LinearConstraint(np.eye(2), -1, 1)}, -2),
    ),
    "equality": (
        evaluate_double_well,
        *([0] * 12, {"constraints": LinearConstraint([1, 1] + [0] * 10, 0, 0)}, 0),
    ),
    "penalty": (lambda x: (x[0] ** 2 - 1) ** 2 - x[0], [0], {"penalty": hs.L1(1)}, 0),
    "badly scaled": (lambda x: 1e12 * x[0] ** 2 + (x[1] ** 2 - 1) ** 2, [0, 0], {}, 0),
    "offset": (lambda x: evaluate_double_well(x - 1e4), [1e4], {}, 0),
}


@pytest.mark.parametrize("name", SADDLE_POINTS)
def test_default_method_follows_critical_cone(name):
    objective, x0, options, minimum = SADDLE_POINTS[name]
    result = minimize(objective, x0, **options)
    assert result.success, result.message
    penalty = abs(result.x).sum() if "penalty" in options else 0
    assert objective(result.x) + penalty == pytest.approx(minimum, abs=1e-6)


MINIMA = {
    "quartic": (lambda x: (x**4).sum(), [0, 0], {}),
    "flat direction": (lambda x: (x[0] - 1) ** 2, [0, 2], {}),
    "circle of minima": (lambda x: (x @ x - 1) ** 2, [0.9, 0], {}),
    "rank deficient": (lambda x: (x.sum() - 1) ** 2 + 100, np.arange(12) / 7, {}),
    "copositive": (lambda x: x[0] * x[1], [0, 0], {"domain": hs.NonNegative()}),
    "copositive by constraints": (
        lambda x: x[0] * x[1],
        *([0, 0], {"constraints": LinearConstraint(np.eye(2), lb=0)}),
    ),
    "concave at a vertex": (lambda x: -x @ x, [1, 1], {"domain": hs.Box(0, 1)}),
    "concave on a ball": (lambda x: -2 * x[0] ** 2 - x[1] ** 2, [1, 0], {"domain": hs.Ball(1)}),
    "constant on a sphere": (lambda x: -x @ x, [0.6, 0.8], {"domain": hs.Ball(1)}),
    "constant on a constraint": (lambda x: -x @ x, [0.9, 0], {"constraints": DISC}),
    "concave across an equality": (
        lambda x: x[0] ** 2 - x[1] ** 2,
        *([0, 0], {"constraints": LinearConstraint([0, 1], 0, 0)}),
    ),
    "kink of a penalty": (lambda x: -x @ x, [0, 0], {"penalty": hs.L1(1)}),
}


@pytest.mark.parametrize("name", MINIMA)
def test_minimum_is_accepted(name):
    objective, x0, options = MINIMA[name]
    result = minimize(objective, x0, x_scale=1, **options)
    assert result.success, result.message
    restarted = minimize(objective, x0, warm_start=result, **options, **NAMED_METHOD)
    assert restarted.success, restarted.message
    assert_allclose(restarted.x, result.x, atol=1e-6)


@pytest.mark.parametrize("gradients", [None, lambda x, y: (-2 * x, 2 * y)])
def test_minmax_with_reversed_curvature_fails(gradients):
    assert_rejected(hs.solve_minmax(lambda x, y: y**2 - x**2, 1.0, 1.0, gradients=gradients))


@pytest.mark.parametrize("size", [1, 8])
@pytest.mark.parametrize(("coupling", "is_minimax"), [(4, True), (2, True), (1, False)])
def test_minmax_accounts_for_response_of_maximizer(coupling, is_minimax, size):
    def loss(x, y):
        return coupling * x @ y - x @ x - y @ y

    result = hs.solve_minmax(loss, np.full(size, 0.1), np.full(size, 0.1))
    assert result.success == is_minimax, result.message


def test_local_minimax_point_that_is_concave_in_x_is_accepted():
    result = hs.solve_minmax(lambda x, y: 4 * x * y - x**2 - y**2, 0.1, 0.1)
    assert result.success, result.message
    assert_allclose([result.x, result.y], 0, atol=1e-6)


@pytest.mark.parametrize("player_count", [2, 12])
def test_nash_tests_each_player_alone(player_count):
    def solve_game(curvatures, **options):
        def costs(x):
            return curvatures * x**2 + 10 * x * (x.sum() - x)

        return hs.solve_nash(costs, np.zeros(player_count), x_scale=1, **options)

    curvatures = np.ones(player_count)
    assert solve_game(curvatures).success
    curvatures[-1] = -1
    assert f"player {player_count - 1} has curvature -2 " in solve_game(curvatures).message
    assert solve_game(curvatures, convex=True).success


def test_operator_is_called_only_in_domain():
    def gradients(x, y):
        assert min(x.min(), y.min()) >= 0
        assert_allclose([x.sum(), y.sum()], 1)
        return -2 * x, -2 * y

    costs, start = [lambda x, y: -x @ x, lambda x, y: -y @ y], np.full(3, 1 / 3)
    result = hs.solve_nash(costs, (start, start), domains=hs.Simplex(), gradients=gradients)
    assert result.success
    assert_allclose(result.costs, -1)


@pytest.mark.parametrize("max_calls", range(1, 60, 3))
def test_call_limit_is_respected_without_false_success(max_calls):
    calls = []

    def gradients(x):
        calls.append(x)
        return 4 * x * (x**2 - 1)

    result = hs.solve_nash(
        lambda x: (x**2 - 1) ** 2, np.zeros(3), gradients=gradients, max_calls=max_calls
    )
    assert len(calls) == result.calls <= max_calls
    assert not result.success or np.allclose(abs(result.x), 1)


def test_warm_restart_at_well_conditioned_minimum_needs_few_calls():
    torch = pytest.importorskip("torch")
    weights = torch.linspace(1, 2, 1000, dtype=torch.float64)
    operator = hs.gradient(lambda x: weights @ (x - 1) ** 2)
    result = hs.solve(operator, 0 * weights)
    restarted = hs.solve(operator, 0 * weights, warm_start=result)
    first_order = hs.solve(lambda x: 2 * weights * (x - 1), 0 * weights, warm_start=result)
    assert restarted.success
    assert restarted.calls <= first_order.calls + 8  # seven Lanczos steps and the slope


def test_batch_leaves_stationary_points_under_jit():
    jax = pytest.importorskip("jax")
    starts = np.random.default_rng(0).uniform(-5, 5, (64, 2)).astype("float32")
    result = jax.jit(jax.vmap(lambda x0: minimize(evaluate_himmelblau, x0)))(starts)
    assert result.success.all()
    assert evaluate_himmelblau(result.x.T).max() < 1e-3


def test_named_method_rejects_batch_members_under_vmap():
    jax = pytest.importorskip("jax")

    def solve_game(coupling):
        def loss(x, y):
            return coupling * x @ y - x @ x - y @ y

        return hs.solve_minmax(loss, *jax.numpy.zeros((2, 6)), **NAMED_METHOD).success

    assert jax.vmap(solve_game)(jax.numpy.array([4.0, 1.0])).tolist() == [True, False]


def compute_min_cone_curvature(H, rows):
    """Return the minimum of z'Hz over unit z with rows @ z <= 0, by enumerating the faces."""
    minimum = np.inf
    for count in range(len(H)):
        for active in combinations(rows, count):
            basis = null_space(np.array(active)) if count else np.eye(len(H))
            values, vectors = np.linalg.eigh(basis.T @ H @ basis)
            products = rows @ basis @ vectors[:, 0]
            if (products <= 1e-9).all() or (products >= -1e-9).all():
                minimum = min(minimum, values[0])
    return minimum


def solve_degenerate_quadratic(seed):
    """Start at 0, where all constraints are active with zero multipliers."""
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 7)
    H = rng.normal(size=(size, size))
    H = H + H.T + rng.uniform(0, 2) * np.eye(size)
    is_bounded, A = rng.random(size) < 0.7, rng.normal(size=(seed % 3, size))
    result = hs.solve(
        attach_players(lambda x: H @ x, Players()),
        np.zeros(size),
        domain=hs.Box(np.where(is_bounded, 0, -1.0), 1),
        constraints=LinearConstraint(A, ub=0) if len(A) else None,
        **NAMED_METHOD,
    )
    return result, compute_min_cone_curvature(H, np.vstack([A, -np.eye(size)[is_bounded]]))


@pytest.mark.parametrize("seed", [*range(8), 40, 56, 239, 281, 311, 1180, 1435, 1481])
def test_face_search_agrees_with_enumeration(seed):
    result, min_curvature = solve_degenerate_quadratic(seed)
    assert result.success == (min_curvature >= 0)
