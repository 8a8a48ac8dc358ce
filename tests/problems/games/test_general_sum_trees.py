"""Trees that are general-sum or do not have two players, and play at unreached information sets."""

import numpy as np
import pytest
from game_checks import compute_regrets
from generators.poker import build_leduc_tree, compute_tree_gap
from generators.random_trees import generate_tree_text

import halfstep as hs
from halfstep.problems.games.trees import agent_form, general_sum
from halfstep.problems.games.trees.tree import TreeBuilder

NO_OPENSPIEL = "OpenSpiel is not installed; it has no build for Python 3.15"


def build_tree(root, player_count=2):
    """A node is a tuple of payoffs, [player, set name, {action: node}], or {probability: node}."""
    builder = TreeBuilder([""] * player_count)

    def add_node(node):
        if isinstance(node, tuple):
            builder.add_payoffs(node)
            return builder.add_leaf()
        if isinstance(node, dict):
            builder.add_chance_node(list(node))
        else:
            builder.add_decision_node(node[0], node[1], node[1], list(node[2]))
        for child in (node if isinstance(node, dict) else node[2]).values():
            add_node(child)

    add_node(root)
    return builder.build_tree("")


@pytest.fixture
def read_random_tree(tmp_path):
    def read_tree(seed):
        (tmp_path / "game.efg").write_text(generate_tree_text(seed))
        return hs.read_game(tmp_path / "game.efg")

    return read_tree


def assert_solves_tree(tree, result, tol=1e-12):
    assert result.success, result
    assert compute_tree_gap(tree, result.strategies) <= tol


def test_random_trees_are_solved(read_random_tree):
    for tree in map(read_random_tree, range(60)):
        assert_solves_tree(tree, hs.solve_game(tree, max_iterations=200))


def test_barrier_path_solves_random_trees(read_random_tree, monkeypatch):
    monkeypatch.setattr(general_sum, "MAX_LOGIT_ACTION_COUNT", 0)
    monkeypatch.setattr(general_sum.ResponseSearch, "is_due", lambda *_: False)
    for tree in map(read_random_tree, range(20)):
        assert_solves_tree(tree, hs.solve_game(tree, max_iterations=500), 1e-9)


@pytest.mark.parametrize("seed", [317, 320, 360])
@pytest.mark.parametrize("big_m", [-1e30, 1e15])
def test_big_m_outcome_does_not_hide_regrets(read_random_tree, seed, big_m):
    tree = read_random_tree(seed)
    tree.payoffs[:] /= abs(tree.payoffs).max()
    tree.payoffs[3, 0] = big_m
    result = hs.solve_game(tree, max_iterations=1000)
    assert result.success
    tolerance = 1e-8 * max(1, *np.abs(result.payoffs))
    assert compute_tree_gap(tree, result.strategies) * result.payoff_range <= tolerance


def test_poker_with_rake_is_solved():
    tree = build_leduc_tree(4, 1)
    tree.payoffs[:] -= 0.1 * np.maximum(tree.payoffs, 0)
    assert_solves_tree(tree, hs.solve_game(tree, max_iterations=1000), 1e-9)


def test_sparse_storage_gives_same_equilibrium(read_random_tree, monkeypatch):
    tree = read_random_tree(4)
    expected = hs.solve_game(tree)
    monkeypatch.setattr(agent_form, "MAX_DENSE_ACTION_COUNT", 0)
    np.testing.assert_allclose(np.r_[*hs.solve_game(tree).x], np.r_[*expected.x], atol=1e-7)


@pytest.mark.parametrize("big_m", [0, 1e9, 1e30])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_inspection_game_has_known_mixed_equilibrium(big_m, offset):
    def build_inspection(*payoffs):
        leaves = [tuple(np.add(pair, offset)) for pair in payoffs]
        return [1, "inspector", dict(zip(["inspect", "wait"], leaves, strict=True))]

    actions = {"work": build_inspection((1, 2), (1, 3)), "shirk": build_inspection((0, 0), (3, -2))}
    actions["quit"] = offset - big_m, offset
    result = hs.solve_game(build_tree([0, "worker", actions]))
    assert result.success
    np.testing.assert_allclose(np.r_[*result.x], [2 / 3, 1 / 3, 0, 2 / 3, 1 / 3], atol=1e-12)
    np.testing.assert_allclose(result.payoffs, np.add([1, 4 / 3], offset), rtol=1e-12)
    assert result.value is None


@pytest.mark.parametrize("is_zero_sum", [False, True])
def test_unreached_sets_get_best_responses(is_zero_sum):
    def build_leaf(first, second):
        return first, -first if is_zero_sum else second

    last = [0, "last", {"poor": build_leaf(1, 9), "good": build_leaf(4, 0)}]
    reply = [1, "reply", {"pass": last, "take": build_leaf(3, 1), "yield": build_leaf(3.5, 0.5)}]
    result = hs.solve_game(build_tree([0, "first", {"in": reply, "out": build_leaf(5, 0)}]))
    assert [x.tolist() for x in result.x] == [[0, 1, 0, 1], [0, 1, 0]]


def test_unreached_mixed_strategy_that_deters_is_kept():
    def build_guess(left, right):
        return [1, "guess", {"left": (left, -left), "right": (right, -right)}]

    hide = [0, "hide", {"left": build_guess(-1, 1), "right": build_guess(1, -1)}]
    tree = build_tree([0, "first", {"in": hide, "out": (0.1, -0.1)}])
    assert_solves_tree(tree, hs.solve_game(tree))


def test_centipede_is_solved_by_backward_induction():
    node = (31.0, 31.0)
    for k in reversed(range(60)):
        take = (k // 2 + 1, k // 2 + 1) if k % 2 == 0 else (k // 2, k // 2 + 3)
        node = [k % 2, str(k), {"take": take, "pass": node}]
    result = hs.solve_game(build_tree(node))
    assert [x.tolist() for x in result.x] == [[1, 0] * 30] * 2


def test_set_that_chance_never_reaches_gets_best_response():
    choices = [[0, name, {"a": (0, 1, 0), "b": (1, 0, 0)}] for name in ("never", "always")]
    result = hs.solve_game(build_tree({0.0: choices[0], 1.0: choices[1]}, 3))
    assert [x.tolist() for x in result.x] == [[0, 1, 0, 1], [], []]


def test_start_selects_nearby_equilibrium():
    def build_reply(*payoffs):
        return [1, "second", dict(zip("ab", payoffs, strict=True))]

    tree = build_tree(
        [0, "first", {"a": build_reply((3, 2), (0, 0)), "b": build_reply((0, 0), (2, 3))}]
    )
    result = hs.solve_game(tree, [[0.55, 0.45], [0.45, 0.55]])
    np.testing.assert_allclose(np.r_[*result.x], [0.6, 0.4, 0.4, 0.6], atol=1e-13)
    assert hs.solve_game(tree, [[0, 1], [0.1, 0.9]]).payoffs == (2, 3)


@pytest.mark.parametrize("max_calls", [1, 2, 3, 5, 9, 12])
def test_call_limit_is_kept_and_solve_resumes(read_random_tree, max_calls):
    tree = read_random_tree(22)
    result = hs.solve_game(tree, max_calls=max_calls)
    assert result.calls <= max_calls
    assert result.relative_gap == pytest.approx(
        compute_tree_gap(tree, result.strategies), abs=1e-14
    )
    assert_solves_tree(tree, hs.solve_game(tree, warm_start=result))


def test_tree_beyond_size_limit_gets_best_responses_only(monkeypatch):
    monkeypatch.setattr(general_sum, "MAX_ACTION_COUNT", 10)
    tree = build_leduc_tree(2, 1)
    tree.payoffs[:, 1] *= 2
    result = hs.solve_game(tree)
    assert (result.status, "path search takes" in result.message) == (hs.Status.STALLED, True)
    tree.payoffs[:, 1] *= -1
    assert_solves_tree(tree, hs.solve_game(tree))


@pytest.mark.parametrize("name", ["kuhn_poker(players=3)", "tiny_hanabi", "sheriff(num_rounds=2)"])
def test_openspiel_confirms_equilibrium(name):
    pyspiel = pytest.importorskip("pyspiel", reason=NO_OPENSPIEL)
    game = pyspiel.load_game(name)
    result = hs.solve_game(game)
    assert result.success
    assert pyspiel.nash_conv(game, result.policy) < 1e-12


@pytest.mark.parametrize("name", ["matrix_pd", "matrix_shapleys_game", "matching_pennies_3p"])
def test_one_shot_openspiel_game_is_strategic(name):
    pyspiel = pytest.importorskip("pyspiel", reason=NO_OPENSPIEL)
    from open_spiel.python.egt.utils import game_payoffs_array

    game = pyspiel.load_game(name)
    result = hs.solve_game(game)
    assert max(compute_regrets(game_payoffs_array(game), result.strategies)) < 1e-14
    assert pyspiel.nash_conv(pyspiel.convert_to_turn_based(game), result.policy) < 1e-12
    assert result.labels[0][0] == game.new_initial_state().action_to_string(0, 0)
