"""One attempt of Newton's method: report each step, test the promising ones, and keep the best."""

import math

from ...backend import to_numpy
from ..loop import Point
from ..newton.proposals import ProposalGenerator
from ..protocols import Action, Update
from ..residual import CHECK_CALL_COUNT, measure_residual, predict_target
from ..residual.tolerance import get_tolerance
from ..status import Reason
from .polish_cost import PolishCost
from .restarts import Decision, View, get_scaling_factors, has_budget, propose_restart

ACCEPTANCE_FACTOR = 0.5  # the reduction of the residual that restarts the first-order steps
FIRST_TEST_FACTOR = 0.01  # times tol: a fall of a nonlinear V's residual that earns a test
# Products that Krylov solves may make without progress: a constant, and some for each step so far.
MIN_STALLED_MATVEC_COUNT, STALLED_MATVECS_PER_STEP = 100, 4


def run_attempt(
    checkpoint: View, start: Point, cost: PolishCost, may_factorize: bool
) -> tuple[Decision, ProposalGenerator]:
    """Return the decision, whose iterations are the Newton steps, and the exhausted generator."""
    problem, options, criterion = checkpoint.problem, checkpoint.options, checkpoint.criterion
    assert cost.newton
    generator, state = (
        _build_generator(checkpoint, cost, may_factorize),
        checkpoint.state.criterion_state,
    )
    # The test needs no second analysis of the matrix.
    known_cost = cost.newton._replace(is_known_useful=may_factorize)
    state = state._replace(error_state=state.error_state._replace(cost=known_cost))

    start, residual, _ = measure_residual(problem, start)
    target = predict_target(checkpoint, state, problem.norm(start.x))
    factors = get_scaling_factors(checkpoint)
    scaling = math.sqrt(checkpoint.step_size) * to_numpy(factors).astype(float, copy=False)
    is_near = bool(options.warm_start or checkpoint.iterations)
    points = generator.generate_points(start, scaling, target / (residual or target or 1), is_near)
    is_exact = cost.newton.matrix is not None and may_factorize
    first_target = residual * _get_first_reduction(checkpoint, is_exact)

    best, evaluation, step_count = None, None, 0
    best_norm = ACCEPTANCE_FACTOR * checkpoint.state.run.state.best.residual_estimate
    for step_count, (proposal, is_provisional) in enumerate(points, 1):
        point, residual, entries = measure_residual(problem, proposal)
        if (norm := problem.norm(factors * entries)) < best_norm:
            best, best_norm = point, norm
        if options.report_step and options.report_step(best or checkpoint.candidate, residual):
            break
        if is_provisional or not has_budget(checkpoint, CHECK_CALL_COUNT):
            continue
        target = predict_target(checkpoint, state, problem.norm(point.x))
        if residual <= max(target, 0 if evaluation else first_target):
            view = checkpoint.add_iterations(step_count)
            certificate, state = evaluation = criterion.evaluate_point(view, point, state)
            if certificate.reason != Reason.RUNNING:
                best = None
                break
    update: Decision = Update()
    if best is not None:
        update = propose_restart(checkpoint, Action.RESTART, best, needs_checkpoint=True)
    return update._replace(evaluation=evaluation, iteration_count=step_count), generator


def _build_generator(checkpoint: View, cost: PolishCost, may_factorize: bool) -> ProposalGenerator:
    assert cost.newton
    stall_limit = MIN_STALLED_MATVEC_COUNT + STALLED_MATVECS_PER_STEP * checkpoint.iterations
    return ProposalGenerator(
        checkpoint.problem,
        cost.newton,
        reserved_call_count=2 * CHECK_CALL_COUNT,
        first_jacobian=cost.first_jacobian,
        max_stalled_matvec_count=0 if may_factorize else stall_limit,
        max_matvec_count=math.inf if may_factorize else cost.step_count,
    )


def _get_first_reduction(checkpoint: View, is_exact: bool) -> float:
    """Return the fall of the residual that earns the solve's first test.

    Until then the predicted target is a guess, which may be below rounding level. `is_exact` is
    whether the model is V itself, so that any step may be the last.
    """
    if not math.isnan(checkpoint.state.criterion_state.schedule.scale_per_size):
        return 0.0
    tol: float = get_tolerance(checkpoint.problem, checkpoint.options).tol
    return math.sqrt(tol) if is_exact else FIRST_TEST_FACTOR * tol
