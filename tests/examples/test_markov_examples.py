"""The examples of Markov games."""

import grid_soccer
import learn_markov_game
from numpy.testing import assert_allclose
from reference.markov_games import compute_gap_and_values


def test_soccer_policies_are_an_equilibrium_with_symmetric_values(tmp_path):
    game, result = grid_soccer.main(tmp_path / "soccer.png")
    assert compute_gap_and_values(game.rewards, game.transitions, 0.9, result.x)[0] < 2e-8
    attack, mirrored = (
        grid_soccer.STATE_INDICES[s] for s in [((1, 2), (1, 3), 0), ((1, 1), (1, 2), 1)]
    )
    assert_allclose(result.value[attack], -result.value[mirrored], atol=1e-8)
    assert result.strategies[0][attack].max() < 0.9
    assert (tmp_path / "soccer.png").exists()


def test_learned_policies_approach_exact_ones():
    few, many = learn_markov_game.main(budgets=(200, 4000))
    assert many < min(few / 2, 0.02)
