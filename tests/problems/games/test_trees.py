"""Game trees. Best responses are recomputed here, from the leaves."""

import json

import numpy as np
import pytest
from game_checks import build_random_tree, compute_regrets
from generators.poker import build_leduc_tree, compute_tree_gap

import halfstep as hs
from halfstep.problems.games.trees import constant_sum
from halfstep.problems.games.trees.tree import TreeBuilder
from halfstep.problems.games.trees.treeplex import Treeplex

NO_OPENSPIEL = "OpenSpiel is not installed; it has no build for Python 3.15"

LEDUC_VALUE = -0.085606424078


@pytest.fixture(scope="module")
def poker():
    return build_leduc_tree()


@pytest.mark.parametrize("seed", range(12))
def test_small_trees_are_exact(seed):
    tree = build_random_tree(seed)
    result = hs.solve_game(tree)
    assert result.success
    assert compute_tree_gap(tree, result.strategies) < 1e-12
    assert sum(result.payoffs) == pytest.approx(5)


@pytest.mark.parametrize(("tol", "calls"), [(1e-3, 100), (1e-4, 300), (1e-8, 300)])
def test_value_bounds_contain_leduc_value(poker, tol, calls):
    result = hs.solve_game(poker, tol=tol, max_calls=calls)
    assert result.success
    assert result.relative_gap == pytest.approx(
        compute_tree_gap(poker, result.strategies), abs=1e-14
    )
    assert result.value_bounds[0] - 1e-12 <= LEDUC_VALUE <= result.value_bounds[1] + 1e-12
    assert ("HiGHS" in result.message) == (result.finish == "HiGHS")


def test_warm_start_resumes_regrets(poker, monkeypatch):
    monkeypatch.setattr(constant_sum.LinearProgramPolish, "is_due", lambda *_: False)
    cold, first = hs.solve_game(poker, tol=1e-4), hs.solve_game(poker, max_iterations=160)
    second = hs.solve_game(poker, tol=1e-4, warm_start=first)
    assert (first.success, second.success) == (False, True)
    assert second.iterations < 0.8 * cold.iterations
    assert hs.solve_game(poker, second.strategies, tol=1e-4).iterations == 0


def test_incomplete_profile_is_rejected(poker):
    first, second = hs.solve_game(poker, max_iterations=1).strategies
    with pytest.raises(ValueError, match="each of 2 players"):
        hs.solve_game(poker, [first])
    with pytest.raises(ValueError, match="player 2 lacks"):
        hs.solve_game(poker, [first, dict(list(second.items())[1:])])


def test_average_behavior_is_weighted_by_reach_probability():
    builder = TreeBuilder(["A"])
    builder.add_decision_node(0, 1, "root", "LR")
    builder.add_decision_node(0, 2, "after L", "ab")
    player = Treeplex(list(builder.information_sets[0].values()))
    plans = [
        player.compute_plan(np.array(each, float)) for each in ([1, 1, 0, 1, 0], [1, 0, 1, 0, 1])
    ]
    np.testing.assert_allclose(
        player.compute_behavior(sum(plans) / 2), [1, 0.5, 0.5, 1, 0], atol=1e-99
    )


def test_numba_kernels_match_numpy(poker):
    uncompiled, compiled = Treeplex(poker.information_sets[0]), Treeplex(poker.information_sets[0])
    compiled = compiled.with_kernels()
    gains, weights = np.random.default_rng(0).normal(size=(2, uncompiled.size))
    behavior = uncompiled.compute_behavior(weights)
    for name, arguments in {
        "compute_plan": [behavior],
        "update_regrets": [
            gains,
            weights * (np.arange(len(weights)) > 0),
            behavior,
            (0.9, 0.5, 0.25),
        ],
        "compute_best_response_value": [gains],
    }.items():
        expected = getattr(uncompiled, name)(*arguments)
        np.testing.assert_allclose(getattr(compiled, name)(*arguments), expected, atol=1e-13)


@pytest.mark.parametrize(
    "name", ["kuhn_poker", "leduc_poker", "goofspiel(num_cards=3)", "matrix_rps"]
)
def test_gap_matches_openspiel_nash_conv(name):
    pyspiel = pytest.importorskip("pyspiel", reason=NO_OPENSPIEL)
    game = pyspiel.load_game(name)
    result = hs.solve_game(game, tol=1e-4)
    if game.get_type().dynamics.name == "SIMULTANEOUS":
        game = pyspiel.convert_to_turn_based(game)
    assert result.success
    assert pyspiel.nash_conv(game, result.policy) == pytest.approx(result.gap, abs=1e-12)


def test_policy_is_accepted_by_openspiel_python_api():
    pyspiel = pytest.importorskip("pyspiel", reason=NO_OPENSPIEL)
    from open_spiel.python.algorithms.exploitability import nash_conv

    game = pyspiel.load_game("kuhn_poker")
    result = hs.solve_game(game)
    assert nash_conv(game, result.policy) < 1e-12
    assert result.value == pytest.approx(-1 / 18, abs=1e-14)


def test_public_games_match_reference_values(data):

    answers = json.loads((data / "answers.json").read_text("utf-8"))["problems"]
    for path in sorted((data / "games").iterdir()):
        answer, game = answers[f"games/{path.name}"], hs.read_game(path)
        assert len(game.players) == answer["players"]
        if path.suffix == ".efg":
            assert len(game.reach_probability) == answer["sizes"]["terminal_nodes"]
            assert list(map(len, game.information_sets)) == answer["sizes"]["infosets"]
        if path.suffix == ".efg" and not answer["perfect_recall"]:
            with pytest.raises(ValueError, match="imperfect"):
                hs.solve_game(game)
            continue
        result = hs.solve_game(game)
        assert result.success, path
        assert result.value == pytest.approx(answer.get("value_player1"), abs=1e-10), path
        if path.suffix == ".nfg":
            assert max(compute_regrets(game.payoffs, result.strategies)) < 1e-12
        else:
            assert compute_tree_gap(game, result.strategies) < 1e-12
