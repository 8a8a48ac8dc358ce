import numpy as np

import halfstep as hs
from halfstep.solver.strategies.differences import DifferenceRefinement

STRATEGY = DifferenceRefinement()


def test_is_not_due_without_difference_error(build_checkpoint):
    assert not STRATEGY.is_due(*build_checkpoint([STRATEGY], lambda x: x - 1, np.zeros(2)))


def test_refined_steps_solve_problem_that_first_steps_do_not(solve_with, caplog):
    def solve_problem(strategies):
        operator = hs.gradient(lambda x: (np.exp(1e3 * x) - 2e3 * x).sum())
        return solve_with(strategies, operator, np.zeros(2), max_iterations=500, verbose=True)

    assert not solve_problem([]).success
    result = solve_problem([STRATEGY])
    assert result.success
    assert "Finite-difference refinement: restart with new scaling" in caplog.text
    np.testing.assert_allclose(result.x, np.log(2) / 1e3, rtol=1e-7)
