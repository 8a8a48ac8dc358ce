"""The PDHG step, and its selection by `solve`."""

import numpy as np
import pytest
from scipy import sparse

import halfstep as hs
from halfstep.backend import NUMPY_BACKEND
from halfstep.methods.pdhg import HalpernState, take_pdhg_step
from halfstep.problems.games.zero_sum.simplices import SimplexSaddleProblem
from halfstep.solver import bilinear, default
from halfstep.solver.building import ProblemStatement, build_problem
from halfstep.solver.counter import CallCounter
from halfstep.solver.strategies.bilinearity import BilinearitySwitch

SIMPLICES = hs.Product(hs.Simplex(), hs.Simplex())


def build_skew_matrix(K):
    return sparse.block_array([[None, sparse.csr_array(K)], [sparse.csr_array(-K.T), None]])


def test_step_matches_chambolle_pock():
    rng = np.random.default_rng(0)
    A, x, y = rng.normal(size=(4, 6)), rng.dirichlet(np.ones(4)), rng.dirichlet(np.ones(6))
    stacked = np.r_[x, y, -A @ y, x @ A]
    state = HalpernState(stacked, stacked, step_size=0.2, max_step_size=1.0, primal_weight=2.0)
    first, second = take_pdhg_step(
        NUMPY_BACKEND, SimplexSaddleProblem(A, (np.ones(4), np.ones(6))), state
    )
    new_x = hs.Simplex().prox(x + 0.1 * A @ y)
    new_y = hs.Simplex().prox(y - 0.4 * (2 * new_x - x) @ A)
    np.testing.assert_allclose(np.r_[first.point, second.point], np.r_[new_x, new_y], atol=1e-14)
    np.testing.assert_allclose(
        np.r_[first.operator_value, second.operator_value], np.r_[-A @ new_y, new_x @ A]
    )


K = np.random.default_rng(1).normal(size=(7, 12))
OPERATORS = {
    "bilinear": (lambda x, y: (K @ y + 1, 2 - x @ K), 7),
    "curved in x": (lambda x, y: (K @ y + 1e-2 * x, -x @ K), 0),
    "curved in y": (lambda x, y: (K @ y, 1e-2 * y - x @ K), 0),
    "symmetric": (lambda x, y: (K @ y, x @ K), 0),
    "nonlinear": (lambda x, y: (K @ y**3, -(x**3) @ K), 0),
    "constant": (lambda x, y: (0 * x + 1, 0 * y + 1), 0),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_block_split_is_detected_from_feasible_points(name):
    evaluate_blocks, split_index = OPERATORS[name]

    def evaluate_operator(z):
        assert ((z >= 0) & (z <= 1)).all()
        return np.concatenate(evaluate_blocks(z[:7], z[7:]))

    start = np.random.default_rng(2).choice([0, 0.5, 1], 19)
    statement = ProblemStatement(evaluate_operator, start, domain=hs.Box(0, 1))
    problem = build_problem(statement, CallCounter())
    point = problem.project(start)._replace(operator_value=evaluate_operator(start))
    detection = bilinear.detect_bilinearity(problem, point)
    assert (len(detection[1].weights[0]) if detection else 0) == split_index
    assert problem.counter.calls <= (1 if name == "curved in x" else bilinear.MAX_CALL_COUNT)


def test_pdhg_halves_calls_on_affine_game(monkeypatch):
    A, start = np.random.default_rng(3).normal(size=(300, 300)), (np.ones(300), np.ones(300))
    operator = hs.Affine(build_skew_matrix(-A).toarray())
    result = hs.solve(operator, start, domain=SIMPLICES, tol=1e-4)
    x, y = result.x
    assert result.success
    assert (A @ y).max() - (x @ A).min() < 1e-4
    monkeypatch.setattr(default, "BilinearitySwitch", lambda: BilinearitySwitch(np.inf))
    assert not hs.solve(
        operator, start, domain=SIMPLICES, tol=1e-4, max_calls=2 * result.calls
    ).success


def build_denoising_problem(side_length=50):
    """Return the differences D and the image f of min |D u|_1 + 1.5 |u - f|_1."""
    difference, identity = (
        sparse.eye_array(side_length - 1, side_length, k=1)
        - sparse.eye_array(side_length - 1, side_length),
        sparse.eye_array(side_length),
    )
    D = sparse.vstack(
        [sparse.kron(difference, identity), sparse.kron(identity, difference)]
    ).tocsr()
    return D, np.random.default_rng(4).random(side_length**2)


def test_pdhg_solves_function_with_penalty():
    D, f = build_denoising_problem()  # in the variable u - f
    result = hs.solve(
        lambda z: (D.T @ z[1], -D @ (z[0] + f)),
        (0 * f, np.zeros(D.shape[0])),
        domain=hs.Product(hs.L1(1.5), hs.Box(-1, 1)),
        tol=1e-4,
        max_calls=4000,
    )
    correction, dual = result.x
    assert result.success
    feasible = dual / max(1, abs(D.T @ dual).max() / 1.5)
    primal = abs(D @ (correction + f)).sum() + 1.5 * abs(correction).sum()
    assert primal - feasible @ (D @ f) < 5e-3 * primal


@pytest.fixture
def pdhg_switches(monkeypatch):
    """Enable PDHG on small problems, and record each switch to it."""
    switches, detect_bilinearity = [], bilinear.detect_bilinearity

    def record_detection(*arguments):
        detection = detect_bilinearity(*arguments)
        switches.extend([1] * bool(detection))
        return detection

    monkeypatch.setattr(default, "BilinearitySwitch", lambda: BilinearitySwitch(1, 8, 25, 1))
    monkeypatch.setattr(bilinear, "detect_bilinearity", record_detection)
    return switches


def test_pdhg_runs_in_every_library(library, pdhg_switches):
    A = np.random.default_rng(5).normal(size=(40, 30))
    B, start = library.array(A), (library.array(np.ones(40)), library.array(np.ones(30)))
    result = hs.solve(lambda z: (-B @ z[1], z[0] @ B), start, domain=SIMPLICES)
    x, y = map(np.asarray, result.x)
    assert (result.success, pdhg_switches) == (True, [1])
    assert (A @ y).max() - (x @ A).min() < 1e-7


@pytest.mark.parametrize("max_calls", [100, 150, 151, 400])
def test_pdhg_counts_calls_and_respects_max_calls(pdhg_switches, max_calls):
    A, calls = np.random.default_rng(6).normal(size=(60, 60)), []

    def evaluate_operator(z):
        calls.append(1)
        return -A @ z[1], z[0] @ A

    result = hs.solve(
        evaluate_operator, (np.ones(60), np.ones(60)), domain=SIMPLICES, max_calls=max_calls
    )
    assert len(calls) == result.calls <= max_calls


def test_locally_bilinear_operator_is_solved(pdhg_switches):
    K = np.random.default_rng(7).normal(size=(40, 40)) * np.geomspace(1, 1e-2, 40)

    def evaluate_operator(z):
        x, y = z
        return K @ y + x - x.clip(-20, 20), 3 - x @ K

    result = hs.solve(evaluate_operator, (np.zeros(40), np.zeros(40)))
    assert (result.success, pdhg_switches) == (True, [1])
    assert abs(result.x[0]).max() > 20
    assert abs(np.concatenate(evaluate_operator(result.x))).max() <= result.threshold
