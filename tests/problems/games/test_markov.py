"""Markov games, checked by independent policy iteration and against known solutions."""

import numpy as np
import pytest
from generators.markov_games import sample_chain_game, sample_dense_game
from numpy.testing import assert_allclose, assert_array_equal
from reference.markov_games import compute_gap_and_values
from scipy import sparse
from scipy.special import softmax

import halfstep as hs
from halfstep.problems.games.markov.model import build_model
from halfstep.problems.games.markov.paths import MarkovBarrierPath, MarkovLogitPath

REWARDS, TRANSITIONS = sample_dense_game(np.random.default_rng(0), 4, (3, 2))


def solve_and_check(rewards, transitions, discount, max_gap=1e-7, **options):
    game = hs.MarkovGame(rewards, transitions, discount)
    result = hs.solve_game(game, **options)
    gap, values = compute_gap_and_values(game.rewards, transitions, discount, result.strategies)
    assert result.success
    assert gap <= max_gap
    assert result.gap == result.residual <= result.threshold
    assert_allclose(result.state_values, values, atol=max_gap)
    return result


@pytest.mark.parametrize("discount", [0.0, 0.5, 0.99, 0.9999])
def test_big_match_has_known_solution(discount):
    """State 0 is the match; the first row ends it, in a state that pays 1 or 0 for ever."""
    rewards, transitions = np.zeros((3, 2, 2)), np.zeros((3, 2, 2, 3))
    rewards[0], rewards[1] = np.eye(2), 1
    transitions[0, 0, 0, 1] = transitions[0, 0, 1, 2] = 1
    transitions[0, 1, :, 0] = transitions[1, ..., 1] = transitions[2, ..., 2] = 1
    result = solve_and_check(rewards, transitions, discount, max_gap=1e-6)
    assert_allclose(result.value[0], 0.5 / (1 - discount), rtol=1e-8)
    assert_allclose(result.strategies[0][0, 0], (1 - discount) / (2 - discount), rtol=1e-6)
    assert (
        result.value_bounds[0][0] - 1e-6 <= 0.5 / (1 - discount) <= result.value_bounds[1][0] + 1e-6
    )


@pytest.mark.parametrize(("state_count", "discount"), [(20, 0.9999), (160, 0.95)])
def test_slowly_mixing_zero_sum_game_converges(state_count, discount):
    rewards, transitions = sample_chain_game(np.random.default_rng(1), state_count, (2, 2))
    solve_and_check(rewards[0], transitions, discount, max_gap=1e-6)


@pytest.mark.parametrize("action_counts", [(3,), (3, 2), (2, 3, 2)])
@pytest.mark.parametrize("sample_game", [sample_dense_game, sample_chain_game])
def test_general_sum_game_is_solved(sample_game, action_counts):
    result = solve_and_check(*sample_game(np.random.default_rng(2), 6, action_counts), 0.9)
    assert [x.shape for x in result.strategies] == [(6, count) for count in action_counts]
    assert result.state_values.shape == (len(action_counts), 6)


@pytest.mark.parametrize("path_type", [MarkovBarrierPath, MarkovLogitPath])
@pytest.mark.parametrize("state_count", [3, 151])
def test_block_elimination_matches_finite_differences(state_count, path_type):
    rng = np.random.default_rng(3)
    model = build_model(hs.MarkovGame(*sample_chain_game(rng, state_count, (2, 3), 2), 0.8))
    log_reference = tuple(rng.normal(size=(state_count, count)) for count in (2, 3))
    path, size = path_type(model, log_reference, model.reward_scales), 5 * state_count
    point, border = path.get_start_point(), rng.normal(size=size + 1)
    point[-1] = -1.0
    for _ in range(6):  # Newton's method at a fixed parameter
        point, residuals, jacobian, _ = path.linearize(point)
        rhs = np.append(-residuals, 0)[:, None]
        point = point + path.solve_system(jacobian, np.eye(1, len(point), size)[0], rhs)[0][:, 0]
    tangent = path.solve_system(jacobian, border, np.eye(1, len(point), size).T)[0][:, 0]
    step = 1e-5 / abs(tangent).max()
    assert_allclose(border @ tangent, 1)
    assert abs(path.linearize(point + step * tangent).residuals).max() < 1e-9


@pytest.mark.parametrize("rewards", [REWARDS[0], REWARDS], ids=["zero-sum", "general-sum"])
def test_limit_reports_exact_gap_and_warm_start_resumes(rewards):
    game = hs.MarkovGame(rewards, TRANSITIONS, 0.9)
    early = hs.solve_game(game, max_iterations=1)
    gap = compute_gap_and_values(game.rewards, TRANSITIONS, 0.9, early.strategies)[0]
    assert early.status == hs.Status.MAX_ITERATIONS
    assert_allclose(early.gap, gap, atol=1e-10)
    result = solve_and_check(rewards, TRANSITIONS, 0.9, warm_start=early)
    assert hs.solve_game(game, warm_start=result).iterations == 0
    assert hs.solve_game(game, tol=0).status in (hs.Status.STALLED, hs.Status.CONVERGED)


@pytest.mark.parametrize("is_zero_sum", [True, False])
def test_big_m_reward_does_not_loosen_success(is_zero_sum):
    rewards = [array.copy() for array in REWARDS]
    rewards[0][:, 2] = -1e12
    rewards = rewards[0] if is_zero_sum else rewards
    solve_and_check(rewards, TRANSITIONS, 0.9, max_gap=1e-5)
    start = np.array([0.5, 0.5, 0]), None
    assert not hs.solve_game(
        hs.MarkovGame(rewards, TRANSITIONS, 0.9), start, max_iterations=0
    ).success


@pytest.mark.parametrize("seed", [0, 4, 6])
@pytest.mark.parametrize("kind", ["big-M", "rounding"])
def test_scale_of_rewards_is_that_of_the_rewards_in_play(kind, seed):
    rng = np.random.default_rng(seed)
    rewards, transitions = rng.normal(size=(2, 6, 3, 3)), np.eye(6)[rng.integers(6, size=(6, 3, 3))]
    if kind == "big-M":  # five of the first player's nine rewards in each state
        rewards[0, :, :, 0] = 1e10
        rewards[0, :, 0] = rewards[1, :, :, 0] = -1e10
    else:
        rewards[0, rng.random((6, 3, 3)) < 0.3] *= 1e-17
    solve_and_check(list(rewards), transitions, 0.9, max_gap=1e-5, max_iterations=300, rng=0)


@pytest.mark.parametrize(("seed", "action_counts"), [(8, (2, 2)), (11, (2, 2, 2))])
def test_scattered_big_m_rewards_are_solved(seed, action_counts):
    """Some states cannot avoid them, so the values differ by many orders of magnitude."""
    rng = np.random.default_rng(seed)
    rewards, transitions = sample_chain_game(rng, int(rng.integers(2, 9)), action_counts)
    for array in rewards:
        array[rng.random(array.shape) < 0.2] = -1e12
    game = hs.MarkovGame(rewards, transitions, 0.9)
    result = hs.solve_game(game, max_iterations=400)
    assert result.success
    for mask in np.eye(len(rewards)):  # one player's gain, against that player's own values
        own_rewards = [weight * array for weight, array in zip(mask, rewards, strict=True)]
        gain, values = compute_gap_and_values(own_rewards, transitions, 0.9, result.strategies)
        assert gain <= 1e-5 * abs(values).max()


def test_constant_sum_and_offset_change_no_strategy():
    expected = hs.solve_game(hs.MarkovGame(REWARDS[0], TRANSITIONS, 0.9))
    result = hs.solve_game(hs.MarkovGame([REWARDS[0] + 1e3, 5 - REWARDS[0]], TRANSITIONS, 0.9))
    assert_allclose(result.strategies[0], expected.strategies[0], atol=1e-7)
    assert_allclose(result.state_values, np.add(expected.state_values, [[1e4], [50]]), atol=1e-7)


def test_result_is_in_library_of_rewards(library):
    rewards = library.array(REWARDS[0], "float32")
    result = hs.solve_game(hs.MarkovGame(rewards, library.array(TRANSITIONS, "float32"), 0.9))
    assert result.success
    for array in (*result.strategies, result.state_values):
        assert (type(array), array.dtype) == (type(rewards), rewards.dtype)


def test_temperature_gives_logit_responses_to_action_values():
    result = hs.solve_game(hs.MarkovGame(REWARDS, TRANSITIONS, 0.9), temperature=0.05)
    x, y = result.strategies
    values = compute_gap_and_values(REWARDS, TRANSITIONS, 0.9, (x, y))[1]
    first, second = (r + 0.9 * TRANSITIONS @ v for r, v in zip(REWARDS, values, strict=True))
    assert result.success
    assert_allclose(x, softmax(np.matvec(first, y) / 0.05, axis=1), atol=1e-8)
    assert_allclose(y, softmax(np.vecmat(x, second) / 0.05, axis=1), atol=1e-8)


def test_openspiel_soccer_has_known_value():
    pyspiel = pytest.importorskip("pyspiel", reason="OpenSpiel has no build for Python 3.15")
    result = hs.solve_game(pyspiel.load_game("markov_soccer"), discount=0.95)
    assert result.success
    assert_allclose(result.state_values[:, 0], [-0.27701946, 0.27701946], atol=1e-8)
    nim = hs.solve_game(pyspiel.load_game("nim", {"pile_sizes": "2"}), discount=0.9)
    assert_allclose(nim.value[0], 0.9)  # leave one object, which the opponent must take
    with pytest.raises(ValueError, match="raise its horizon"):
        hs.solve_game(pyspiel.load_game("markov_soccer", {"horizon": 4}), discount=0.9)
    with pytest.raises(ValueError, match="imperfect information"):
        hs.solve_game(pyspiel.load_game("kuhn_poker"), discount=0.9)


@pytest.mark.parametrize("temperature", [None, 0.3])
def test_openspiel_game_plays_only_legal_actions(temperature):
    pyspiel = pytest.importorskip("pyspiel", reason="OpenSpiel has no build for Python 3.15")
    source = pyspiel.load_game("oshi_zumo", {"coins": 4, "size": 1, "min_bid": 1})
    game = hs.MarkovGame(source, discount=0.9)
    result = hs.solve_game(game, temperature=temperature)
    assert result.success
    assert abs(result.value[0]) < 1e-8  # the game is symmetric
    for strategy, is_legal in zip(result.strategies, game.legal_actions, strict=True):
        assert_allclose(strategy.sum(1, where=is_legal), 1)


def replace_entry(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    ("value", "message"),
    [(-0.1, "next state 3 is -0.1"), (np.nan, "next state 3 is nan"), (2.0, "add up to 1")],
)
def test_invalid_probability_names_state_and_actions(is_sparse, value, message):
    transitions = replace_entry(TRANSITIONS, (1, 2, 0, 3), value)
    transitions = sparse.coo_array(transitions.reshape(-1, 4)) if is_sparse else transitions
    with pytest.raises(ValueError, match=message + r".* in state 1 with actions \(2, 0\)"):
        hs.MarkovGame(REWARDS, transitions, 0.9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((REWARDS, TRANSITIONS, 1.0), "discount must be at least 0 and below 1"),
        ((REWARDS, TRANSITIONS, np.nan), "discount must be at least 0 and below 1"),
        ((REWARDS, TRANSITIONS[..., :3], 0.9), r"must have shape \(4, 3, 2, 4\)"),
        ((REWARDS, sparse.eye_array(4), 0.9), r"must have shape \(24, 4\)"),
        ((REWARDS[0][0], TRANSITIONS, 0.9), r"rewards must have shape \(S, A, B\)"),
        (([REWARDS[0], REWARDS[1][1:]], TRANSITIONS, 0.9), "must have one shape"),
        (
            (replace_entry(REWARDS[0], (3, 0, 1), np.inf), TRANSITIONS, 0.9),
            r"inf in state 3 with actions \(0, 1\)",
        ),
    ],
)
def test_invalid_game_is_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        hs.MarkovGame(*arguments)


def test_transitions_are_not_changed():
    transitions = sparse.csr_array(TRANSITIONS.reshape(-1, 4) * (1 + 1e-7))
    entries = transitions.data.copy()
    assert hs.solve_game(hs.MarkovGame(REWARDS[0], transitions, 0.9)).success
    assert_array_equal(transitions.data, entries)
