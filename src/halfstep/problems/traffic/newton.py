"""A Newton step over the known routes, for when first-order steps converge slowly.

Overloaded links couple many variables, which no diagonal scaling decouples. So the costs are
linearized, and the solver's interior-point method solves that problem. The rank of its Jacobian is
at most the link count, which bounds the matrix to factorize for any number of routes.
"""

import math
import time
from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...linalg import LinearMap, cost_model, factorize_matrix, is_sparse
from ...solver.newton.interior_point import InteriorPoint, follow_central_path
from .restricted import RestrictedProblem

MAX_RANK = 5000  # a dense matrix of this size takes 200 MB
FACTORIZATION_COUNT = 12  # in a typical interior-point solve
GAP_REDUCTION = 1e-3  # of the linearized problem; the linearization is no more accurate
MAX_BACKTRACK_COUNT = 10  # a step shorter than 2**-10 gains less than a first-order step


class NewtonPlan(NamedTuple):
    """The form and the cost of a Newton step, from the sizes of a restricted problem."""

    jacobian_columns: Array
    is_dense: bool  # whether the matrix has a row for each variable, instead of each link
    max_calls: int
    cost_in_steps: float  # the first-order steps that take the same time


def plan_newton_step(problem: RestrictedProblem) -> NewtonPlan:
    size, entry_count = len(problem.x0), len(problem.differences.links)
    use_counts = problem.differences.to_absolute().multiply_transposed(np.ones(size))
    columns = problem.costs.find_jacobian_columns(np.flatnonzero(use_counts))
    jacobian_calls = 2 if problem.costs.network.cost is None else 1 + len(columns)
    low_rank_seconds = cost_model.estimate_low_rank_solve_seconds(len(columns), entry_count)
    dense_seconds = cost_model.estimate_dense_schur_solve_seconds(size)
    step_seconds = cost_model.estimate_route_step_seconds(size, entry_count)
    seconds = FACTORIZATION_COUNT * min(low_rank_seconds, dense_seconds)
    is_possible = 0 < min(len(columns), size) <= MAX_RANK
    return NewtonPlan(
        jacobian_columns=columns,
        is_dense=dense_seconds < low_rank_seconds,
        max_calls=jacobian_calls + MAX_BACKTRACK_COUNT,
        cost_in_steps=jacobian_calls + seconds / step_seconds if is_possible else math.inf,
    )


def take_newton_step(
    problem: RestrictedProblem, plan: NewtonPlan, x: Array, operator_value: Array, deadline: float
) -> tuple[Array, Array]:
    """Backtrack from the linearized problem's solution. Return the point and its operator value."""
    solution = _solve_linearized_problem(problem, plan, x, operator_value, deadline)
    direction = problem.domain.prox(solution) - x
    for backtrack_count in range(MAX_BACKTRACK_COUNT):
        trial_value = problem.evaluate_operator(trial := x + direction / 2**backtrack_count)
        # A large positive directional derivative means that the step overshoots.
        if trial_value @ direction <= abs(operator_value @ direction) / 2:
            return trial, trial_value
    return x, operator_value


def _solve_linearized_problem(
    problem: RestrictedProblem, plan: NewtonPlan, x: Array, operator_value: Array, deadline: float
) -> Array:
    # Here the variables y are unscaled flows, and include those of the basic alternatives.
    demand, block_count = problem.block_demand, len(problem.block_demand)
    blocks, flows = np.r_[problem.blocks, :block_count], problem.scale * x
    flows = np.r_[flows, demand - np.bincount(problem.blocks, flows)]
    differences = problem.differences.to_csr()
    differences.resize(len(blocks), problem.costs.size)
    link_flows = problem.compute_link_flows(x)
    factors = problem.costs.estimate_jacobian_factors(
        link_flows, problem.flow_scales, plan.jacobian_columns
    )
    left, right = (differences @ factor for factor in factors)
    if plan.is_dense:
        left, right = (left @ right[: len(x)].T).toarray(), np.eye(len(blocks), len(x))
    costs_at_x = np.r_[operator_value / problem.scale, np.zeros(block_count)]
    # Without a proximal term, flows of equal cost would move to where the linearization fails.
    gap = problem.compute_gap(x, operator_value)
    proximal_weights = gap / demand.sum() / demand[blocks]

    def evaluate_operator(y: Array) -> Array:
        return costs_at_x + left @ (right.T @ (y - flows)) + proximal_weights * (y - flows)

    def factorize_shifted(diagonal: Array) -> LinearMap:
        return _factorize_woodbury(left, right, blocks, diagonal + proximal_weights)

    y = 0.9 * flows + 0.1 * (demand / np.bincount(blocks))[blocks]  # strictly interior
    costs, min_costs = evaluate_operator(y), np.full(block_count, np.inf)
    np.minimum.at(min_costs, blocks, costs)
    excess = costs - min_costs[blocks]
    start = InteriorPoint(y, costs, y, excess + (y @ excess) / len(y) / y)
    lower_bounds = np.arange(len(y)), 1.0, 0.0
    for point in follow_central_path(evaluate_operator, factorize_shifted, lower_bounds, start):
        y = point.x
        if not point.slack @ point.dual > GAP_REDUCTION * gap or time.perf_counter() >= deadline:
            break
    return y[: len(x)] / problem.scale


def _factorize_woodbury(left: Array, right: Array, blocks: Array, diagonal: Array) -> LinearMap:
    """Return the solver for left @ right.T + diag(diagonal), on vectors of zero block sums."""
    from scipy import sparse

    weights = 1 / diagonal
    shares = weights / np.bincount(blocks, weights)[blocks]
    averaging = sparse.csr_array((shares, (blocks, np.arange(len(blocks)))))

    def center_blocks(rows: Array) -> Array:
        return rows - (averaging @ rows)[blocks]

    matrix = center_blocks(right).T @ (sparse.diags_array(weights) @ center_blocks(left))
    matrix = matrix.toarray() if is_sparse(matrix) else matrix
    matrix.flat[:: len(matrix) + 1] += 1
    solve_capacitance = factorize_matrix(matrix)

    def solve_system(rhs: Array) -> Array:
        correction = left @ solve_capacitance(right.T @ (weights * center_blocks(rhs)))
        return weights * center_blocks(rhs - correction)

    return solve_system
