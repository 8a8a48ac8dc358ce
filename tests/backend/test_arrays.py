"""Array types and structures are preserved, and invalid input raises a descriptive error."""

import pickle
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
from helpers import build_monotone_affine, compute_lcp_residual
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import halfstep as hs
from halfstep.backend import get_namespace

M, q = build_monotone_affine(0)
B = np.array([[2.0, -1], [-1, 1]])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(), (2, 1, 3)])
def test_solve_preserves_type_shape_and_dtype(library, dtype, shape):
    x0 = library.array(np.full(shape, 3), dtype)

    def operator(x, target):
        assert (get_namespace(x), x.shape, x.dtype) == (get_namespace(x0), x0.shape, x0.dtype)
        return x**3 + x - target

    result = hs.solve(operator, x0, args=(2,), domain=hs.Box(0, 5))
    assert result.success
    assert (type(result.x), result.x.shape, result.x.dtype) == (type(x0), x0.shape, x0.dtype)
    assert_allclose(result.x, 1, rtol=1e-4 if dtype == "float32" else 1e-7)
    assert_array_equal(x0, 3)


class Players(NamedTuple):
    row: object
    column: object


def test_solve_preserves_nested_structures_and_mixed_dtypes(library):
    payoff, uniform = library.array(B), library.array([0.5, 0.5])
    x0 = {"game": Players(uniform, uniform), "rest": [library.array([[5]], "float32"), 7]}

    def operator(z):
        (row, column), (matrix, number) = z["game"], z["rest"]
        return {"rest": [matrix - 1, number - 2], "game": (-payoff @ column, row @ payoff)}

    domain = hs.Product(game=hs.Product(hs.Simplex(), hs.Simplex()), rest=None)
    result = hs.solve(operator, x0, domain=domain)
    assert result.success
    assert isinstance(result.x["game"], Players)
    assert_allclose(np.stack(result.x["game"]), [[0.4, 0.6]] * 2, atol=1e-4)
    assert result.x["rest"][0].dtype == x0["rest"][0].dtype
    assert float(result.x["rest"][1]) == pytest.approx(2, abs=1e-4)


@pytest.mark.parametrize("payoff", [B * 1e-9, B * 1e9, B + 1e8])
def test_strategies_are_invariant_to_payoff_scale_and_offset(payoff):
    start = np.array([1.0, 0]), np.array([0, 1.0])
    result = hs.solve(
        lambda z: (-payoff @ z[1], z[0] @ payoff), start, domain=(hs.Simplex(), hs.Simplex())
    )
    assert result.success
    assert_allclose(result.x, [[0.4, 0.6]] * 2, atol=1e-6)


@pytest.mark.parametrize("x0", [[0, 0], (0, 0), np.zeros(2, int), np.zeros(4)[::2]])
def test_sequence_x0_converts_to_float_vector(x0):
    assert_allclose(hs.solve(lambda x: x - 0.5, x0).x, np.full(2, 0.5), strict=True)


@pytest.mark.parametrize("options", [{}, {"method": "og", "step_size": 0.3}])
def test_operator_may_reuse_buffer_or_overwrite_argument(options):
    buffer, x0 = np.empty(6), np.ones(6)
    x0.flags.writeable = False

    def evaluate_in_place(x):
        np.add(M @ x, q, out=buffer)
        x[:] = np.nan
        return buffer

    assert_array_equal(
        hs.solve(evaluate_in_place, x0, **options).x, hs.solve(hs.Affine(M, q), x0, **options).x
    )


def test_solution_does_not_alias_x0():
    x0 = np.ones(2)
    assert not np.shares_memory(hs.solve(lambda x: x - 1, x0).x, x0)


@pytest.mark.parametrize(
    "convert_matrix",
    [np.array, np.ndarray.tolist, sparse.csc_array, sparse.coo_matrix, aslinearoperator],
)
def test_lcp_accepts_dense_sparse_and_linear_operator_matrices(convert_matrix):
    result = hs.solve_lcp(convert_matrix(M), q[:, None])
    assert result.success
    assert result.x.dtype == np.float64
    assert compute_lcp_residual(M, q, result.x) < 1e-7
    assert_allclose(hs.Affine(convert_matrix(M), q)(q), M @ q + q)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_lcp_preserves_array_library_and_dtype(library, dtype):
    q_array = library.array(q, dtype)
    result = hs.solve_lcp(library.array(M, dtype), q_array)
    assert result.success
    assert (type(result.x), result.x.dtype) == (type(q_array), q_array.dtype)
    assert compute_lcp_residual(M, q, np.asarray(result.x)) < 1e-4


def test_torch_supports_autograd_operator_and_sparse_matrix():
    torch = pytest.importorskip("torch")

    def compute_gradient(x):
        x.requires_grad_()
        return torch.autograd.grad(torch.cosh(x - 1).sum(), x, create_graph=True)[0]

    x0 = torch.zeros(3, requires_grad=True)
    result = hs.solve(compute_gradient, x0, domain=hs.Box(0, torch.full((3,), 5.0)))
    assert result.success
    assert not result.x.requires_grad
    assert_allclose(result.x, 1, rtol=1e-4)
    assert (
        compute_lcp_residual(
            M, q, hs.solve_lcp(torch.tensor(M).to_sparse(), torch.tensor(q)).x.numpy()
        )
        < 1e-7
    )


def test_pickled_result_is_valid_warm_start():
    result = pickle.loads(pickle.dumps(hs.solve_lcp(M, q)))
    assert hs.solve_lcp(M, q, warm_start=result).iterations == 0


def test_import_defers_large_dependencies():
    code = "import sys, halfstep; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "torch", "numba", "matplotlib", "scipy", "rich"} & set(loaded_modules)


def build_nested_tuple(depth):
    tree = np.ones(1)
    for _ in range(depth):
        tree = (tree,)
    return tree


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ({"x0": [1, np.nan]}, ValueError, "x0 contains NaN"),
        ({"x0": []}, ValueError, "x0 is empty"),
        ({"x0": np.ones((0, 2))}, ValueError, "x0 is empty"),
        ({"x0": [[1, 2], [3]]}, ValueError, "x0 must be a rectangular"),
        ({"x0": "one"}, TypeError, "x0 must hold real numbers"),
        ({"x0": [1j]}, TypeError, "x0 must hold real numbers"),
        ({"x0": np.ones(2, "float16")}, TypeError, "x0 has dtype float16"),
        ({"x0": build_nested_tuple(5000)}, ValueError, "x0 is nested"),
        ({"operator": np.eye(2)}, TypeError, "operator must be.*Affine"),
        ({"operator": lambda x: x[:, None]}, ValueError, r"operator's value has shape \(2, 1\)"),
        ({"operator": lambda x: x.sum()}, ValueError, r"operator's value has shape \(\)"),
        ({"operator": lambda x: None}, TypeError, "operator's value.*None"),
        ({"operator": lambda x: 1j * x}, TypeError, "real numbers"),
        ({"operator": lambda z: {"b": 1}, "x0": {"a": 1}}, ValueError, r"keys \['a'\]"),
        ({"operator": hs.Affine(np.eye(3))}, ValueError, "2 entries, but M is 3 by 3"),
        ({"operator": hs.Stochastic(min), "rng": "a"}, TypeError, "rng"),
        ({"domain": hs.Simplex}, TypeError, r"Simplex\(\)"),
        ({"domain": (0, 1)}, TypeError, r"Box\(0, 1\)"),
        ({"domain": lambda x: x * np.nan}, ValueError, "projection of x0"),
        ({"penalty": abs}, TypeError, "penalty must be"),
        ({"method": "lemke"}, ValueError, "method must be one of.*'lemke'"),
        ({"method": hs.PEG}, TypeError, "instance"),
        ({"method": "peg"}, ValueError, "needs a step_size"),
        ({"step_size": -1}, ValueError, "step_size.*-1"),
        ({"step_size": "big"}, TypeError, "step_size.*'big'"),
        ({"step_size": lambda t: 0.3 - t / 10}, ValueError, r"step_size\(3\)"),
        ({"point": "average"}, ValueError, "needs a step_size"),
        ({"point": "mean", "step_size": 0.1}, ValueError, "point must be one of"),
        ({"tol": np.nan}, ValueError, "tol.*nan"),
        ({"atol": -1}, ValueError, "atol.*-1"),
        ({"x_scale": 0}, ValueError, "x_scale.*0"),
        ({"max_iterations": 2.5}, ValueError, "max_iterations.*2.5"),
        ({"max_calls": 0}, ValueError, "max_calls.*0"),
        ({"max_time": -1}, ValueError, "max_time.*-1"),
        ({"warm_start": np.ones(2)}, TypeError, "warm_start must be a Result"),
        ({"warm_start": hs.solve(lambda x: x, [0, 0, 0])}, ValueError, "warm_start.x has shape"),
        ({"callback": 1}, TypeError, "callback"),
        ({"maxiter": 5}, TypeError, "maxiter"),
    ],
)
def test_invalid_solve_argument_raises_descriptive_error(overrides, error, message):
    with pytest.raises(error, match=message):
        hs.solve(**{"operator": lambda x: x, "x0": [1, 2], **overrides})


@pytest.mark.parametrize(
    ("M", "q", "message"),
    [
        (np.ones((2, 3)), [1, 1], "M must be a square"),
        (np.eye(2), [1, 1, 1], "q has shape"),
        (np.eye(4), np.ones((2, 2)), "q has shape"),
        ([[1, np.inf], [0, 1]], [1, 1], "M contains NaN"),
        (sparse.csr_array([[np.nan]]), [1], "M contains NaN"),
        (np.eye(2), [1, np.nan], "q contains NaN"),
    ],
)
def test_invalid_lcp_raises_value_error(M, q, message):
    with pytest.raises(ValueError, match=message):
        hs.solve_lcp(M, q)


def test_iterate_validates_arguments_before_first_step():
    with pytest.raises(ValueError, match="step_size"):
        hs.iterate(abs, [1], method="peg", step_size=0)
