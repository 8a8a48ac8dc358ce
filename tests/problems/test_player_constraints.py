import numpy as np
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint

import halfstep as hs

# Player 0 needs x <= y, which does not restrict player 1. Sharing it would give x = y = 2.
COSTS = [lambda x, y: (x - 3) ** 2, lambda x, y: (y - 1) ** 2]
BELOW = LinearConstraint([1, -1], ub=0)


def test_constraint_restricts_its_owner_only(library):
    result = hs.solve_nash(COSTS, library.array([0, 0]), player_constraints=[BELOW, None])
    assert result.success
    np.testing.assert_allclose(result.x, [1, 1], atol=1e-6)
    np.testing.assert_allclose(result.player_multipliers[0][0], [4], atol=1e-6)
    assert (result.multipliers, result.player_multipliers[1]) == ([], [])


def test_shared_and_own_constraints_and_warm_start():
    problem = {
        "constraints": LinearConstraint([0, 1], ub=0.5),
        "player_constraints": [[LinearConstraint([1, 0], lb=-5), BELOW], []],
    }
    result = hs.solve_nash(COSTS, [0, 0], **problem)
    np.testing.assert_allclose(result.x, [0.5, 0.5], atol=1e-6)
    multipliers = [*result.multipliers, *result.player_multipliers[0]]
    np.testing.assert_allclose(multipliers, [[1], [0], [5]], atol=1e-6)
    assert hs.solve_nash(COSTS, [0, 0], warm_start=result, **problem).iterations == 0


@pytest.mark.parametrize("jac", ["2-point", lambda z: [z[1], z[0]]])
def test_equality_may_be_nonlinear_in_the_other_players(jac):
    product = NonlinearConstraint(lambda z: z[0] * z[1], 2, 2, jac=jac)
    result = hs.solve_nash(COSTS, [0.5, 0.5], player_constraints=[product, None])
    assert result.success
    np.testing.assert_allclose(result.x, [2, 1], atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_each_player_plays_a_best_response(seed):
    """Each player projects a target on a ball whose centre the previous player moves."""
    targets = 3 * np.random.default_rng(seed).normal(size=(3, 2))
    costs = [
        lambda *x, i=i: ((x[i] - targets[i]) ** 2).sum() + x[i] @ x[i - 2] / 2 for i in range(3)
    ]
    balls = [
        NonlinearConstraint(lambda x, i=i: ((x[i] - x[i - 1] / 2) ** 2).sum(), -np.inf, 1)
        for i in range(3)
    ]
    result = hs.solve_nash(costs, np.zeros((3, 2)), player_constraints=balls)
    assert result.success
    for i, x in enumerate(result.x):
        centre = result.x[i - 1] / 2
        offset = targets[i] - result.x[i - 2] / 4 - centre
        np.testing.assert_allclose(x, centre + offset / max(1, np.linalg.norm(offset)), atol=1e-5)


def test_equilibria_need_not_be_isolated():
    budget = LinearConstraint([1, 1], ub=1)
    costs = [lambda x, y: (x - 1) ** 2, lambda x, y: (y - 0.5) ** 2]
    result = hs.solve_nash(costs, [0, 0], player_constraints=[budget, budget])
    assert result.success
    assert result.x.sum() == pytest.approx(1)
    assert 0.5 - 1e-6 <= result.x[0] <= 1 + 1e-6


@pytest.mark.parametrize("owner", [0, 1])
def test_only_own_constraints_excuse_negative_curvature(owner):
    """Player 0 is at a maximum. The equality x = y holds them there only if it is their own."""
    costs = [lambda x, y: (x**2 - 1) ** 2, lambda x, y: y**2]
    constraints = [None, None]
    constraints[owner] = LinearConstraint([1, -1], 0, 0)
    result = hs.solve_nash(costs, [0, 0], player_constraints=constraints, deviation_radius=0.5)
    assert result.success
    np.testing.assert_allclose(abs(result.x), [owner, owner], atol=1e-6)
    np.testing.assert_allclose(result.gains, 0, atol=1e-8)


def test_deviation_ignores_the_other_players_constraints():
    costs = [lambda x, y: x**2 - 2 * x**4, lambda x, y: y**2]
    constraints = [None, LinearConstraint([1, -1], 0, 0)]
    result = hs.solve_nash(costs, [0, 0], player_constraints=constraints, deviation_radius=1)
    np.testing.assert_allclose(result.gains, [1, 0], atol=1e-4)


def test_linear_costs_are_not_mistaken_for_a_saddle_point_problem():
    constraints = [LinearConstraint([1, 0.5], ub=2), LinearConstraint([0.25, 1], ub=2.25)]
    costs = [lambda x, y: -x, lambda x, y: -y]
    result = hs.solve_nash(costs, [0, 0], player_constraints=constraints)
    assert result.success
    np.testing.assert_allclose(result.x, [1, 2], atol=1e-6)


def test_incompatible_constraints_are_infeasible():
    constraints = [LinearConstraint([1, -1], lb=1), LinearConstraint([-1, 1], lb=1)]
    result = hs.solve_nash(COSTS, [0, 0], player_constraints=constraints)
    assert result.status is hs.Status.INFEASIBLE


@pytest.mark.parametrize(
    ("constraints", "error", "cause"),
    [
        (BELOW, TypeError, "player_constraints must be a list"),
        ([BELOW], ValueError, "has 1 entries for 2 players"),
        ([None, LinearConstraint([1], ub=0)], ValueError, r"player_constraints\[1\].A has shape"),
        ([[BELOW, 3], None], TypeError, r"player_constraints\[0\]\[1\] must be SciPy's"),
        ([NonlinearConstraint(lambda z: z @ z, 1, 1), None], ValueError, "nonlinear equality"),
    ],
)
def test_bad_player_constraints(constraints, error, cause):
    with pytest.raises(error, match=cause):
        hs.solve_nash(COSTS, [0, 0], player_constraints=constraints)


def test_function_with_the_arguments_of_a_cost_is_named():
    costs = [lambda x, y: (x - 3) ** 2, lambda x, y: (y - 1) ** 2]
    constraint = NonlinearConstraint(lambda x, y: x - y, -np.inf, 0)
    with pytest.raises(TypeError, match=r"player_constraints\[0\].fun is called with one argument"):
        hs.solve_nash(costs, [0, 0], player_constraints=[constraint, None])
