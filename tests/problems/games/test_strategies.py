"""Each strategy of the game solvers alone, at one checkpoint."""

from dataclasses import replace

import numpy as np
import pytest
from game_checks import B, build_random_tree, compute_regrets, draw_normal
from generators.payoff_tables import compute_matrix_gap
from generators.poker import build_leduc_tree

import halfstep as hs
from halfstep.backend import NUMPY_BACKEND
from halfstep.problems.games.criterion import GapCriterion, PolishState
from halfstep.problems.games.general_sum import search
from halfstep.problems.games.problem import Finish
from halfstep.problems.games.search import SearchState
from halfstep.problems.games.starts import parse_profile
from halfstep.problems.games.trees import cfr_strategies, constant_sum
from halfstep.problems.games.trees.cfr import DiscountedCFR, PredictiveCFRPlus
from halfstep.problems.games.zero_sum.payoffs import PayoffMatrix
from halfstep.problems.games.zero_sum.polish import DevicePolish, InteriorPointPolish, TracedPolish
from halfstep.problems.games.zero_sum.problem import CPUMatrixProblem, MatrixProblem
from halfstep.problems.games.zero_sum.simplices import SimplexSaddleProblem, StackedGame
from halfstep.problems.games.zero_sum.working_set import (
    WorkingSetRestart,
    WorkingSetState,
    build_full_set,
)
from halfstep.solver.algorithms.continuation import PathFollowing
from halfstep.solver.algorithms.pdhg import RestartedHalpernPDHG
from halfstep.solver.controller import Controller
from halfstep.solver.options import build_options
from halfstep.solver.protocols import Action
from halfstep.solver.status import Reason

FORBIDDEN_ROW = np.vstack([B, [-1e20, -1e20]])


def run_to_checkpoint(controller, problem, subproblem, options, iterations):
    """Take steps without any strategy, and test the candidate."""
    state = controller.init_state(problem, subproblem, options)
    state = controller.evaluate_start(problem, state, options)
    if iterations:
        state = state._replace(run=controller.initialize_run(problem, state.run))
        state = controller.advance(problem, state, iterations, 1)
    checkpoint = controller.build_checkpoint(problem, state, options)
    _, gap_state = controller.criterion.evaluate_point(
        checkpoint, checkpoint.candidate, state.criterion_state
    )
    return checkpoint._replace(state=state._replace(criterion_state=gap_state))


def build_matrix_checkpoint(A, iterations, start=(None, None), **arguments):
    options, matrix, backend = build_options(**arguments), PayoffMatrix(A), NUMPY_BACKEND
    fields = backend, parse_profile(start, A.shape), matrix.payoff_range, 0.0, 0.0, matrix
    problem = CPUMatrixProblem(backend, options.create_counter(), *fields)
    subproblem = build_full_set(matrix)
    subproblem = replace(
        subproblem, functions=subproblem.functions._replace(weights=matrix.weights)
    )
    controller = Controller(RestartedHalpernPDHG(backend), GapCriterion())
    return run_to_checkpoint(controller, problem, subproblem, options, iterations)


def build_device_checkpoint(A, backend):
    options, A = build_options(max_calls=1000), backend.asarray(A)
    start = tuple(map(backend.asarray, parse_profile((None, None), A.shape)))
    problem = MatrixProblem(backend, options.create_counter(), backend, start, 1e20, 0.0, 0.0, A)
    subproblem = StackedGame(SimplexSaddleProblem(A, start, 1e20))
    controller = Controller(RestartedHalpernPDHG(backend), GapCriterion())
    options = replace(options, max_iterations=1000)
    return run_to_checkpoint(controller, problem, subproblem, options, 0)


def build_tree_checkpoint(tree, iterations, **arguments):
    options = build_options(**arguments)
    problem, subproblem = constant_sum.build_tree_problem(tree, (None, None), options)
    controller = Controller(PredictiveCFRPlus(NUMPY_BACKEND), GapCriterion())
    return run_to_checkpoint(controller, problem, subproblem, options, iterations)


def build_search_checkpoint(payoffs, iterations, start=(None, None)):
    options, start = build_options(), parse_profile(start, payoffs[0].shape)
    problem = search.build_general_sum_problem(payoffs, start, options, NUMPY_BACKEND, 0)
    controller = Controller(PathFollowing(NUMPY_BACKEND), search.SearchCriterion())
    path = search.BarrierPath(problem.game, np.concatenate(start), problem.payoff_range)
    return run_to_checkpoint(controller, problem, path, options, iterations)


def with_reason(checkpoint, reason):
    return checkpoint._replace(state=checkpoint.state._replace(reason=reason))


def test_working_set_drops_actions_with_large_regret():
    A = draw_normal(200, 200) - 3 * (np.arange(200) >= 100)[:, None]
    checkpoint = build_matrix_checkpoint(A, 32)
    update, _ = WorkingSetRestart().propose_update(checkpoint, WorkingSetState())
    assert update.action == Action.RESTART
    assert update.subproblem.indices[0].max() < 100
    point = update.subproblem.to_problem(
        checkpoint.problem, update.subproblem.to_subproblem(update.point)
    )
    np.testing.assert_allclose(np.r_[*point.x], np.r_[*checkpoint.candidate.x], atol=1e-15)


def test_working_set_is_rescaled_without_big_m_row():
    A = draw_normal(200, 200)
    checkpoint = build_matrix_checkpoint(np.vstack([A, np.full(200, -1e9)]), 16)
    update, _ = WorkingSetRestart().propose_update(checkpoint, WorkingSetState())
    assert update.action == Action.RESTART_RESCALED
    assert update.subproblem.functions.scale <= np.ptp(A)


def test_working_set_margin_doubles_if_gap_exceeds_estimate():
    checkpoint = build_matrix_checkpoint(draw_normal(200, 200), 16)
    update, state = WorkingSetRestart(max_gap_ratio=0.5).propose_update(
        checkpoint, WorkingSetState(5)
    )
    assert (update.action, state.margin) == (Action.RESTART, 10)


@pytest.mark.parametrize(
    ("size", "iterations", "expected"),
    [(5, 4, False), (5, 8, True), (300, 16, False), (300, 200, True)],
)
def test_interior_point_polish_is_due_by_size_and_step_count(size, iterations, expected):
    checkpoint = build_matrix_checkpoint(draw_normal(size, size), iterations)
    assert InteriorPointPolish().is_due(checkpoint, PolishState()) == expected


@pytest.mark.parametrize(
    ("size", "finish"), [(20, Finish.SUPPORT_SOLVE), (200, Finish.INTERIOR_POINT)]
)
def test_interior_point_polish_solves_game(size, finish):
    A = draw_normal(size, size)
    update, state = InteriorPointPolish().propose_update(
        build_matrix_checkpoint(A, 16), PolishState()
    )
    certificate, gap_state = update.evaluation
    assert (certificate.reason, gap_state.best.finish, state.attempt_count) == (
        Reason.CONVERGED,
        finish,
        1,
    )
    assert compute_matrix_gap(A, *certificate.point.x) <= 1e-8


def test_interior_point_polish_respects_max_calls():
    checkpoint = build_matrix_checkpoint(draw_normal(20, 20), 16, max_calls=19)
    update, _ = InteriorPointPolish().propose_update(checkpoint, PolishState())
    assert (update.action, checkpoint.problem.counter.calls) == (Action.CONTINUE, 18)


def test_device_polish_runs_once_after_stall():
    checkpoint, strategy = build_device_checkpoint(FORBIDDEN_ROW, NUMPY_BACKEND), DevicePolish()
    stalled = with_reason(checkpoint, Reason.NO_PROGRESS)
    assert not strategy.is_due(checkpoint, PolishState())
    assert strategy.is_due(stalled, PolishState())
    update, state = strategy.propose_update(stalled, PolishState())
    np.testing.assert_allclose(update.evaluation[0].point.x[0], [0.4, 0.6, 0], atol=1e-6)
    assert not strategy.is_due(stalled, state)


def test_traced_polish_restarts_from_solution():
    jax = pytest.importorskip("jax")
    from halfstep.backend.jax_arrays import TracedBackend

    checkpoint = build_device_checkpoint(
        FORBIDDEN_ROW, TracedBackend(jax.numpy, np.dtype("float32"))
    )
    update, _ = TracedPolish().propose_update(
        with_reason(checkpoint, Reason.NO_PROGRESS), PolishState()
    )
    assert (update.action, update.needs_checkpoint) == (Action.RESTART, True)
    np.testing.assert_allclose(np.r_[*update.point.x], [0.4, 0.6, 0, 0.4, 0.6], atol=1e-4)


@pytest.mark.parametrize(("penalty", "finish"), [(0, Finish.HIGHS), (1e20, Finish.INTERIOR_POINT)])
def test_linear_program_polish_selects_method(penalty, finish):
    tree = build_leduc_tree()
    tree.payoffs[0] += -penalty, penalty
    checkpoint, strategy = build_tree_checkpoint(tree, 16), constant_sum.LinearProgramPolish()
    update, state = strategy.propose_update(checkpoint, PolishState())
    assert (update.evaluation[0].is_satisfied, update.evaluation[1].best.finish) == (True, finish)
    assert not strategy.is_due(checkpoint, state)


def test_kernel_compilation_keeps_regrets():
    checkpoint = build_tree_checkpoint(build_random_tree(0), 4)
    assert not cfr_strategies.KernelCompilation().is_due(checkpoint, None)
    assert cfr_strategies.KernelCompilation(load_seconds=0).is_due(checkpoint, None)
    form = cfr_strategies.KernelCompilation().propose_update(checkpoint, None)[0].subproblem.form
    assert form.initial_state is checkpoint.state.run.state.inner
    assert all(player.kernels for player in form.players)
    assert not any(player.kernels for player in checkpoint.problem.players)


@pytest.mark.parametrize(("gap_ratio", "expected"), [(2, DiscountedCFR), (8, type(None))])
def test_regret_rule_changes_only_after_slow_window(gap_ratio, expected):
    checkpoint = build_tree_checkpoint(build_leduc_tree(), 32)
    strategy, gap = cfr_strategies.RegretRuleSelection(), checkpoint.candidate.residual_estimate
    state = cfr_strategies.RuleState((np.nan, strategy.initial_order), 0, 16, gap_ratio * gap)
    update, state = strategy.propose_update(checkpoint, state)
    assert type(update.algorithm) is expected
    assert state.orders[0] == pytest.approx(np.log2(gap_ratio))


@pytest.mark.parametrize("algorithm", [PredictiveCFRPlus, DiscountedCFR])
def test_compiled_regret_steps_match_numpy(algorithm):
    checkpoint = build_tree_checkpoint(build_leduc_tree(), 4)
    run, results = checkpoint.state.run, []
    compiled = cfr_strategies.KernelCompilation().propose_update(checkpoint, None)[0].subproblem
    for form in (run.subproblem.form, compiled.form):
        state = algorithm(NUMPY_BACKEND).take_step(form, run.state, None)
        # The kernels skip plans near 1e-120, which decide the play only where no opponent reaches.
        parts = [(player.regrets, player.sequence_values) for player in state.inner.player_states]
        results.append(np.hstack([*parts[0], *parts[1]]))
    np.testing.assert_allclose(*results, atol=1e-12)


def test_regret_warm_start_discounts_earlier_average():
    tree, strategy = build_leduc_tree(), cfr_strategies.RegretWarmStart()
    assert not strategy.is_due(build_tree_checkpoint(tree, 0), False)
    checkpoint = build_tree_checkpoint(tree, 0, warm_start=hs.solve_game(tree, max_iterations=10))
    update, has_run = strategy.propose_update(checkpoint, False)
    state = update.subproblem.form.initial_state
    assert 0 < state.step_count < 10  # the uniform start has a larger gap than that result
    assert state.player_states[0].regrets.any()
    assert not strategy.is_due(checkpoint, has_run)


@pytest.mark.parametrize(
    ("start", "finish"),
    [((None, None), Finish.NONE), (([0.55, 0.45], [0.45, 0.55]), Finish.SUPPORT_NEWTON)],
)
def test_direct_search_finds_pure_or_nearby_equilibrium(start, finish):
    checkpoint = build_search_checkpoint([np.diag([3.0, 2]), np.diag([2.0, 3])], 0, start)
    update, _ = search.PureSearch().propose_update(checkpoint, False)
    assert (update.action, update.evaluation[1].best.finish) == (Action.TERMINATE, finish)


def test_path_search_polishes_near_end_of_path():
    payoffs, state = [B, -2 * B.T + np.eye(2)], SearchState(1, 200, 1e-3)
    assert not search.BarrierSearch().is_due(build_search_checkpoint(payoffs, 2), state)
    update, _ = search.BarrierSearch().propose_update(build_search_checkpoint(payoffs, 12), state)
    assert update.action == Action.TERMINATE
    assert max(compute_regrets(payoffs, update.evaluation[0].point.x)) < 1e-14


def test_path_search_restarts_long_path_by_luby_sequence():
    checkpoint = build_search_checkpoint([draw_normal(20, 20), draw_normal(20, 20, seed=1)], 2)
    update, state = search.BarrierSearch().propose_update(checkpoint, SearchState(3, 2))
    assert (update.action, state.path_count, state.end_iteration) == (
        Action.RESTART,
        4,
        2 + 4 * 200,
    )
    assert update.subproblem.center.sum() == pytest.approx(2)
