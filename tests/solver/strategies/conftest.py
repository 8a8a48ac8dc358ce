"""Fixtures that test a strategy without the other strategies of the default method."""

import numpy as np
import pytest

from halfstep.solver.building import ProblemStatement, build_problem, compile_problem
from halfstep.solver.controller import Controller
from halfstep.solver.default import build_default_result, build_scaled_problem
from halfstep.solver.drivers import run_solver
from halfstep.solver.options import build_options
from halfstep.solver.residual import ResidualCriterion
from halfstep.solver.strategies.restarts import build_default_algorithm


def build_solver(strategies, operator, x0, domain=None, **arguments):
    """Return the arguments of `run_solver`."""
    options, statement = build_options(**arguments), ProblemStatement(operator, x0, domain=domain)
    problem = compile_problem(build_problem(statement, options.create_counter()))
    algorithm = build_default_algorithm(problem, problem.backend)
    controller = Controller(algorithm, ResidualCriterion(), tuple(strategies))
    return controller, problem, build_scaled_problem(problem, options), options


@pytest.fixture
def solve_with():
    """solve_with(strategies, operator, x0, domain, **options) returns a `Result`, also in jit."""

    def solve_problem(*arguments, **keywords):
        controller, problem, subproblem, options = build_solver(*arguments, **keywords)
        outcome = run_solver(controller, problem, subproblem, options)
        return build_default_result(problem, options, outcome)

    return solve_problem


@pytest.fixture
def build_checkpoint():
    """Take `iterations` steps, and return the checkpoint and the last strategy's first state.

    The arguments are those of `solve_with`. No strategy has acted, and the checkpoint predicts
    `remaining_iterations`.
    """

    def build(*arguments, iterations=0, remaining_iterations=1e6, **keywords):
        controller, problem, subproblem, options = build_solver(*arguments, **keywords)
        state = controller.init_state(problem, subproblem, options)
        state = controller.evaluate_start(problem, state, options)
        state = state._replace(run=controller.initialize_run(problem, state.run))
        state = controller.advance(problem, state, iterations, 1)
        assert state.run.state.iterations == iterations
        checkpoint = controller.build_checkpoint(problem, state, options)
        checkpoint = checkpoint._replace(remaining_iterations=remaining_iterations)
        return checkpoint, state.strategy_states[-1]

    with np.errstate(all="ignore"):  # as in `run_eager`
        yield build
