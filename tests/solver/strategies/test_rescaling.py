import numpy as np
from helpers import build_monotone_affine

from halfstep.solver.protocols import Action
from halfstep.solver.strategies.rescaling import Rescaling

SIZE = 40
SCALES = np.geomspace(1, 1e3, SIZE)
M = build_monotone_affine(0, SIZE)[0]
STRATEGY = Rescaling()


def evaluate_badly_scaled(x):
    return SCALES * (M @ (SCALES * x - 1))


def test_factors_are_powers_of_two_that_equilibrate_rows(build_checkpoint):
    checkpoint, state = build_checkpoint(
        [STRATEGY], evaluate_badly_scaled, np.zeros(SIZE), iterations=32
    )
    assert STRATEGY.is_due(checkpoint, state)
    update, state = STRATEGY.propose_update(checkpoint, state)
    assert (update.action, state.rescaling_count) == (Action.RESTART_RESCALED, 1)
    factors = update.subproblem.factors
    assert (np.frexp(factors)[0] == 0.5).all()
    assert (factors * SCALES).max() <= 8 * (factors * SCALES).min()  # from a ratio of 1000
    assert not STRATEGY.is_due(checkpoint, state)


def test_equilibrated_operator_is_not_rescaled(build_checkpoint):
    checkpoint, state = build_checkpoint([STRATEGY], lambda x: M @ x - 1, np.ones(SIZE))
    update, state = STRATEGY.propose_update(checkpoint, state)
    assert (update.action, state.rescaling_count) == (Action.CONTINUE, 0)


def test_is_not_due_for_short_run_or_after_last_rescaling(build_checkpoint):
    checkpoint, state = build_checkpoint(
        [STRATEGY], evaluate_badly_scaled, np.zeros(SIZE), iterations=32
    )
    assert not STRATEGY.is_due(checkpoint._replace(remaining_iterations=10), state)
    exhausted = state._replace(rescaling_count=STRATEGY.max_rescaling_count)
    assert not STRATEGY.is_due(checkpoint, exhausted)


def test_solves_problem_that_steps_alone_do_not(solve_with):
    arguments = evaluate_badly_scaled, np.zeros(SIZE)
    result = solve_with([STRATEGY], *arguments, max_iterations=150)
    assert result.success
    np.testing.assert_allclose(result.x, 1 / SCALES, rtol=1e-5)
    assert not solve_with([], *arguments, max_iterations=150).success
