"""The cost of a Newton step, in first-order steps. It is estimated from sizes, not from a clock."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array, to_numpy
from ...linalg import SparseLU, cost_model, is_matrix_free, is_sparse, select_storage
from ...linalg.matrices import has_zero_diagonal
from ...linalg.multigrid import Level, Multigrid, find_hierarchy
from ..problem import Problem
from .device import estimate_device_step_seconds
from .jacobian import MAX_DENSE_SIZE, JacobianEvaluator

# Unknowns. A larger matrix is analyzed only if it has few entries in each row, and may be banded.
MAX_ANALYZED_SIZE, MAX_BANDED_ROW_LENGTH = 250_000, 3
MAX_PROX_ENTRY_COUNT = 2000**2  # in the dense blocks of the prox's derivative


class NewtonCost(NamedTuple):
    jacobian_call_count: int
    factorization_step_count: float  # infinite if the factors would not fit
    factorization_seconds: float
    has_cheap_matvec: bool
    matrix: Any  # of an affine operator
    pattern: Any = None  # the cached sparsity pattern that the estimate is for
    levels: Sequence[Level] = ()  # if multigrid solves stand in for factorizations
    is_sparse: bool = False
    is_saddle: bool = False  # whether the Jacobian is known to have zeros on its diagonal
    is_known_useful: bool = False  # whether Newton steps have produced the point to be tested


def get_explicit_jacobian(problem: Problem, x: Array) -> Any:
    """Return the matrix of an `Affine` or the value of `jacobian=`, or None if there is neither."""
    source = problem.source
    if source.affine and (matrix := source.affine.get_host_matrix()) is not None:
        return select_storage(matrix)
    if source.jacobian:
        return JacobianEvaluator(problem).evaluate_user_jacobian(to_numpy(x).astype(float))
    return None


def estimate_device_newton_cost(problem: Problem) -> NewtonCost:
    """Return the cost of a step whose dense Jacobian stays on the accelerator."""
    seconds = cost_model.estimate_device_lu_seconds(problem.size)
    step_count = seconds / estimate_device_step_seconds(problem)
    return NewtonCost(0 if problem.source.affine else 2, step_count, seconds, False, None)


def estimate_newton_cost(
    problem: Problem,
    x: Array,
    J: Any = None,
    *,
    detects_pattern: bool = True,
    may_use_multigrid: bool = True,
) -> NewtonCost:
    """`J` is the value of `get_explicit_jacobian`, if that is known.

    Detecting the sparsity pattern of a plain function costs calls, once in a solve.
    """
    size, affine, jacobians = problem.size, problem.source.affine, JacobianEvaluator(problem)
    if problem.backend.is_accelerator and size > MAX_ANALYZED_SIZE:
        return NewtonCost(size, math.inf, math.inf, False, None, problem.source.sparsity.pattern)
    J = get_explicit_jacobian(problem, x) if J is None else J
    matrix = J if affine and affine.get_host_matrix() is not None else None
    has_cheap_matvec = is_sparse(J) or is_matrix_free(affine.M if affine and J is None else J)
    levels: Sequence[Level] = ()
    if may_use_multigrid and problem.bounds:
        levels = find_hierarchy(J, has_time=lambda: problem.counter.remaining_seconds > 0)
    if J is None and not affine:
        pattern = jacobians.find_pattern(to_numpy(x).astype(float), detects_pattern)
        J = None if pattern is None else select_storage(pattern.astype(float))

    step_seconds, seconds = cost_model.estimate_step_seconds(size, J), math.inf
    if levels:
        seconds = Multigrid(levels).estimate_cost(J)
    elif is_sparse(J):
        is_analyzed = size <= MAX_ANALYZED_SIZE or J.nnz <= MAX_BANDED_ROW_LENGTH * size
        seconds = SparseLU().estimate_cost(J) if is_analyzed else seconds
    elif size <= MAX_DENSE_SIZE or isinstance(J, np.ndarray):
        seconds = cost_model.estimate_dense_lu_seconds(size)
    if not problem.bounds:  # the prox's derivative is dense within each block
        block_sizes = np.bincount(problem.block_indices).tolist()
        seconds += cost_model.estimate_prox_derivative_seconds(block_sizes, step_seconds)
        if sum(block_size**2 for block_size in block_sizes) > MAX_PROX_ENTRY_COUNT:
            seconds = math.inf
    if problem.backend.is_accelerator:  # the factorization is on the CPU, but the steps are not
        step_seconds = estimate_device_step_seconds(problem)
    else:  # without factors, differences of V give the products for Newton-Krylov steps
        has_cheap_matvec |= seconds == math.inf and not isinstance(J, np.ndarray)
    call_count = 0 if matrix is not None else jacobians.calls_per_jacobian
    step_count, pattern = seconds / step_seconds, problem.source.sparsity.pattern
    structure = levels, is_sparse(J), has_zero_diagonal(J)
    return NewtonCost(
        call_count, step_count, seconds, has_cheap_matvec, matrix, pattern, *structure
    )
