"""PyTorch solves on an accelerator: simulated on the CPU, and on a CUDA device if there is one."""

import functools
import importlib
from contextlib import nullcontext

import numpy as np
import pytest
from helpers import build_monotone_affine
from numpy.testing import assert_allclose
from scipy import sparse

import halfstep as hs
from halfstep.backend import get_backend
from halfstep.methods import METHODS
from halfstep.problems.games import device as game_device
from halfstep.solver.algorithms.anderson_peg import AndersonPEG
from halfstep.solver.loop import Chunk, Point, ProblemFunctions
from halfstep.solver.strategies.newton_polish import NewtonPolish

torch = pytest.importorskip("torch")
accelerator = importlib.import_module("reference.accelerator")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse:UserWarning")

SIZE = 200
RNG = np.random.default_rng(0)
BASIS = np.linalg.qr(RNG.normal(size=(SIZE, SIZE)))[0]
ILL_CONDITIONED = (BASIS * np.logspace(0, -5, SIZE)) @ BASIS.T
SOLUTION = np.maximum(RNG.normal(0.5, size=SIZE), 0)
CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, CUDA])])
def to_device(request, monkeypatch):
    monkeypatch.setattr(game_device, "is_on_device", lambda game: True)
    with accelerator.simulate_accelerator() if request.param == "cpu" else nullcontext():
        yield functools.partial(torch.asarray, device=request.param)


def to_torch_sparse(matrix):
    matrix = matrix.tocoo()
    return torch.sparse_coo_tensor(
        np.stack(matrix.coords), matrix.data, device="cpu"
    ).to_sparse_csr()


def build_grid_lcp(side):
    line = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
    M, wave = sparse.kronsum(line, line), np.sin(np.linspace(0, 5, side))
    solution = np.maximum(np.outer(wave, wave), 0).ravel()
    return M, 1e-3 * (solution == 0) - M @ solution, solution


@pytest.mark.parametrize("options", [{}, {"step_size": 1e-3}])
def test_steps_read_at_most_one_scalar_in_twenty_calls(to_device, options, monkeypatch):
    monkeypatch.setattr(NewtonPolish, "is_due", lambda *_: False)
    operator = hs.Affine(to_device(ILL_CONDITIONED), to_device(SOLUTION))
    options = options | {"domain": hs.Ball(1e9), "tol": 1e-14}

    def count_reads(max_iterations):
        with accelerator.count_operations() as counts:
            result = hs.solve(operator, 0 * operator.q, max_iterations=max_iterations, **options)
        assert result.iterations == max_iterations
        return counts["reads"]

    assert count_reads(254) - count_reads(130) <= (254 - 130) / 20


def test_game_reads_few_scalars_and_copies_no_matrix(to_device):
    payoffs = RNG.normal(size=(60, 50))
    with accelerator.count_operations() as counts:
        result = hs.solve_game(to_device(payoffs), tol=1e-4)
    x, y = (strategy.cpu().numpy() for strategy in result.strategies)
    assert (payoffs @ y).max() - (x @ payoffs).min() <= 1e-4 * np.ptp(payoffs)
    assert counts["reads"] <= 20 + result.calls / 20
    assert counts["entries_to_host"] == 0


@pytest.mark.parametrize("is_affine", [True, False])
def test_dense_newton_steps_and_certificate_stay_on_the_device(to_device, is_affine):
    M, solution = to_device(ILL_CONDITIONED), to_device(SOLUTION)
    q = 1.0 * (solution == 0) - M @ solution
    operator = hs.Affine(M, q) if is_affine else lambda x: M @ x + q + 1e-6 * (x**3 - solution**3)
    with accelerator.count_operations() as counts:
        result = hs.solve(operator, 0 * q, domain=hs.NonNegative())
    assert result.success
    assert result.calls < 300  # the steps alone need thousands
    assert_allclose(result.x.cpu(), SOLUTION, atol=1e-4)
    assert counts["entries_to_host"] <= 2 * SIZE


def test_float32_certificate_on_the_device_bounds_the_true_error(to_device):
    M, q = ILL_CONDITIONED.astype("float32"), -(ILL_CONDITIONED @ SOLUTION).astype("float32")
    result = hs.solve(hs.Affine(to_device(M), to_device(q)), to_device(0 * q))
    assert result.success
    assert_allclose(result.x.cpu(), np.linalg.solve(M.astype(float), -q), rtol=0.01, atol=5e-4)


def test_krylov_steps_stay_on_the_device(to_device, monkeypatch):
    monkeypatch.setattr("halfstep.solver.newton.costs.MAX_ANALYZED_SIZE", 0)
    M, q, solution = build_grid_lcp(70)
    with accelerator.count_operations() as counts:
        result = hs.solve_lcp(to_device(to_torch_sparse(M)), to_device(q))
    assert result.success
    assert result.iterations <= 256  # the products of the Krylov solves are calls, not iterations
    assert_allclose(result.x.cpu(), solution, atol=1e-5)
    assert counts["entries_to_host"] <= 2 * len(q)


@pytest.mark.parametrize("name", METHODS)
def test_named_methods_match_numpy(to_device, name):
    M, q = build_monotone_affine(0, n=6)
    step_size = None if hs.methods.get_traits(METHODS[name]).is_adaptive else 0.01
    options = {"method": name, "step_size": step_size, "tol": 0, "max_iterations": 40}
    expected = hs.solve(hs.Affine(M, q), np.ones(6), domain=hs.Simplex(), **options)
    M, q, x0 = map(to_device, (M, q, np.ones(6)))
    result = hs.solve(hs.Affine(M, q), x0, domain=hs.Simplex(), **options)
    assert_allclose(result.x.cpu(), expected.x, atol=1e-10)


def test_divergence_inside_a_chunk_is_reported(to_device):
    result = hs.solve(lambda x: x**3, to_device([3.0]), step_size=1.0)
    assert result.status == hs.Status.DIVERGED
    assert result.x.isfinite().all()


def test_default_step_is_one_graph_that_matches_numpy():
    M, q = build_monotone_affine(0, n=6)

    def run_steps(backend, compile_step=lambda step: step):
        affine, x0, maximum = (
            (backend.asarray(M), backend.asarray(q)),
            backend.zeros(6),
            backend.xp.maximum,
        )
        functions = ProblemFunctions(
            lambda x: affine[0] @ x + affine[1], lambda x, _: maximum(x, x0), None
        )
        algorithm = AndersonPEG(backend, memory_size=5)
        state = algorithm.init_state(functions, Point(x0, x0, 1.0, np.inf, affine[1]), 0.1)
        take_step = lambda state: algorithm.take_step(functions, state, Chunk(0, 0, 0))  # noqa: E731
        for _ in range(5):  # the seventh step converges, after which rounding decides the branches
            state = take_step(state)
        return compile_step(take_step)(state).inner.prox_input

    from torch.fx.experimental.proxy_tensor import make_fx

    with accelerator.simulate_accelerator():
        backend = get_backend("x", [torch.from_numpy(q)]).get_step_backend()
    # Tracing fails on any read of a tensor's value.
    traced = run_steps(backend, lambda step: lambda state: make_fx(step)(state) and step(state))
    assert_allclose(traced, run_steps(get_backend("x", [q])), atol=1e-12)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_sparse_matrices_of_both_libraries_are_polished_as_scipy_is(library):
    M, q, solution = build_grid_lcp(30)
    expected = hs.solve_lcp(M, q)
    if library == "torch":
        result = hs.solve_lcp(to_torch_sparse(M), torch.from_numpy(q))
    else:
        with pytest.importorskip("jax").enable_x64():
            from jax.experimental.sparse import BCOO

            matrix = BCOO.from_scipy_sparse(M)
            result = hs.solve_lcp(matrix, matrix.data[0] * 0 + q)
    assert result.success
    assert result.calls <= 1.2 * expected.calls
    assert_allclose(result.x, solution, atol=1e-4)
