"""Column generation, and Newton steps. Each round solves the problem over the known routes."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...backend import Backend
from ...solver.algorithms.anderson import choose_memory_size
from ...solver.algorithms.anderson_peg import AndersonPEG
from ...solver.controller import Controller
from ...solver.protocols import Action, Start, Strategy, Update
from ...solver.stall import StallDetector
from ...solver.status import Reason
from .assignment import AssignmentProblem
from .criterion import (
    INITIAL_STEP_SIZE,
    TrafficCheckpoint,
    WardropCriterion,
    WardropState,
    build_start_point,
    get_restricted_problem,
    get_wardrop_state,
)
from .detours import generate_detours
from .gauss_seidel import run_sweeps
from .newton import NewtonPlan, plan_newton_step, take_newton_step
from .restricted import build_restricted_problem
from .routes import Routes
from .trie import RouteTrie

# A round ends when the gap over the known routes is this fraction of the whole gap, or after this
# many steps, when its scaling is out of date.
ROUND_GAP_REDUCTION = 0.05
ROUND_LENGTH = 100


def get_round_target(wardrop: WardropState) -> float:
    reference = wardrop.latest if wardrop.best.meets_gap_test else wardrop.best
    target = ROUND_GAP_REDUCTION * reference.active_gap
    if reference.active_gap > 3 * reference.threshold:  # below that, new routes dominate
        return max(target, reference.threshold / 2)
    return target


def is_round_solved(checkpoint: TrafficCheckpoint) -> bool:
    point, target = checkpoint.candidate, get_round_target(get_wardrop_state(checkpoint))
    return get_restricted_problem(checkpoint).compute_gap(point.x, point.operator_value) <= target


@dataclass(frozen=True)
class RouteFlowPEG(AndersonPEG):
    checkpoint_interval: int = 4  # rounds are short, and a checkpoint costs about one step

    is_restartable = False  # most checkpoints continue the round

    def get_next_checkpoint(self, iteration: int) -> int:
        return iteration + self.checkpoint_interval if iteration else 1


class ColumnGenerationState(NamedTuple):
    length_factor: float = 1.0  # of ROUND_LENGTH
    reference_gap: float = math.inf  # the best unresolved gap at the start of the round


@dataclass(frozen=True)
class ColumnGeneration(Strategy[AssignmentProblem, ColumnGenerationState]):
    """End a round with a search, and restart on a problem that includes the shorter routes."""

    label = "Shortest-path search"

    progress_factor: float = 0.99  # the reduction of the gap that counts as progress
    length_growth: float = 1.25  # after a round of full length without progress
    # Routes are added and dropped only for cost differences above this fraction of the mean
    # excess. Below 1, so that some route is added if the known ones cannot close the gap.
    margin_fraction: float = 0.8
    # Of the margin for dropping routes from a trie. Sweeps leave exact zeros, and routes dropped
    # for that reason would return in later searches.
    trie_margin_factor: float = 4.0
    # Far from the equilibrium most pairs find a shorter route, and few of those routes last. To
    # bound the memory, a round adds those of largest total saving, up to the larger of these.
    max_added_fraction: float = 0.25  # of the pairs
    max_added_count: int = 100_000

    def init_state(self, problem: AssignmentProblem, start: Start) -> ColumnGenerationState:
        return ColumnGenerationState()

    def is_due(self, checkpoint: TrafficCheckpoint, state: ColumnGenerationState) -> bool:
        is_start = checkpoint.iterations == 0
        return is_start or self._is_round_long(checkpoint, state) or is_round_solved(checkpoint)

    def propose_update(
        self, checkpoint: TrafficCheckpoint, state: ColumnGenerationState
    ) -> tuple[Update[AssignmentProblem, Any], ColumnGenerationState]:
        problem, criterion = checkpoint.problem, checkpoint.criterion
        certificate, wardrop = criterion.evaluate_point(
            checkpoint, checkpoint.candidate, checkpoint.state.criterion_state
        )
        assert wardrop is not None
        if certificate.reason != Reason.RUNNING:
            return Update(evaluation=(certificate, wardrop)), state
        length_factor, gap = state.length_factor, wardrop.best.unresolved_gap
        if gap < self.progress_factor * state.reference_gap:
            length_factor = 1.0
        elif self._is_round_long(checkpoint, state):
            length_factor *= self.length_growth

        latest, routes = wardrop.latest, self._select_routes(problem, wardrop)
        # Routes dominate memory, so the state shares them with the restricted problem.
        latest = latest._replace(assignment=latest.assignment.replace_routes(routes))
        best = latest if wardrop.latest is wardrop.best else wardrop.best
        restricted = build_restricted_problem(problem, latest.assignment, latest.is_active)
        start = restricted.x0, restricted.initial_value
        algorithm = RouteFlowPEG(problem.backend, choose_memory_size(len(restricted.x0), None))
        if best is latest:  # sweeps need not converge, so they pause after a round without progress
            target, options = get_round_target(wardrop), checkpoint.options
            reserved_calls = criterion.get_reserved_call_count(options)
            start = run_sweeps(restricted, target, reserved_calls, options.deadline)
            if start[0] is not restricted.x0 and restricted.compute_gap(*start) <= target:
                algorithm = replace(algorithm, checkpoint_interval=1)
        update = Update(
            Action.RESTART,
            point=build_start_point(*start),
            step_size=INITIAL_STEP_SIZE,
            subproblem=restricted,
            algorithm=algorithm,
            evaluation=(certificate, wardrop._replace(best=best, latest=latest)),
        )
        return update, ColumnGenerationState(length_factor, gap)

    def _is_round_long(self, checkpoint: TrafficCheckpoint, state: ColumnGenerationState) -> bool:
        step_count = get_wardrop_state(checkpoint).count_steps_since_search(checkpoint.iterations)
        return step_count >= state.length_factor * ROUND_LENGTH

    def _select_routes(self, problem: AssignmentProblem, wardrop: WardropState) -> Routes:
        latest, assignment = wardrop.latest, wardrop.latest.assignment
        routes, new_routes = assignment.routes, assignment.new_routes
        active_demand = problem.pairs.demand[latest.is_active].sum()
        margin = self.margin_fraction * latest.active_gap / active_demand
        # After a round without improvement no route is dropped, since that could cause cycling.
        factor = self.trie_margin_factor if isinstance(routes.links, RouteTrie) else 1.0
        is_kept = (routes.flows > 0) | (assignment.route_excess <= factor * margin)
        is_kept |= latest is not wardrop.best
        is_added = (assignment.savings > margin) & latest.is_active[new_routes.pairs]
        demand = problem.pairs.demand
        max_count = max(self.max_added_count, int(self.max_added_fraction * len(demand)))
        if np.count_nonzero(is_added) > max_count:
            total_savings = assignment.savings * demand[new_routes.pairs] * is_added
            is_added[np.argpartition(total_savings, -max_count)[:-max_count]] = False
        if latest.meets_gap_test:
            is_added |= np.isin(new_routes.pairs, latest.violating_pairs)
        detours = generate_detours(problem, assignment, latest.is_active, latest.active_gap)
        return routes.merge_routes(
            is_kept, new_routes.take_rows(np.flatnonzero(is_added)), *detours
        )


class NewtonStepState(NamedTuple):
    last_iteration: int = 0  # of the latest Newton step
    plan: NewtonPlan | None = None
    plan_round: int = 0  # the number of searches before `plan` was made


@dataclass(frozen=True)
class NewtonStep(Strategy[AssignmentProblem, NewtonStepState]):
    """Take a Newton step if first-order steps have cost half as much, and will cost more."""

    min_interval: int = 16  # first-order steps; most rounds of easy networks end earlier
    cost_fraction: float = 0.5  # of a Newton step's time, to spend on first-order steps before it

    def init_state(self, problem: AssignmentProblem, start: Start) -> NewtonStepState:
        return NewtonStepState()

    def is_due(self, checkpoint: TrafficCheckpoint, state: NewtonStepState) -> bool:
        wardrop, iterations = get_wardrop_state(checkpoint), checkpoint.iterations
        round_steps = wardrop.count_steps_since_search(iterations)
        if min(round_steps, iterations - state.last_iteration) < self.min_interval:
            return False
        needs_plan = state.plan_round < len(wardrop.history)
        is_candidate = needs_plan or self._is_worthwhile(checkpoint, state)
        return is_candidate and not is_round_solved(checkpoint)

    def propose_update(
        self, checkpoint: TrafficCheckpoint, state: NewtonStepState
    ) -> tuple[Update[AssignmentProblem, Any], NewtonStepState]:
        restricted, point = get_restricted_problem(checkpoint), checkpoint.candidate
        plan = plan_newton_step(restricted)
        state = state._replace(plan=plan, plan_round=len(get_wardrop_state(checkpoint).history))
        if not self._is_worthwhile(checkpoint, state):
            return Update(), state
        deadline = checkpoint.options.deadline
        start = take_newton_step(restricted, plan, point.x, point.operator_value, deadline)
        update: Update[AssignmentProblem, Any] = Update(
            Action.RESTART, point=build_start_point(*start), step_size=INITIAL_STEP_SIZE
        )
        return update, state._replace(last_iteration=checkpoint.iterations)

    def _is_worthwhile(self, checkpoint: TrafficCheckpoint, state: NewtonStepState) -> bool:
        problem, iterations, plan = checkpoint.problem, checkpoint.iterations, state.plan
        wardrop = get_wardrop_state(checkpoint)
        rounds = checkpoint.get_strategy_state(ColumnGenerationState) or ColumnGenerationState()
        assert plan is not None
        min_steps = self.cost_fraction * rounds.length_factor * plan.cost_in_steps
        reserved_calls = checkpoint.criterion.get_reserved_call_count(checkpoint.options)
        best = wardrop.best
        return bool(
            iterations - state.last_iteration >= min_steps
            and wardrop.count_steps_since_search(iterations) >= min(min_steps, ROUND_LENGTH)
            and problem.counter.has_call_budget(plan.max_calls + reserved_calls)
            and plan.cost_in_steps
            <= wardrop.rate.predict_remaining_iterations(
                problem.backend, iterations, best.unresolved_gap, best.target_gap
            )
        )


def build_controller(backend: Backend) -> Controller[AssignmentProblem, WardropState | None]:
    # Each round restarts with a new scaling, so plateaus are shorter than in a general solve.
    stall_detector = StallDetector(max_stalled_iterations=10_000, stalled_fraction=0.5)
    strategies = NewtonStep(), ColumnGeneration()
    return Controller(RouteFlowPEG(backend, 0), WardropCriterion(), strategies, stall_detector)
