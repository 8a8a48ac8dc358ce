"""Strategies that restart counterfactual regret minimization with its regrets kept."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from ....backend import NUMPY_BACKEND
from ....solver.protocols import Action, Start, Strategy, Update
from ..criterion import (
    EXACT_POLISH_ITERATION,
    GameCheckpoint,
    GapState,
    is_goal_exact,
)
from ..polishing import predict_remaining_steps
from ..result import TreeResult
from .bilinear import BilinearTreeProblem, get_normalized_tree
from .cfr import CFRState, DiscountedCFR, PredictiveCFRPlus, SequenceForm, init_cfr_state


@dataclass(frozen=True)
class RegretWarmStart(Strategy[BilinearTreeProblem, bool]):
    """Resumes the regrets of `warm_start`. Its state is `has_run`."""

    def init_state(self, problem: BilinearTreeProblem, start: Start) -> bool:
        return False

    def is_due(self, checkpoint: GameCheckpoint[BilinearTreeProblem], state: bool) -> bool:
        return not state and bool(getattr(checkpoint.options.warm_start, "_cfr_state", None))

    def propose_update(
        self, checkpoint: GameCheckpoint[BilinearTreeProblem], state: bool
    ) -> tuple[Update[BilinearTreeProblem, GapState], bool]:
        warm_start = cast(TreeResult, checkpoint.options.warm_start)
        start = checkpoint.state.run.state.best
        form, previous = get_normalized_tree(checkpoint).form, warm_start._cfr_state
        player_states = tuple(
            new._replace(regrets=old.regrets, behavior=old.behavior, plan=old.plan)
            for new, old in zip(
                init_cfr_state(form, start).player_states, previous.player_states, strict=True
            )
        )
        # The earlier average counts for less if the game has changed.
        gap = start.residual_estimate
        weight = (warm_start.relative_gap / gap) ** 0.5 if gap > warm_start.relative_gap else 1.0
        initial_state = CFRState(player_states, weight * previous.step_count)
        return _build_restart(checkpoint, form._replace(initial_state=initial_state)), True


@dataclass(frozen=True)
class KernelCompilation(Strategy[BilinearTreeProblem, None]):
    """Switches to Numba's traversals once they save more time than loading Numba takes."""

    load_seconds: float = 0.5
    min_remaining_steps: int = 200  # assumed beyond the steps so far
    max_remaining_steps: int = 1000  # a longer run may end in the linear program
    first_prediction_iteration: int = 60  # earlier gaps predict far too many steps

    def init_state(self, problem: BilinearTreeProblem, start: Start) -> None:
        return None

    def is_due(self, checkpoint: GameCheckpoint[BilinearTreeProblem], state: None) -> bool:
        step_count = checkpoint.iterations + self.min_remaining_steps
        if checkpoint.iterations >= self.first_prediction_iteration:
            remaining = min(predict_remaining_steps(checkpoint), self.max_remaining_steps)
            step_count = max(step_count, checkpoint.iterations + remaining)
        if is_goal_exact(checkpoint):
            step_count = EXACT_POLISH_ITERATION
        seconds = step_count * get_normalized_tree(checkpoint).estimate_traversal_seconds()
        return checkpoint.state.run.state.inner is not None and seconds > self.load_seconds

    def propose_update(
        self, checkpoint: GameCheckpoint[BilinearTreeProblem], state: None
    ) -> tuple[Update[BilinearTreeProblem, GapState], None]:
        players, matrices, _ = get_normalized_tree(checkpoint).form
        players = tuple(player.with_kernels() for player in players)
        form = SequenceForm(players, matrices, checkpoint.state.run.state.inner)
        return _build_restart(checkpoint, form), None


class RuleState(NamedTuple):
    orders: tuple[float, float]  # the latest of each rule
    rule_index: int = 0
    window_start: int = 0
    start_gap: float = math.nan


@dataclass(frozen=True)
class RegretRuleSelection(Strategy[BilinearTreeProblem, RuleState]):
    """After each window, goes on with the regret rule whose latest window had the higher order.

    The order is the p for which the gap falls as iterations**-p. The regrets carry over.
    """

    first_iteration: int = 100  # earlier orders say little about later ones
    window_factor: float = 1.9  # of the iteration count
    # That of discounted CFR until it is measured. Where the prediction helps, the order is 2 to 4.
    initial_order: float = 1.35

    def init_state(self, problem: BilinearTreeProblem, start: Start) -> RuleState:
        return RuleState((math.nan, self.initial_order))

    def is_due(self, checkpoint: GameCheckpoint[BilinearTreeProblem], state: RuleState) -> bool:
        iteration = max(self.first_iteration, self.window_factor * state.window_start)
        return bool(checkpoint.iterations >= iteration and checkpoint.candidate.residual_estimate)

    def propose_update(
        self, checkpoint: GameCheckpoint[BilinearTreeProblem], state: RuleState
    ) -> tuple[Update[BilinearTreeProblem, GapState], RuleState]:
        iterations, gap = checkpoint.iterations, checkpoint.candidate.residual_estimate
        if not state.window_start:
            return Update(), state._replace(window_start=iterations, start_gap=gap)
        order = math.log(state.start_gap / gap, iterations / state.window_start)
        orders = (state.orders[0], order) if state.rule_index else (order, state.orders[1])
        rule_index = int(orders[1] > orders[0])
        update: Update[BilinearTreeProblem, GapState] = Update()
        if rule_index != state.rule_index:
            form = get_normalized_tree(checkpoint).form
            form = form._replace(
                initial_state=checkpoint.state.run.state.inner or form.initial_state
            )
            algorithm = (PredictiveCFRPlus, DiscountedCFR)[rule_index](NUMPY_BACKEND)
            update = _build_restart(checkpoint, form)._replace(algorithm=algorithm)
        return update, RuleState(orders, rule_index, iterations, gap)


def _build_restart(
    checkpoint: GameCheckpoint[BilinearTreeProblem], form: SequenceForm
) -> Update[BilinearTreeProblem, GapState]:
    subproblem = replace(get_normalized_tree(checkpoint), form=form)
    return Update(Action.RESTART, point=checkpoint.candidate, subproblem=subproblem)
