"""A wrong projection, gradient or Jacobian never gives success, and a correct one always may."""

import math
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import LinearConstraint, NonlinearConstraint

import halfstep as hs


@pytest.mark.parametrize(
    "project",
    [
        lambda x: np.minimum(x, 0.5 + x[::-1] / 2),
        lambda x: np.sign(x) * np.maximum(abs(x) - 0.1, 0),
        lambda x: x / 2,
    ],
)
def test_non_idempotent_projection_is_rejected(project):
    with suppress(ValueError):
        result = hs.solve(lambda x: x - 2, [0, 0], domain=project, max_calls=2000)
        assert not result.success or np.allclose(project(result.x), result.x, rtol=1e-4)


def test_non_idempotent_projection_error_names_the_entry():
    with pytest.raises(ValueError, match=r"not idempotent: .* entry 1 from 4 to 2"):
        hs.solve(lambda x: x - [0, 4], [0, 8], domain=lambda x: x / 2)


def test_membership_test_as_domain_is_rejected():
    with pytest.raises(ValueError, match="returned Booleans"):
        hs.solve(lambda x: x - 0.3, np.zeros(2), domain=lambda x: x >= 0)


@pytest.mark.parametrize(("dtype", "center"), [(float, 0), (float, 1e9), (np.float32, 100)])
def test_exact_projection_and_penalty_prox_are_accepted(dtype, center):
    target = np.array([3, 4], dtype) + center
    assert hs.solve(lambda x: x - target, 0 * target, domain=hs.Ball(2, center).prox).success
    penalty = SimpleNamespace(prox=hs.L1().prox)
    assert hs.solve(lambda x: x - target, 0 * target, penalty=penalty).success


def solve_on_disc(scales, target=(3, 4), xp=np):
    disc = NonlinearConstraint(lambda x: x @ x, -np.inf, 1, jac=lambda x: scales * x)
    return hs.solve(lambda x: x - xp.asarray(target), xp.zeros(2), constraints=disc)


@pytest.mark.parametrize("target", [(3, 4), (0.3, 0.4)])
def test_incorrect_constraint_jacobian_is_rejected(target):
    assert solve_on_disc(2, target).success
    with pytest.raises(ValueError, match=r"constraints\[0\].jac .* slope .* differences give"):
        solve_on_disc(np.array([2, 1]), target)


def test_large_correct_row_does_not_mask_an_incorrect_row():
    rows = NonlinearConstraint(
        lambda x: [x @ x, 1e6 * x[0]], -np.inf, [1, 1e7], jac=lambda x: [[2, 1] * x, [1e6, 0]]
    )
    with pytest.raises(ValueError, match="jac is not the Jacobian"):
        hs.solve(lambda x: x - [3, 4], [0, 0], constraints=rows)


def solve_separable_minmax(f, gradient, x0, **options):
    return hs.solve_minmax(
        lambda x, y: f(x).sum() - y @ y / 2,
        x0,
        x0,
        gradients=lambda x, y: (gradient(x), -y),
        **options,
    )


CORRECT_GRADIENTS = {
    "zero gradient": (lambda x: (x - 1) ** 2, lambda x: 2 * (x - 1), 0, None),
    "large constant": (lambda x: 1e15 + (x - 1) ** 2, lambda x: 2 * (x - 1), 0, None),
    "cancellation": (lambda x: np.exp(x) - 1 - x, np.expm1, 1, None),
    "hidden constant": (lambda x: (1e6 + x * x) - 1e6 - 2 * x, lambda x: 2 * x - 2, 0, None),
    "float32 loss": (lambda x: np.float32(x * x) - 2 * x, lambda x: 2 * x - 2, 0, None),
    "kink": (lambda x: abs(x) + (x - 2) ** 2, lambda x: np.sign(x) + 2 * (x - 2), 0, None),
    "kink on a bound": (lambda x: abs(x) + x, lambda x: np.sign(x) + 1, 0, hs.Box(0)),
    "infinite curvature": (lambda x: x**1.5 + x, lambda x: 1.5 * x**0.5 + 1, 1, hs.Box(0)),
    "logarithm": (lambda x: x - np.log(x), lambda x: 1 - 1 / x, 1e-3, hs.Box(1e-9)),
    "exception": (lambda x: 1e9 + x - [*map(math.log, x)], lambda x: 1 - 1 / x, 1, None),
    "simplex": (lambda x: x @ [1, 2] + x * x, lambda x: [2, 4] + 2 * x, 0, hs.Simplex()),
    "ball": (lambda x: (x - 3) ** 2, lambda x: 2 * (x - 3), 0, hs.Ball()),
    "oscillation": (
        lambda x: x + np.sin(1e4 * x) / 2e4,
        lambda x: 1 + np.cos(1e4 * x) / 2,
        0,
        hs.Box(0),
    ),
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", CORRECT_GRADIENTS)
def test_correct_gradient_is_accepted(name, dtype):
    f, gradient, start, domain = CORRECT_GRADIENTS[name]
    result = solve_separable_minmax(f, gradient, np.full(2, start, dtype), domain_x=domain)
    assert result.success, result.message


@pytest.mark.parametrize(
    "f", [lambda x: np.logaddexp(x - 1e9, 1e9 - x), lambda x: x * x / 2 - 1e9 * x + 5e17]
)
def test_correct_gradient_is_accepted_at_a_large_offset(f):
    is_quadratic = f(np.array(0.0)) > 1e10
    gradient = (lambda x: x - 1e9) if is_quadratic else (lambda x: np.tanh(x - 1e9))
    assert solve_separable_minmax(f, gradient, np.full(2, 1e9 + 1)).success


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("domain", [None, hs.Box(0, 0.5), hs.Ball(0.5)])
@pytest.mark.parametrize("gradient", [lambda x: 2 * x - 1, lambda x: x - 1, lambda x: 3 * x - 2])
def test_incorrect_gradient_is_rejected(gradient, domain, dtype):
    with pytest.raises(ValueError, match=r"gradients\[0\] .* slope .* differences give"):
        solve_separable_minmax(
            lambda x: (x - 1) ** 2, gradient, np.zeros(2, dtype), domain_x=domain
        )


@pytest.mark.parametrize(("constant", "scale"), [(1e9, 1), (0, 1e9), (0, 1e-9)])
def test_incorrect_gradient_is_rejected_at_any_scale(constant, scale):
    with pytest.raises(ValueError, match="gradients"):
        solve_separable_minmax(
            lambda x: constant + (x - scale) ** 2, lambda x: 2 * x - scale, np.full(2, scale / 4)
        )


def test_incorrect_gradient_of_an_asymptotically_linear_loss_is_rejected():
    with pytest.raises(ValueError, match="gradients"):
        solve_separable_minmax(
            lambda x: np.hypot(1, x - 1000),
            lambda x: (x - 1000) / np.hypot(1, x - 1000) + 0.2,
            np.full(1, 1000.0),
        )


def test_nash_gradients_are_tested_for_each_player_without_extra_calls():
    points = []

    def compute_gradients(a, b, slope=2):
        points.append((a, b))
        return 2 * a + b - 1, slope * b - a

    costs, x0 = [lambda a, b: a * a + a * b - a, lambda a, b: b * b - a * b], np.zeros(2)
    result = hs.solve_nash(costs, x0, gradients=compute_gradients, convex=True)
    assert result.calls == len(points) == hs.solve(lambda x: compute_gradients(*x), x0).calls
    with pytest.raises(ValueError, match=r"gradients\[1\] does not match costs\[1\]"):
        hs.solve_nash(costs, x0, gradients=lambda a, b: compute_gradients(a, b, slope=1))
    with pytest.raises(ValueError, match="gradients"):
        hs.solve_nash(lambda x: x * (x.sum() - 1), np.zeros(50), gradients=lambda x: 2 * x - 1)


def test_torch_gradients_are_tested():
    torch = pytest.importorskip("torch")
    t, x0 = torch.ones(2, requires_grad=True), torch.zeros(2)
    assert solve_separable_minmax(lambda x: (x - t) ** 2, lambda x: 2 * (x - t), x0).success
    with pytest.raises(ValueError, match="gradients"):
        solve_separable_minmax(lambda x: (x - t) ** 2, lambda x: 2 * x - t, x0)


def test_traced_solve_fails_for_the_incorrect_members_only():
    jax = pytest.importorskip("jax")
    jnp = jax.numpy

    def solve(scales):
        disc = NonlinearConstraint(
            lambda z: z[0] @ z[0], -np.inf, 1, jac=lambda z: jnp.r_[2 * scales[0] * z[0], 0, 0]
        )
        return solve_separable_minmax(
            lambda x: (x - 3) ** 2,
            lambda x: 2 * x - 6 * scales[1],
            jnp.zeros(2),
            domain_x=lambda x: jnp.minimum(x, scales[2] * x),
            constraints=disc,
            step_size=0.03,  # compiles faster than the default method
        )

    result = jax.jit(jax.vmap(solve))(1 - 0.25 * jnp.eye(4, 3, k=-1))
    assert_array_equal(result.success, [True, False, False, False])
    assert_allclose(result.x[0], 0.5**0.5, rtol=1e-3)


def test_feasibility_test_accepts_problems_without_finite_rows():
    unbounded_row = LinearConstraint([1, 1], -np.inf, np.inf)
    result = hs.solve(lambda x: 1 + 0 * x, [0, 0], constraints=unbounded_row, max_calls=3000)
    assert result.status not in (hs.Status.CONVERGED, hs.Status.INFEASIBLE)
