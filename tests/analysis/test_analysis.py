"""Merit functions, constants and checks, against closed forms and general-purpose solvers."""

import math

import numpy as np
import pytest
from helpers import RecordingOperator, build_monotone_affine, evaluate_rotation
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import eigvalsh, norm
from numpy.testing import assert_allclose
from pytest import approx  # noqa: PT013
from scipy import sparse
from scipy.optimize import minimize, nnls
from scipy.sparse.linalg import aslinearoperator

import halfstep as hs
from halfstep import analysis
from halfstep.analysis.probe import Probe

seeds = st.integers(0, 10**6)
# Each set, with its inequalities g(y) >= 0 and its equations for SciPy.
SETS = {
    "free": (None, [], []),
    "box": (hs.Box(-0.5, 1), [lambda y: y + 0.5, lambda y: 1 - y], []),
    "orthant": (hs.NonNegative(), [lambda y: y], []),
    "ball": (hs.Ball(0.8), [lambda y: 0.64 - y @ y], []),
    "simplex": (hs.Simplex(), [lambda y: y], [lambda y: y.sum() - 1]),
}


def project_point(domain, x):
    return x if domain is None else domain.prox(x)


def maximize_with_slsqp(function, name, center, radius):
    _, inequalities, equations = SETS[name]
    ball = [lambda y: radius**2 - (y - center) @ (y - center)]
    constraints = [{"type": "ineq", "fun": inequality} for inequality in inequalities + ball]
    constraints += [{"type": "eq", "fun": equation} for equation in equations]
    options = {"constraints": constraints, "tol": 1e-12, "jac": "3-point"}
    return -minimize(lambda y: -function(y), center, method="SLSQP", **options).fun


@pytest.mark.parametrize("name", SETS)
@settings(max_examples=5)
@given(seed=seeds, radius=st.sampled_from([0.3, 1.0, 10.0]), rank=st.sampled_from([0, 2, 5]))
def test_restricted_error_and_gap_are_exact_for_affine_operators(name, seed, radius, rank):
    rng, domain = np.random.default_rng(seed), SETS[name][0]
    factor, skew, q = rng.normal(size=(5, rank)), rng.normal(size=(5, 5)), rng.normal(size=5)
    M = factor @ factor.T + skew - skew.T
    x, center = (project_point(domain, point) for point in rng.normal(size=(2, 5)))
    options = {"radius": radius, "center": center, "domain": domain}
    error = analysis.restricted_error(hs.Affine(M, q), x, **options)
    expected = maximize_with_slsqp(lambda y: (M @ y + q) @ (x - y), name, center, radius)
    assert error.exact
    assert error.lower == approx(expected, rel=1e-6, abs=1e-6)
    assert error.upper == approx(error.lower, rel=1e-8, abs=1e-8)
    assert (M @ error.witness + q) @ (x - error.witness) == approx(error.lower)
    gap = maximize_with_slsqp(lambda y: (M @ x + q) @ (x - y), name, center, radius)
    assert analysis.stampacchia_gap(hs.Affine(M, q), x, **options) == approx(gap, 1e-6, 1e-6)


@pytest.mark.parametrize("name", ["free", "orthant", "simplex"])
def test_black_box_error_is_bracketed_using_feasible_points(name):
    M, q = build_monotone_affine(1)
    domain, operator = SETS[name][0], RecordingOperator(lambda y: M @ y + q)
    x = project_point(domain, q)
    exact = analysis.restricted_error(hs.Affine(M, q), x, radius=3, domain=domain).upper
    error = analysis.restricted_error(operator, x, radius=3, domain=domain)
    assert not error.exact
    assert exact - 1e-6 <= error.lower <= exact + 1e-12 <= error.upper < math.inf
    assert_allclose(
        [project_point(domain, y) for y in operator.points[::20]], operator.points[::20], 0, 1e-14
    )


def test_large_radius_preserves_accuracy_under_strong_monotonicity():
    M, q = build_monotone_affine(1)
    linear_term = q @ M - q  # Err(q) = <q, q> + max of <linear_term, y> - y'My
    expected = q @ q + linear_term @ np.linalg.solve(M + M.T, linear_term) / 2
    assert_allclose(list(analysis.restricted_error(hs.Affine(M, q), q, radius=1e6)), expected, 1e-9)


def test_upper_bound_is_valid_for_nonmonotone_operator():
    # The gap at 0 is zero, but <V(y), -y> = y[0]² - y[1]² reaches 4.
    M = np.diag([-1.0, 1])
    black_box_error = analysis.restricted_error(lambda y: M @ y, [0, 0], radius=2)
    affine_error = analysis.restricted_error(hs.Affine(M), [0, 0], radius=2)
    assert (black_box_error.lower, black_box_error.upper) == (approx(4), math.inf)
    assert (affine_error.lower, affine_error.upper) == (approx(4), approx(4))


def test_restricted_error_of_matrix_game_equals_duality_gap(library):
    A = np.random.default_rng(0).normal(size=(3, 4))
    u, v = np.array([0.2, 0.3, 0.5]), np.full(4, 0.25)
    M = np.block([[np.zeros((3, 3)), A], [-A.T, np.zeros((4, 4))]])
    x = {"u": library.array(u), "v": library.array(v)}
    options = {"domain": hs.Product(u=hs.Simplex(), v=hs.Simplex())}
    error = analysis.restricted_error(hs.Affine(library.array(M)), x, **options)
    expected = (u @ A).max() - (A @ v).min()
    assert (error.lower, error.upper) == (approx(expected, 1e-11), approx(expected, 1e-11))
    assert type(error.witness["u"]) is type(x["u"])
    assert analysis.stampacchia_gap(hs.Affine(library.array(M)), x, **options) == approx(expected)


def test_inexact_projection_with_relative_tolerance_is_supported():
    def project(y):  # like an iterative projection, its tolerance is relative to |y|
        exact, allowed = y.clip(-1, 1), 1e-12 * norm(y)
        if norm(y - exact) < allowed:
            return y
        return exact if allowed < 1e-6 else exact / (1 + allowed)

    operator = hs.Affine(np.zeros((2, 2)), [1, -2])
    assert_allclose(list(analysis.restricted_error(operator, [0, 0], domain=project)), 3)
    assert analysis.tangent_residual(operator, [-1, 1], domain=project) == 0


def test_ball_center_may_be_infeasible():
    # On the simplex within 0.8 of the origin, y[0] is at least (1 - sqrt(0.28)) / 2.
    gap = analysis.stampacchia_gap(lambda y: [1, 0], [0.5, 0.5], radius=0.8, domain=hs.Simplex())
    assert gap == approx(math.sqrt(0.28) / 2)


@given(seed=seeds, scale=st.sampled_from([1e-9, 1.0, 1e9]))
def test_tangent_residual_on_a_simplex_and_a_ball(seed, scale):
    x, v = np.random.default_rng(seed).normal(size=(2, 12))
    on_simplex, on_sphere = hs.Simplex().prox(x), x / norm(x)
    normals = np.column_stack([np.ones(12), -np.ones(12), -np.eye(12)[:, on_simplex == 0]])
    for point, domain, generators in [
        (on_simplex, hs.Simplex(), normals),
        (on_sphere, hs.Ball(), on_sphere[:, None]),
        (on_simplex, hs.NonNegative(), normals[:, 2:]),
    ]:
        residual = analysis.tangent_residual(lambda _: scale * v, point, domain=domain)
        assert residual == approx(scale * nnls(generators, -v)[1], rel=1e-6)


def test_residuals_and_distances_match_closed_forms():
    def evaluate_operator(x, target):
        return x - target

    options = {"args": (np.array([3, -2, 0.5]),)}
    assert analysis.natural_residual(
        evaluate_operator, [0, 0, 0], domain=hs.Box(0, 1), **options
    ) == approx(math.hypot(1, 0.5))
    assert analysis.natural_residual(
        evaluate_operator, [3, -2, 0], step_size=0.1, **options
    ) == approx(0.05)
    assert (
        analysis.tangent_residual(evaluate_operator, [2, -1, 0], penalty=hs.L1(1), **options)
        < 1e-14
    )
    assert analysis.tangent_residual(
        evaluate_operator, [2, 0, 0], penalty=hs.L1(1), **options
    ) == approx(1)
    assert (
        analysis.tangent_residual(evaluate_operator, [2, 0, 0], domain=hs.Box(0, 1), **options)
        == math.inf
    )
    assert analysis.distance((np.ones(2), 5.0), (np.ones(2), 2.0)) == 3
    assert analysis.distance([3, 4], 0) == 5
    assert analysis.distance([1, 1], hs.AffineSubspace([[1, 1]], 0)) == approx(math.sqrt(2))


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_checks_accept_solution_and_refute_perturbed_point(name, scale):
    M, q = build_monotone_affine(2)
    domain, operator = SETS[name][0], hs.Affine(scale * M, scale * q)
    solution = hs.solve(operator, np.zeros(6), domain=domain).x
    assert analysis.check_minty(operator, solution, domain=domain)
    assert analysis.check_regular(lambda y: operator(y), solution, domain=domain)
    x = project_point(domain, solution + 1e-3 * np.arange(6))
    y = analysis.check_stampacchia(operator, x, domain=domain).witness
    z = analysis.check_minty(operator, x, domain=domain).witness
    assert operator(x) @ (y - x) < 0
    assert operator(z) @ (z - x) < 0
    assert_allclose([project_point(domain, y), project_point(domain, z)], [y, z], atol=1e-14)
    assert analysis.check_regular(operator, x, domain=domain).holds is None


def test_stampacchia_check_rejects_small_and_badly_scaled_residuals():
    tiny = hs.Affine([[2, 1], [1, 2]], [-3e-9, -3e-9])
    assert not analysis.check_stampacchia(tiny, [0, 0], domain=hs.NonNegative())
    assert analysis.check_stampacchia(tiny, [1e-9, 1e-9], domain=hs.NonNegative())
    assert not analysis.check_stampacchia(lambda x: [1e6, 1e-3] * (x - 1), [1, 2])
    assert not analysis.check_stampacchia(np.exp, -40.0)
    assert not analysis.check_stampacchia(lambda x: x - 2, 2.0, domain=hs.Box(0, 1))
    assert analysis.check_stampacchia(evaluate_rotation, hs.solve(evaluate_rotation, [1, 0]).x)


def test_local_minimum_is_stampacchia_but_not_minty_solution():
    def evaluate_gradient(x):
        return x**3 - x

    assert analysis.check_stampacchia(evaluate_gradient, 1.0)
    y = analysis.check_minty(evaluate_gradient, 1.0).witness
    assert evaluate_gradient(y) * (y - 1) < 0
    assert analysis.check_minty(evaluate_gradient, 1.0, domain=hs.NonNegative()).holds is None
    concave = hs.Affine([[-1.0]], [0.5])
    assert analysis.check_minty(concave, 0.0, domain=hs.Box(0, 1)).holds is False
    assert analysis.check_minty(concave, 0.0, domain=hs.Box(0, 0.2)).holds is True


@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array, aslinearoperator])
def test_affine_constants_are_exact(convert_matrix):
    M, q = build_monotone_affine(3)
    constants = analysis.constants(hs.Affine(convert_matrix(M), q), q)
    assert (constants.kind, constants.monotone) == ("exact", True)
    assert_allclose(
        [constants.lipschitz, constants.modulus], [norm(M, 2), eigvalsh(M + M.T)[0] / 2]
    )


def test_large_sparse_constants():
    diagonal = np.r_[-0.5, np.linspace(1, 2, 4998), 3]
    constants = analysis.constants(hs.Affine(sparse.diags_array(diagonal)), np.zeros(5000))
    assert (constants.kind, constants.lipschitz, constants.modulus) == (
        "exact",
        approx(3),
        approx(-0.5),
    )


def test_constants_are_exact_for_clustered_eigenvalues():
    n, h = 3100, math.pi / 3101
    M = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n))
    constants = analysis.constants(hs.Affine(M), np.zeros(n))
    assert constants.kind == "exact"
    assert_allclose(
        [constants.lipschitz, constants.modulus], 2 + np.array([2, -2]) * math.cos(h), 1e-8
    )
    x = np.sin(h * np.arange(1, n + 1))  # Err_R is x'Mx / 4, at y = x / 2
    error = analysis.restricted_error(hs.Affine(M), x, radius=100, domain=hs.NonNegative())
    assert_allclose(list(error), x @ (M @ x) / 4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_banded_constants_match_dense_eigenvalues(seed):
    rng, n = np.random.default_rng(seed), 320
    M = sparse.diags_array([rng.normal(size=n - abs(k)) for k in (-2, 0, 1)], offsets=[-2, 0, 1])
    permutation = rng.permutation(n)
    M = M.tocsr()[permutation][:, permutation]
    constants, M = analysis.constants(hs.Affine(M), np.zeros(n)), M.toarray()
    assert_allclose(
        [constants.lipschitz, constants.modulus], [norm(M, 2), eigvalsh(M + M.T)[0] / 2], 1e-12
    )


def test_large_float32_entry_does_not_hide_nonmonotone_one():
    operator, x = hs.Affine(np.diag(np.float32([1e7, -1]))), np.zeros(2, "float32")
    assert analysis.constants(operator, x).modulus == -1
    assert analysis.check_minty(operator, x).holds is False


@pytest.mark.parametrize(("x", "total"), [(0, 1e-9), (1e9, 1), (1e-20, 1)])
def test_affine_hull_is_independent_of_scale_of_infeasible_point(x, total):
    constants = analysis.constants(hs.Affine(-np.eye(2)), [x, 0], domain=hs.Simplex(total))
    assert constants.modulus == approx(-1)


def test_large_block_does_not_hide_small_one():
    operator, x = hs.Affine(np.diag([1.0, -1]), [-1e9, 0]), ([1e9], [0.0])
    options = {"domain": hs.Product(None, hs.Ball(1))}
    assert analysis.constants(operator, x, **options).modulus == approx(-1)
    assert analysis.check_minty(operator, x, **options).holds is False
    assert analysis.check_regular(operator, x, **options).holds is False
    assert analysis.tangent_residual(lambda x: [-1, 0], [1e9, 1e-3], penalty=hs.L1(1)) == approx(1)


def test_tangent_residual_includes_penalty_where_operator_is_tiny():
    assert analysis.tangent_residual(lambda x: 1e-17 * x, [3, 4], penalty=hs.L2(2)) == approx(2)


@pytest.mark.parametrize(("dtype", "slope"), [("float32", 1e6), ("float64", 1e16)])
def test_gap_on_box_includes_small_entries(dtype, slope):
    value, x = np.array([slope, 1], dtype), np.array([0, 0.5], dtype)
    assert analysis.stampacchia_gap(lambda _: value, x, domain=hs.Box(0, 1)) == approx(0.5)
    gap = analysis.stampacchia_gap(lambda _: value, x, radius=0.25, center=x, domain=hs.Box(0, 1))
    assert gap == approx(0.25)


def test_constants_are_restricted_to_affine_hull_of_domain():
    operator = hs.Affine(np.eye(3) - np.ones((3, 3)))
    assert analysis.constants(operator, [1, 0, 0]).modulus == approx(-2)
    assert analysis.constants(operator, [1, 0, 0], domain=hs.Simplex()).modulus == approx(1)
    assert analysis.restricted_error(operator, [1, 0, 0], domain=hs.Simplex()).exact


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("is_affine", [True, False])
def test_single_nonmonotone_direction_yields_witness(name, is_affine):
    M, q = build_monotone_affine(4, 30)
    nonmonotone_direction = np.r_[1, -1, np.zeros(28)] / math.sqrt(2)
    M -= (nonmonotone_direction @ M @ nonmonotone_direction + 0.01) * np.outer(
        nonmonotone_direction, nonmonotone_direction
    )
    domain, operator = SETS[name][0], hs.Affine(M, q) if is_affine else lambda x: M @ x + q
    constants = analysis.constants(operator, project_point(domain, q), domain=domain)
    y, z = constants.witness
    assert constants.monotone is False
    assert (y - z) @ M @ (y - z) < 0
    assert_allclose([project_point(domain, y), project_point(domain, z)], [y, z], atol=1e-14)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [6, 200])
def test_sampled_constants_are_close_bounds(dtype, n):
    M, q = (part.astype(dtype) for part in build_monotone_affine(5, n))
    constants = analysis.constants(lambda x: M @ x + q, q)
    assert (constants.kind, constants.monotone) == ("bounds", None)
    assert 0.95 * norm(M, 2) < constants.lipschitz <= norm(M, 2)
    assert eigvalsh(M + M.T)[0] / 2 <= constants.modulus < 0.35
    assert "lipschitz >= " in repr(constants)
    skew = M - M.T
    assert analysis.constants(lambda x: skew @ x + 1e3 * q, q).modulus == 0


COEFFICIENTS = np.array([1.0, -2, 0.5, 3])
SKEW = (np.outer(COEFFICIENTS, COEFFICIENTS**2) - np.outer(COEFFICIENTS**2, COEFFICIENTS)).astype(
    "float32"
)


@pytest.mark.parametrize("name", ["free", "box", "simplex"])
@pytest.mark.parametrize(
    ("operator", "lipschitz"),
    [
        (hs.gradient(lambda x: 100 + (COEFFICIENTS @ x) ** 2 / 2), COEFFICIENTS @ COEFFICIENTS),
        (lambda x: (SKEW @ x.astype("float32")).astype(float), norm(SKEW, 2)),
    ],
    ids=["differences", "internal float32"],
)
def test_evaluation_error_is_not_reported_as_nonmonotonicity(name, operator, lipschitz):
    constants = analysis.constants(operator, np.full(4, 0.25), domain=SETS[name][0])
    assert constants.modulus == 0
    assert 0.8 * lipschitz < constants.lipschitz <= lipschitz


def test_finite_difference_gradient_is_projected_on_affine_hull():
    operator = hs.gradient(lambda x: COEFFICIENTS @ x)
    probe = Probe(operator, np.full(4, 0.25), args=(), domain=hs.Simplex())
    assert_allclose(probe.operator_value, COEFFICIENTS - COEFFICIENTS.mean(), atol=1e-6)
    assert probe.operator_value.sum() == approx(0, abs=1e-12)


def test_search_skips_points_where_operator_overflows():
    def evaluate_kanzow(x):
        return 2 * (x - COEFFICIENTS) * np.exp((x - COEFFICIENTS) @ (x - COEFFICIENTS))

    assert analysis.check_minty(evaluate_kanzow, COEFFICIENTS).holds is None
    lower, upper = analysis.restricted_error(evaluate_kanzow, COEFFICIENTS + 0.1, radius=100)
    assert 0.01 < lower < upper < math.inf


def test_checks_decide_large_problem_on_simplex():
    n, options = 4000, {"domain": hs.Simplex()}
    x, diagonal = np.full(n, 1 / n), np.r_[1, np.linspace(2, 3, n - 2), 4]
    operator = hs.Affine(sparse.diags_array(diagonal), -diagonal * x)
    constants = analysis.constants(operator, x, **options)
    assert (constants.monotone, constants.lipschitz, constants.modulus) == (
        True,
        approx(4),
        approx(1),
    )
    assert analysis.check_minty(operator, x, **options)
    assert analysis.check_regular(operator, x, **options)
    z = analysis.check_regular(hs.Affine(-operator.M, -operator.q), x, **options).witness
    assert (z.sum(), norm(z)) == (approx(0, abs=1e-6), approx(1))


def test_noise_variance_and_noisy_constants():
    stochastic_operator = hs.Stochastic(lambda x, rng: 3 * x + 1e9 + 0.5 * rng.standard_normal(8))
    assert analysis.noise_variance(stochastic_operator, np.ones(8)) == approx(2, rel=0.05)
    assert analysis.noise_variance(evaluate_rotation, [1, 2]) == 0
    constants = analysis.constants(stochastic_operator, np.ones(8))
    assert (constants.kind, constants.lipschitz, constants.modulus) == (
        "estimates",
        approx(3, 0.01),
        approx(3, 0.01),
    )


def minimize_on_simplex(form):
    """The minimum of w'Fw over weights w, from the optimality conditions on every support."""
    n, values = len(form), []
    for support_mask in range(1, 2**n):
        support = [i for i in range(n) if support_mask >> i & 1]
        weights = np.linalg.solve(form[np.ix_(support, support)], np.ones(len(support)))
        if (weights * weights.sum() > 0).all():
            values.append(1 / weights.sum())
    return min(values)


@pytest.mark.parametrize("shape", ["orthant", "rotated orthant", "simplex"])
@given(seed=seeds, is_affine=st.booleans())
def test_regularity_at_a_vertex_is_copositivity(shape, seed, is_affine):
    rng = np.random.default_rng(seed)
    Q, x = np.linalg.qr(rng.normal(size=(5, 5)))[0], np.eye(5)[0] * (shape == "simplex")
    domain, edges = {
        "orthant": (hs.NonNegative(), np.eye(5)),
        "rotated orthant": (lambda y: Q @ np.maximum(y @ Q, 0), Q),
        "simplex": (hs.Simplex(), np.eye(5)[:, 1:] - x[:, None]),
    }[shape]
    form = rng.normal(0.4, 1, (edges.shape[1],) * 2) + 0.5 * np.eye(edges.shape[1])
    M = np.linalg.pinv(edges).T @ form @ np.linalg.pinv(edges)
    operator = hs.Affine(M, -M @ x) if is_affine else lambda y: M @ (y - x)
    regularity = analysis.check_regular(operator, x, domain=domain)
    assert regularity.holds is bool(minimize_on_simplex(form + form.T) > 0)
    if not regularity:
        assert regularity.witness @ M @ regularity.witness < 0
        assert (np.linalg.pinv(edges) @ regularity.witness > -1e-9).all()


@pytest.mark.parametrize("n", [3, 400, 100_000])
def test_regularity_keeps_sparse_jacobian_sparse(n):
    J = sparse.diags_array([-1, 2, 1], offsets=[-1, 0, 1], shape=(n, n), dtype=int)
    assert analysis.check_regular(lambda x: J @ x, np.zeros(n), jacobian=J)
    assert analysis.check_regular(lambda x: -J @ x, np.zeros(n), jacobian=-J).holds is False


def test_regularity_edge_cases():
    def get_regularity(operator, x=(0, 0), **options):
        return analysis.check_regular(operator, x, **options).holds

    assert get_regularity(hs.Affine([[1, 10], [0, 1]])) is False  # though both eigenvalues are 1
    assert get_regularity(hs.Affine([[0, 1], [-1, 0]])) is False
    assert get_regularity(evaluate_rotation) is None
    assert get_regularity(evaluate_rotation, jacobian=lambda x: [[0, 1], [-1, 0]]) is False
    assert get_regularity(lambda x: x**3) is None
    assert get_regularity(lambda x: np.sign(x) * x**2) is None
    # On a ball's boundary the cone is a half-space, so the normal direction counts too.
    for curvature in 1, -1:
        operator = hs.Affine(np.diag([curvature, 1]), [-5, 0])
        assert get_regularity(operator, [1, 0], domain=hs.Ball()) is (curvature > 0)
    large_operator = hs.Affine(3 - 2 * np.eye(40))
    assert get_regularity(large_operator, np.zeros(40), domain=hs.NonNegative()) is True
    assert (
        get_regularity(large_operator, np.zeros(40), domain=hs.Box(np.r_[-1, np.zeros(39)], 1))
        is False
    )


def test_step_sizes():
    limits = [analysis.step_limit(method, 2, 1) for method in ("fb", "EG", hs.PEG(), "og", "rg")]
    assert_allclose(limits, [0.5, 0.5, 0.25, 0.25, 0.5 / (1 + math.sqrt(2))])
    assert analysis.step_limit(hs.methods.FBF(), 4) == 0.25
    assert analysis.decay_schedule(3, 0.5) == hs.Decay(4, 48)
    assert analysis.averaging_step(1, variance=4, radius=6, iterations=150) == approx(0.1)
    local = analysis.local_schedule(1, radius=1, field_bound=2, variance=0.5, failure=0.1)
    assert (local.gamma, local.b) == (2, approx(4 * 20 * 16 / 0.1))


STOCHASTIC_OPERATOR = hs.Stochastic(lambda x, rng: x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: analysis.restricted_error(evaluate_rotation, [1, 0]), "radius is required"),
        (lambda: analysis.stampacchia_gap(abs, [1, 0], domain=hs.SecondOrderCone()), "unbounded"),
        (lambda: analysis.restricted_error(evaluate_rotation, [1, 0], radius=-1), "radius must be"),
        (lambda: analysis.restricted_error(abs, [1, 0], radius=1, center=[0, 0, 0]), "center has"),
        (
            lambda: analysis.restricted_error(abs, 5, radius=1, domain=hs.Box(4, 6)),
            "does not intersect",
        ),
        (lambda: analysis.tangent_residual(STOCHASTIC_OPERATOR, [1, 0]), "stochastic"),
        (lambda: analysis.natural_residual(evaluate_rotation, [np.nan, 0]), "^x contains NaN"),
        (lambda: analysis.natural_residual(np.log, -1.0), "value at x contains NaN"),
        (
            lambda: analysis.check_regular(evaluate_rotation, [0, 0], jacobian=np.eye(3)),
            "jacobian has",
        ),
        (lambda: analysis.noise_variance(STOCHASTIC_OPERATOR, 0, samples=1), "samples must be"),
        (lambda: analysis.step_limit("adam", 1), "method must be"),
        (lambda: analysis.decay_schedule(1, 2), "modulus cannot exceed"),
        (lambda: analysis.decay_schedule(2, 1, gamma=1), "gamma must exceed"),
    ],
)
def test_invalid_argument_is_named_in_error(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
