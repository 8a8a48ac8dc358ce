"""A finished solve holds no reference cycle, so the user's data is freed with the result."""

import numpy as np
import pytest
from helpers import build_monotone_affine
from references import assert_freed
from scipy import sparse
from scipy.optimize import LinearConstraint, NonlinearConstraint

import halfstep as hs
from halfstep import Status

SIZE = 30


def build_stiff_matrix(size=SIZE):
    return 2 * np.eye(size) - np.eye(size, k=1) - np.eye(size, k=-1)


def build_badly_scaled_matrix():
    factors = np.geomspace(1, 1e3, 300)
    return factors[:, None] * build_monotone_affine(0, 300)[0] * factors


def build_ill_conditioned_matrix():
    """Rescaling does not help, because its eigenvectors are dense."""
    Q = np.linalg.qr(np.random.default_rng(0).normal(size=(SIZE, SIZE)))[0]
    return Q * np.geomspace(1e-6, 1, SIZE) @ Q.T


def build_identity_matrix():
    return np.eye(SIZE)


def interrupt(progress):
    raise KeyboardInterrupt


# The matrix, the options of `solve`, and text that the log must show.
SOLVE_CASES = {
    "steps": (build_identity_matrix, {}, "converged"),
    "polishing": (build_ill_conditioned_matrix, {"domain": hs.Box(0, 1e12)}, "Newton's method"),
    "relaxation": (build_ill_conditioned_matrix, {"domain": hs.Ball(1e6)}, "Interior relaxation"),
    "polishing on a ball": (
        build_ill_conditioned_matrix,
        {"domain": hs.Ball(1e6), "method": "newton"},
        "Newton's method",
    ),
    "rescaling": (build_badly_scaled_matrix, {}, "Rescaling: restart with new scaling"),
    "constraints": (
        build_stiff_matrix,
        {"constraints": LinearConstraint(np.ones(SIZE), ub=1)},
        "converged",
    ),
    "infeasible constraints": (
        build_identity_matrix,
        {"domain": hs.NonNegative(), "constraints": LinearConstraint(np.ones(SIZE), ub=-1)},
        "infeasible",
    ),
    "divergence": (lambda: -np.eye(2), {"method": "fb", "step_size": 1}, "diverged"),
    "no solution": (lambda: np.zeros((2, 2)), {}, "test not passed"),
    "call limit": (build_stiff_matrix, {"max_calls": 20}, "max_calls"),
    "interrupt": (build_stiff_matrix, {"callback": interrupt}, "interrupted"),
    "named method": (build_identity_matrix, {"method": "eg", "step_size": 0.5}, "converged"),
    "average": (
        build_identity_matrix,
        {"step_size": hs.Decay(1, 3), "point": "average", "max_iterations": 50},
        "max_iterations",
    ),
}


@pytest.mark.parametrize("is_affine", [False, True], ids=["function", "affine"])
@pytest.mark.parametrize("name", SOLVE_CASES)
def test_solve_frees_operator(name, is_affine, caplog):
    build_matrix, options, expected_text = SOLVE_CASES[name]

    def solve_problem():
        M = build_matrix()
        operator = hs.Affine(M, -np.ones(len(M))) if is_affine else lambda x: M @ x - 1
        return M, operator, hs.solve(operator, np.zeros(len(M)), verbose=True, **options)

    assert_freed(solve_problem)
    assert expected_text in caplog.text


@pytest.mark.parametrize(
    "build_matrix",
    [lambda: 2 * np.eye(700), lambda: sparse.csr_array(build_stiff_matrix(400))],
    ids=["mixed precision", "sparse"],
)
def test_solve_lcp_frees_matrix(build_matrix):
    def solve_problem():
        M = build_matrix()
        assert hs.solve_lcp(M, -np.ones(M.shape[0])).success
        return [M]

    assert_freed(solve_problem)


def test_solve_frees_jacobian_and_constraint_functions():
    def solve_problem():
        M = build_stiff_matrix()
        functions = lambda x: M @ x - 1, lambda x: M, lambda x: x @ M @ x, lambda x: 2 * M @ x
        constraint = NonlinearConstraint(functions[2], -np.inf, 1, jac=functions[3])
        options = {"jacobian": functions[1], "constraints": constraint}
        assert hs.solve(functions[0], np.zeros(SIZE), **options).success
        return M, *functions

    assert_freed(solve_problem)


@pytest.mark.parametrize("options", [{}, {"step_size": 0.1}], ids=["default", "named method"])
def test_stochastic_solve_frees_sample_function(options):
    def solve_problem():
        M = np.eye(3)

        def sample(x, rng):
            return M @ x - 1 + rng.normal(size=3)

        result = hs.solve(hs.Stochastic(sample), np.zeros(3), max_calls=500, rng=0, **options)
        assert result.status == Status.MAX_CALLS
        return M, sample

    assert_freed(solve_problem)


@pytest.mark.parametrize("term_count", [3, 200])
def test_finite_sum_solve_frees_term_function(term_count):
    def solve_problem():
        A = np.random.default_rng(0).normal(size=(term_count, 2))

        def evaluate_term(x, i):
            return A[i] * (A[i] @ x - 1)

        assert hs.solve(hs.FiniteSum(evaluate_term, term_count), np.zeros(2), rng=0).success
        return A, evaluate_term

    assert_freed(solve_problem)


def test_solve_minmax_frees_loss(library):
    def solve_problem():
        M = library.array([[2, 1], [0, 2]])

        def compute_loss(x, y):
            return x @ x + x @ M @ y - y @ y + x[0]

        start = library.array([1, 1])
        assert hs.solve_minmax(compute_loss, start, start).success
        return M, compute_loss

    assert_freed(solve_problem)


@pytest.mark.parametrize(
    ("player_count", "size"), [(1, 5), (1, 150), (2, 6)], ids=["small", "large", "general sum"]
)
def test_solve_game_frees_payoffs(player_count, size):
    def solve_problem():
        rng = np.random.default_rng(0)
        payoffs = [rng.normal(size=(size, size)) for _ in range(player_count)]
        game = hs.Game(*payoffs)
        assert hs.solve_game(game, rng=0).success
        return game, *payoffs

    assert_freed(solve_problem)


@pytest.mark.parametrize("has_cost_function", [False, True], ids=["BPR", "function"])
def test_solve_traffic_frees_network(has_cost_function):
    def solve_problem():
        times = np.array([1.0, 2.0, 1.0])

        def compute_costs(flows):
            return times * (1 + flows**2)

        links = {"free_flow_time": times, "capacity": 1}
        links = {"cost": compute_costs} if has_cost_function else links
        network = hs.Network([1, 1, 2], [2, 2, 3], {(1, 3): 5}, **links)
        assert hs.solve_traffic(network).success
        return times, compute_costs, network

    assert_freed(solve_problem)
