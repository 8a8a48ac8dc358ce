"""Min-max problems and Nash games, from the players' costs."""

from dataclasses import replace

import cournot
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import LinearConstraint, NonlinearConstraint

import halfstep as hs
from halfstep.backend import build_layout
from halfstep.problems.players.costs import JointCosts, SeparateCosts

B = np.array([[2.0, -1], [-1, 1]])
ORTHANT = hs.NonNegative()
RIVER = np.array([[3.25, 1.25, 4.125], [2.2915, 1.5625, 2.8125]])
RIVER_SOLUTION = [21.1447960154, 16.0278534470, 2.7259627009]


def build_firm_cost(a, b, j):
    return lambda *x: (a + b * x[j]) * x[j] - (3 - 0.01 * sum(x)) * x[j]


# Costs, start, each player's set, the shared constraint, the equilibrium and its multipliers.
GAMES = {
    "Rosen": (
        [lambda a, b: a**2 / 2 - a * b, lambda a, b: b**2 + a * b],
        *([1, 1], ORTHANT, LinearConstraint([1, 1], lb=1), [1, 0], [-1]),
    ),
    "river basin": (
        [
            build_firm_cost(0.10, 0.01, 0),
            build_firm_cost(0.12, 0.05, 1),
            build_firm_cost(0.15, 0.01, 2),
        ],
        *([0, 0, 0], ORTHANT, LinearConstraint(RIVER, ub=100), RIVER_SOLUTION, [0.5743599994, 0]),
    ),
    "Harker": (
        [lambda a, b: a**2 + 8 / 3 * a * b - 34 * a, lambda a, b: b**2 + 1.25 * a * b - 24.25 * b],
        *([0, 0], hs.Box(0, 10), LinearConstraint([1, 1], ub=15), [5, 9], [0]),
    ),
}


@pytest.mark.parametrize("name", GAMES)
def test_shared_constraints_give_variational_equilibrium_and_multipliers(name, library):
    costs, start, domain, shared_constraint, x, multipliers = GAMES[name]
    result = hs.solve_nash(
        costs,
        library.array(start),
        domains=domain,
        constraints=shared_constraint,
        tol=1e-10,
        convex=True,
    )
    assert (result.success, result.kind) == (True, "equilibrium")
    assert_allclose(result.x, x, atol=1e-8)
    assert_allclose(result.multipliers[0], multipliers, atol=1e-8)
    assert_allclose(result.costs, [cost(*x) for cost in costs], atol=1e-6)


@pytest.mark.parametrize("form", cournot.FORMS)
def test_capped_cournot_matches_bisection(form):
    market = cournot.build_market(12, is_capped=True)
    with pytest.importorskip("jax").enable_x64():
        assert_allclose(
            cournot.solve_with_halfstep(market, form),
            market.compute_equilibrium()[0],
            rtol=1e-7,
            atol=1e-7,
        )


def test_joint_cost_function_is_supported(library):
    targets = library.array([[1, 2], [3, 4], [5, 6]])

    def costs(x, weight):
        return ((x - targets) ** 2).sum(1) / 2 + weight * x @ x.sum(0)

    result = hs.solve_nash(costs, 0 * targets, args=1.0, domain=hs.Box(-9, 9))
    assert result.success
    assert_allclose(result.x, (np.array(targets.tolist()) - [9 / 5, 12 / 5]) / 2, atol=1e-7)
    assert_allclose(result.costs, costs(result.x, 1.0))


def test_blocks_may_differ_in_structure(library):
    costs = [
        lambda a, b: ((a["u"] - b) ** 2).sum() + (a["v"] - 1) ** 2,
        lambda a, b: (b - 3) ** 2 + b * a["v"],
    ]
    start = {"v": library.array(0), "u": library.array([0, 0])}, library.array(0)
    result = hs.solve_nash(costs, start, domains=[{"u": hs.Box(0, [1, 9]), "v": None}, None])
    assert result.success
    assert_allclose([*result.x[0]["u"], result.x[0]["v"], result.x[1]], [1, 2.5, 1, 2.5], rtol=1e-7)


def test_separate_and_joint_jax_costs_have_equal_gradients_and_values():
    jax = pytest.importorskip("jax")
    jnp, rng = jax.numpy, np.random.default_rng(0)
    rates, couplings = jnp.asarray(rng.random(3)), rng.random((3, 2, 2))

    def build_cost(i):
        def evaluate_cost(*arguments):
            *blocks, tax = arguments
            others = sum(block["z"] for block in blocks[:i] + blocks[i + 1 :])
            interaction = jax.nn.softplus(blocks[i]["z"] @ couplings[i] @ others + blocks[i]["a"])
            return rates[i] * interaction + (i + tax) * blocks[i]["a"] ** 2

        return evaluate_cost

    # The last three costs are linear, constant, and independent of the player's block.
    costs = [
        *map(build_cost, range(3)),
        lambda *x: x[3]["a"],
        lambda *x: 1.0,
        lambda *x: x[0]["a"] ** 3,
    ]
    point = tuple({"z": jnp.asarray(rng.random(2)), "a": jnp.asarray(rng.random())} for _ in costs)
    layout, x = build_layout("x", point)
    separate = SeparateCosts(layout, {str(k): cost for k, cost in enumerate(costs)})
    joint = JointCosts(layout, lambda x, tax: [cost(*x, tax) for cost in costs])

    def evaluate_game(game, x):
        gradient = game.compute_autodiff_gradient(layout, x, (2.0,), False)
        return jnp.concat([gradient, game.evaluate_costs(layout, x, (2.0,))])

    evaluate_jitted = jax.jit(evaluate_game, static_argnums=0)
    assert_allclose(evaluate_jitted(separate, x), evaluate_jitted(joint, x), rtol=1e-5)


def test_equilibrium_is_differentiable_in_jax():
    jax = pytest.importorskip("jax")

    def compute_total_output(price):
        costs = [lambda *q, i=i: -q[i] * (price - sum(q)) for i in range(9)]
        return hs.solve_nash(costs, jax.numpy.ones(9), domains=ORTHANT).x.sum()

    assert jax.grad(compute_total_output)(20.0) == pytest.approx(0.9, rel=1e-3)


def test_saddle_point_is_differentiable_in_torch():
    torch = pytest.importorskip("torch")
    shift, zero = torch.tensor(2.0, requires_grad=True), torch.zeros(1)
    result = hs.solve_minmax(
        lambda x, y: (x - shift) ** 2 + 2 * x * y - y**2,
        *(zero, zero),
        constraints=LinearConstraint([0, 1], ub=0.5),
    )
    result.x.sum().backward()
    assert [result.x.item(), shift.grad] == pytest.approx([1.5, 1], rel=1e-3)


def test_coupled_domain_is_satisfied_at_every_call():
    costs, start, *_ = GAMES["river basin"]
    river = hs.Polyhedron(RIVER, 100, lower=0)

    def gradients(*x):
        assert (RIVER @ x).max() <= 100 + 1e-12
        return np.array([-2.9, -2.88, -2.85]) + [0.03, 0.11, 0.03] * np.array(x) + 0.01 * sum(x)

    result = hs.solve_nash(costs, start, domain=river, gradients=gradients, tol=1e-10)
    assert_allclose(result.x, RIVER_SOLUTION, atol=1e-8)
    with pytest.raises(ValueError, match="couples the players"):
        hs.solve_nash(costs, start, domain=river)


@pytest.mark.parametrize("payoff", [B, 1e-9 * B, 1e9 * B, B + 1e8], ids=str)
def test_minmax_solves_bilinear_matrix_game(payoff, library):
    matrix, start, simplex = library.array(payoff), library.array([0.5, 0.5]), hs.Simplex()
    is_rounded = library.name == "numpy" and payoff.min() > 0
    result = hs.solve_minmax(
        lambda x, y: y @ matrix @ x, start, start, domain_x=simplex, domain_y=simplex, max_calls=600
    )
    assert result.success or is_rounded
    assert_allclose([result.x, result.y], [[0.4, 0.6]] * 2, atol=1e-5 if is_rounded else 1e-6)
    assert result.value == pytest.approx(np.array([0.4, 0.6]) @ payoff @ [0.4, 0.6])


def test_minmax_uses_one_backward_pass_per_call():
    torch, backward_passes = pytest.importorskip("torch"), []

    def loss(x, y):
        value = (x - 1) * (y - 2)
        if value.requires_grad:
            value.register_hook(backward_passes.append)
        return value

    result = hs.solve_minmax(loss, *torch.zeros(2, dtype=torch.float64))
    assert (result.success, len(backward_passes)) == (True, result.calls)
    assert_allclose([result.x, result.y], [1, 2], rtol=1e-7)


@pytest.mark.parametrize(
    "gradients",
    [None, lambda x, y, c: (y - c, [x - 1]), [lambda x, y, c: y - c, lambda x, y, c: x - 1]],
)
def test_user_gradients_require_no_negation(gradients):
    def solve_game(**options):
        return hs.solve_minmax(
            lambda x, y, c: (x - 1) * (y - c), 0, [0], args=2, gradients=gradients, **options
        )

    result = solve_game()
    assert (result.success, result.kind) == (True, "stationary")
    assert_allclose([result.x, *result.y], [1, 2], rtol=1e-7)
    assert solve_game(warm_start=result).iterations == 0
    assert solve_game(max_iterations=1, convex=True).kind == "unsolved"


@pytest.mark.parametrize("library", ["numpy", "torch"], indirect=True)
def test_deviation_search_detects_non_equilibrium_stationary_point(library):
    zero = library.array(0)
    result = hs.solve_minmax(
        lambda x, y: x**2 - 7 * x**4 - y**2, zero, zero, deviation_radius=0.5, x_scale=1
    )
    assert result.kind == "stationary"
    assert_allclose(result.gains, [7 * 0.0625 - 0.25, 0], atol=1e-12)
    assert "gains" in repr(result)


@pytest.mark.parametrize(
    "feasible_set",
    [
        {"domains": hs.Box(-0.5, 0.5)},
        {"constraints": NonlinearConstraint(lambda x: x @ x, -np.inf, 0.25)},
        {"domain": hs.Ball(0.5), "gradients": lambda a, b: [-2 * a, 2 * b]},
    ],
)
def test_deviation_search_stays_feasible(feasible_set):
    result = hs.solve_nash(
        [lambda a, b: -(a**2), lambda a, b: b**2],
        [0, 0],
        convex=True,  # false, so that the solve stays at the maximum
        deviation_radius=3,
        **feasible_set,
    )
    assert 0.24 < result.gains[0] <= 0.25 + 1e-12
    assert result.gains[1] == 0


def square_first_block(*x):
    return x[0] ** 2


@pytest.mark.parametrize(
    ("costs", "options", "message"),
    [
        ([square_first_block], {}, "2 blocks, but costs has 1"),
        ([square_first_block, 3], {}, "costs must be a function"),
        ([square_first_block, lambda a, b: [a, b]], {}, r"costs\[1\] must return one"),
        (lambda x: x.sum(), {}, "each of 2 players"),
        ([square_first_block] * 2, {"domains": [ORTHANT]}, "1 sets for 2"),
        ([square_first_block] * 2, {"domains": ORTHANT, "domain": ORTHANT}, "not both"),
        ([square_first_block] * 2, {"gradients": [square_first_block]}, "1 functions for 2"),
        ([square_first_block] * 2, {"gradients": square_first_block}, "must return 2 parts"),
        ([square_first_block] * 2, {"deviation_radius": -1}, "deviation_radius"),
        ([square_first_block] * 2, {"deviation_radius": 1, "penalty": hs.L1()}, "penalty"),
    ],
)
def test_invalid_game_raises_descriptive_error(costs, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        hs.solve_nash(costs, [1, 1], **options)


@pytest.mark.parametrize(
    ("costs", "pattern"),
    [
        ([lambda x: x[0], lambda x: x[1]], r"costs\[0\] must take .* 2 players' variables"),
        (lambda x, y: (x, y), "costs must take .* the whole of x"),
        ([lambda x, y: x, hs.Stochastic(lambda x, y: y)], r"costs\[1\] .*, then rng"),
        (hs.FiniteSum(lambda x, i: x, 3), "got a FiniteSum"),
    ],
)
def test_cost_with_wrong_signature_is_rejected(costs, pattern):
    with pytest.raises(TypeError, match=pattern):
        hs.solve_nash(costs, [0, 0])


def test_convex_must_be_boolean():
    with pytest.raises(TypeError, match="convex must be True or False, got 'False'"):
        hs.solve_minmax(lambda x, y: y**2 - x**2, 0, 0, convex="False")


def test_kind_has_entry_for_each_member_of_batch():
    result = hs.solve_minmax(lambda x, y: x**2 - y**2, 1, 1)
    batch = replace(result, status=np.array([hs.Status.CONVERGED, hs.Status.STALLED]))
    assert (result.kind, batch.kind.tolist()) == ("stationary", ["stationary", "unsolved"])
