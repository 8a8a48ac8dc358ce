"""Solves under the transforms of torch.func and in inference mode."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import NonlinearConstraint

import halfstep as hs

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script:FutureWarning")  # forward mode's

M = torch.tensor([[2.0, 1, 0], [-1, 2, 1], [0, -2, 1]], dtype=torch.float64)
PARAMETERS = torch.tensor([1.0, 0.7, -3], dtype=torch.float64)
START = torch.zeros(3, dtype=torch.float64)
SOLVES = {
    "operator": lambda t: hs.solve(lambda x: M @ x + x**3 - t, START, domain=hs.NonNegative()).x,
    "affine": lambda t: hs.solve_lcp(M * t[0], -t).x,
    "scalar radius": lambda t: hs.solve(lambda x: M @ x - 5, START, domain=hs.Ball(t[1])).x,
    "gradient": lambda t: hs.solve(hs.gradient(lambda x: (x**4 + (x - t) ** 2).sum()), START).x,
    "nested transform": lambda t: (
        hs.solve(torch.func.grad(lambda x: (x - t).cosh().sum()), START).x
    ),
    "constraint": lambda t: (
        hs.solve(
            lambda x: M @ x - t, START, constraints=NonlinearConstraint(lambda x: x @ x, -np.inf, 1)
        ).x
    ),
    "polyhedron": lambda t: hs.solve(lambda x: M @ x - t, START, domain=HALF_SPACE).x,
    "game": lambda t: hs.solve_game(torch.diag(t**2)).strategies[0],
}
HALF_SPACE = hs.Polyhedron(-np.ones((1, 3)), np.zeros(1))


@pytest.mark.parametrize("name", SOLVES)
def test_transforms_match_finite_differences(name):
    solve, steps = SOLVES[name], 1e-4 * torch.eye(3, dtype=torch.float64)
    expected = torch.stack([solve(PARAMETERS + h) - solve(PARAMETERS - h) for h in steps], 1) / 2e-4
    assert expected.abs().max() > 0.1
    gradient = torch.func.grad(lambda t: solve(t)[0])(PARAMETERS)
    _, tangent = torch.func.jvp(solve, (PARAMETERS,), (PARAMETERS,))
    assert_allclose(gradient, expected[0], atol=1e-3)
    assert_allclose(tangent, expected @ PARAMETERS, atol=1e-3)
    with torch.no_grad():
        for differentiate in torch.func.jacrev, torch.func.jacfwd:
            assert_allclose(differentiate(solve)(PARAMETERS), expected, atol=1e-3)


def test_transforms_work_beyond_the_size_of_a_dense_system():
    t = torch.linspace(1, 8, 20_000, dtype=torch.float64)

    def solve(t):
        return hs.solve(lambda x: x**3 - t, torch.ones_like(t)).x

    expected = t ** (-2 / 3) / 3
    assert_allclose(torch.func.grad(lambda t: solve(t).sum())(t), expected, rtol=1e-5)
    assert_allclose(torch.func.jvp(solve, (t,), (t,))[1], t * expected, rtol=1e-5)


@pytest.mark.parametrize("outer", ["jacrev", "jacfwd"])
def test_second_derivatives_raise(outer):
    gradient = torch.func.grad(lambda t: SOLVES["operator"](t).sum())
    with pytest.raises(NotImplementedError, match="only first derivatives"):
        getattr(torch.func, outer)(gradient)(PARAMETERS)


@pytest.mark.parametrize("name", ["operator", "affine", "scalar radius", "game"])
def test_vmap_names_the_alternatives(name):
    with pytest.raises(TypeError, match=r"torch\.vmap.*Stack the problems"):
        torch.vmap(SOLVES[name])(PARAMETERS.expand(2, 3))


@pytest.mark.parametrize("name", SOLVES)
def test_inference_mode_gives_the_same_solution(name):
    expected = SOLVES[name](PARAMETERS)
    with torch.inference_mode():
        assert_allclose(SOLVES[name](PARAMETERS + 0), expected, atol=1e-7)


def test_detached_objective_raises_in_inference_mode():
    with torch.inference_mode(), pytest.raises(ValueError, match="no autograd history"):
        hs.solve(hs.gradient(lambda x: (x.detach() - 1).square().sum()), START)


def test_private_names_of_pytorch_exist():
    source = "".join(path.read_text("utf-8") for path in Path(hs.__file__).parent.rglob("*.py"))
    source = re.sub(r"(?<!\w)functorch\.", "torch._C._functorch.", source)
    names = set(re.findall(r"\btorch\.((?:\w+\.)*_\w+(?:\.\w+)*)", source))
    assert {"_foreach_add_", "_C._functorch.get_unwrapped", "utils._pytree"} <= names
    for name in names:
        functools.reduce(getattr, name.split("."), torch)
