"""The path of a tree's agent logit equilibria (McKelvey and Palfrey 1998), and its polish.

On the path, each action's probability is proportional to prior * exp(lambda * value). It starts
at the prior for lambda = 0, and tends to a sequential equilibrium. A point is the
log-probabilities and lambda, in which the path is asymptotically a straight line.
"""

import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from ....backend import Array
from ....linalg import add_diagonal, is_sparse, solve_linear_system
from ....solver.algorithms.continuation import Linearization
from ....solver.counter import CallCounter
from ....solver.loop import Point
from ..problem import Profile
from ..search import MIN_CALL_BUDGET, SearchPath
from .agent_form import AgentForm, AgentValues

MAX_NEWTON_STEPS = 12  # on a support; with the right one, convergence is quadratic
MAX_PRECISION = 1e13  # the lambda at which the path has reached rounding level
MIN_LOGIT = -100.0  # of an action that a start does not play
RATIONALITY_TOLERANCE = 1e-9  # of a player's scale: the regret allowed at any information set
ROUNDING_ERROR = 1e-16  # of an advantage, at which Newton's method stops
ENTRY_LOGIT = -1.0  # of a better action that joins the support
INFERIOR_FRACTION = 0.02  # of the largest residual; an action that a step leaves so far behind goes
MIN_RETAINED_FRACTION = 1e-9  # of its probability; an action that a step leaves with less goes
MAX_LOGIT_STEP = 2.0  # of an action outside the support, whose effect on beliefs is nonlinear
REGULARIZATION = 1e-14  # of the normal equations; equilibria of trees are rarely isolated


@dataclass(frozen=True)
class LogitPath(SearchPath):
    """Its estimate is the largest regret at an information set, over the player's scale."""

    problem: Any  # a `TreeProblem` with `agents`, which are built only if the path is followed
    log_prior: Array

    @property
    def residual_ratio(self) -> float:
        return float(self.problem.payoff_range)

    def get_start_point(self) -> Array:
        return np.append(self.problem.agents.normalize_logits(self.log_prior), 0.0)

    def is_in_range(self, parameter: float) -> bool:
        return 0 <= parameter < MAX_PRECISION

    def get_scales(self, point: Array) -> Array:
        return 1 + abs(point)

    def get_profile(self, point: Array) -> Profile:
        probabilities = np.exp(self.problem.agents.normalize_logits(point[:-1]))
        return cast(Profile, self.problem.split_profile(probabilities))

    def linearize(self, point: Array) -> Linearization:
        """Each set's equations are centered on their mean, which eliminates its normalizer."""
        agents, precision = self.problem.agents, point[-1]
        point = np.append(agents.normalize_logits(point[:-1]), precision)
        values = agents.compute_values(point[:-1])
        excess = point[:-1] - self.log_prior
        excess -= agents.sum_by_set(values.probabilities * excess)
        jacobian = -precision * agents.differentiate_advantages(values)
        # The derivative of the equations over 1 + lambda, which makes the tangent insensitive to
        # the point's distance from the path.
        last_column = (excess + values.advantages)[:, None] / (-1 - precision)
        if is_sparse(jacobian):
            from scipy import sparse

            blocks = jacobian + sparse.eye_array(agents.size), sparse.csr_array(last_column)
            jacobian = sparse.hstack(blocks, format="csr")
        else:
            jacobian.flat[:: agents.size + 1] += 1
            jacobian = np.concatenate([jacobian, last_column], axis=1)
        candidate = Point(
            values.probabilities, point[:-1], 0.0, float(values.advantages.max(initial=0))
        )
        return Linearization(point, excess - precision * values.advantages, jacobian, candidate)

    def to_subproblem(self, point: Point) -> Point:
        x = self.problem.join_profile(point.x)
        logits = np.maximum(np.log(x), MIN_LOGIT)
        return Point(x, logits, 0.0, point.residual_estimate / self.residual_ratio)

    def to_problem(self, problem: Any, point: Point) -> Point:
        return point._replace(x=self.problem.split_profile(point.x))


def polish_on_support(agents: AgentForm, logits: Array, counter: CallCounter) -> Array | None:
    """Make the actions of the estimated support indifferent, by Newton's method.

    The other actions get probability 0. Their logits remain unknowns, because their differences
    are the beliefs at unreached information sets. Return the probabilities if every set then
    plays a best response to those beliefs.
    """
    values = agents.compute_values(logits)
    modes = np.maximum.reduceat(values.probabilities, agents.starts)[agents.owner_indices]
    support = values.probabilities >= np.minimum(values.regrets, modes)
    previous_error = math.inf
    for _ in range(MAX_NEWTON_STEPS):
        if not counter.has_budget(MIN_CALL_BUDGET):
            return None
        counter.add_calls()
        # The least common shift that makes them negligible keeps the most beliefs.
        excess = logits[~support].max(initial=agents.zero_logit) - agents.zero_logit
        logits = agents.normalize_logits(logits - excess * ~support)
        values = agents.compute_values(logits)
        error = abs(values.advantages[support]).max()
        if ROUNDING_ERROR < error < 0.5 * previous_error:
            step, is_dropped = _compute_newton_step(agents, values, support)
            support = support & ~is_dropped
            # Values are nearly linear in the probabilities, so that is where the step applies.
            step = np.where(
                support,
                np.log1p(step.clip(min=MIN_RETAINED_FRACTION - 1)),
                step.clip(-MAX_LOGIT_STEP, MAX_LOGIT_STEP),
            )
            logits = logits + step + agents.zero_logit * is_dropped
            previous_error = math.inf if is_dropped.any() else error
            continue
        is_added = (values.advantages > RATIONALITY_TOLERANCE) & (values.regrets == 0)
        if not (error <= RATIONALITY_TOLERANCE and is_added.any()):
            break
        support, previous_error = support | is_added, math.inf
        logits = np.where(is_added, ENTRY_LOGIT, logits)
    is_rational = values.advantages.max() <= RATIONALITY_TOLERANCE
    x = values.probabilities * support
    return x / agents.sum_by_set(x) if is_rational else None


def _compute_newton_step(
    agents: AgentForm, values: AgentValues, support: Array
) -> tuple[Array, Array]:
    """Return the least change of the logits that zeroes the linearized advantages in `support`.

    Also return the actions to drop: those that the step makes improbable, or leaves inferior.
    """
    rows = np.flatnonzero(support & (agents.sum_by_set(support.astype(int)) > 1))
    jacobian, residuals = agents.differentiate_advantages(values)[rows], values.advantages[rows]
    jacobian = jacobian - agents.sum_by_set(jacobian.T).T * values.probabilities  # normalization
    normal_matrix = jacobian @ jacobian.T
    normal_matrix = add_diagonal(normal_matrix, REGULARIZATION * (1 + normal_matrix.diagonal()))
    step = solve_linear_system(normal_matrix, -residuals) @ jacobian
    remaining = np.zeros(agents.size)
    remaining[rows] = residuals + jacobian @ step
    step -= agents.sum_by_set(values.probabilities * step)
    is_inferior = remaining < -max(
        INFERIOR_FRACTION * abs(residuals).max(initial=0), RATIONALITY_TOLERANCE
    )
    is_dropped = support & ((step <= MIN_RETAINED_FRACTION - 1) | is_inferior)
    return step, is_dropped & agents.sum_by_set(1 * (support & ~is_dropped)).astype(bool)
