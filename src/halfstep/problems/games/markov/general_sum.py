"""The search for an equilibrium of a general-sum Markov game, along barrier and logit paths.

Each state's stage game can make the path turn back, and nested turns multiply its length. So a
path that has turned back is abandoned, and its furthest profile becomes the next one's reference.
The states that have settled then stay where they are. Some paths get ever more steps before that,
so one is eventually followed to its end.

Where barrier paths are stuck again and again, a logit path starts from a new, random reference.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from ....backend import Array
from ....solver.algorithms.continuation import PathFollowing
from ....solver.protocols import Action, Checkpoint, Start, Strategy, Update
from ....solver.status import Reason
from ..problem import Profile
from .decision_process import EPS
from .homotopy import linearize_stages
from .paths import MIN_RELATIVE_WEIGHT, EquilibriumPath, MarkovBarrierPath, MarkovLogitPath
from .problem import MarkovProblem

type SearchCheckpoint = Checkpoint[MarkovProblem, Any]


class RestartState(NamedTuple):
    path_count: int = 1
    furthest_point: Array = None  # of the current path, at a checkpoint
    setback_count: int = 0  # of its checkpoints with a lower lambda than that, or a falling one
    stuck_count: int = 0  # of the paths since the latest new reference


@dataclass(frozen=True)
class PathRestart(Strategy[MarkovProblem, RestartState]):
    """Replaces a path that has turned back, is stuck or has reached rounding level."""

    rng: np.random.Generator
    min_weight: float = 0.01  # added to each reference probability, so that any action can enter
    reference_deviation: float = 0.1  # in logarithms; a random reference makes the path regular
    base_setback_count: int = 12  # times Luby's sequence, after which a path is abandoned
    states_per_stuck_path: int = 8  # a restart settles a few more states, so large games need many
    max_parameter: float = 36.0  # log(lambda), at which regrets are rounding error
    tolerance_fraction: float = 0.01  # of the allowed gap, that the least weight may cause
    rounding_factor: float = 1e3  # times eps and the payoffs: a regret that a path cannot reduce

    def build_path(
        self,
        problem: MarkovProblem,
        profile: Profile,
        path_type: type[EquilibriumPath] = MarkovBarrierPath,
    ) -> EquilibriumPath:
        logits = (
            self.rng.normal(np.log(strategy + self.min_weight), self.reference_deviation)
            for strategy in profile
        )
        model = problem.model
        # Values exceed rewards, and the gap exceeds regrets, by up to 1 / (1 - discount) each.
        weight = self.tolerance_fraction * problem.tolerances.gap_tol * (1 - model.discount) ** 2
        weight = max(weight, MIN_RELATIVE_WEIGHT)
        return path_type(model, tuple(logits), model.reward_scales, weight)

    def init_state(self, problem: MarkovProblem, start: Start) -> RestartState:
        return RestartState()

    def is_due(self, checkpoint: SearchCheckpoint, state: RestartState) -> bool:
        return checkpoint.state.run.state.inner is not None

    def propose_update(
        self, checkpoint: SearchCheckpoint, state: RestartState
    ) -> tuple[Update[MarkovProblem, Any], RestartState]:
        problem, run, candidate = checkpoint.problem, checkpoint.state.run, checkpoint.candidate
        path, (path_count, furthest, setback_count, stuck_count) = run.state.inner, state
        is_furthest = furthest is None or path.base_point[-1] >= furthest[-1]
        furthest = path.base_point if is_furthest else furthest
        setback_count += not (is_furthest and path.tangent[-1] > 0)
        has_ended = cast(PathFollowing, run.algorithm).is_stuck(path)
        has_ended |= path.base_point[-1] > self.max_parameter
        if not has_ended and setback_count < self.base_setback_count * (path_count & -path_count):
            return Update(), RestartState(path_count, furthest, setback_count, stuck_count)

        homotopy, evaluation = cast(EquilibriumPath, run.subproblem), None
        if (
            has_ended
            and problem.counter.has_call_budget(2)
            and candidate.residual_estimate < math.inf
        ):
            criterion_state = checkpoint.state.criterion_state
            evaluation = checkpoint.criterion.evaluate_point(checkpoint, candidate, criterion_state)
            stages = linearize_stages(problem.model, candidate.x)
            rounding = self.rounding_factor * EPS * homotopy.measure_payoffs(stages)
            if (stages.advantages <= rounding).all():
                return Update(Action.TERMINATE, Reason.ROUNDING_ERROR, evaluation=evaluation), state
        profile = homotopy.compute_profile(furthest)
        path_type: type[EquilibriumPath] = MarkovBarrierPath
        stuck_count += has_ended
        if stuck_count * self.states_per_stuck_path >= problem.model.shape[0]:
            stuck_count = 0
            profile = tuple(self.rng.dirichlet(np.ones(x.shape[1]), len(x)) for x in profile)
            if isinstance(homotopy, MarkovBarrierPath):
                path_type = MarkovLogitPath
        update: Update[MarkovProblem, Any] = Update(
            Action.RESTART,
            point=candidate,
            step_size=1.0,
            subproblem=self.build_path(problem, profile, path_type),
            evaluation=evaluation,
        )
        return update, RestartState(path_count + 1, stuck_count=stuck_count)
