"""Peer solvers of matrix games. `solve(iteration_limit, time_limit)` returns the strategies.

They get the game as the linear program: minimise v where A y <= v, sum(y) = 1 and y >= 0. Building
it, converting it and compiling are excluded from their times.
"""

import functools

import numpy as np
from scipy import sparse


def _build_linear_program(A):
    """Return the objective, the rows (the equation first) and the variables' lower bounds."""
    rows, columns = A.shape
    matrix = sparse.block_array([[np.ones((1, columns)), None], [-A, np.ones((rows, 1))]])
    return np.r_[np.zeros(columns), 1], matrix.tocsr(), np.r_[np.zeros(columns), -np.inf]


def build_highs_solver(A):
    from scipy.optimize import linprog

    cost, matrix, lower = _build_linear_program(A)
    rows = -matrix[1:], np.zeros(A.shape[0]), matrix[:1], [1]
    bounds = np.c_[lower, np.full(len(lower), np.inf)]

    def solve(iteration_limit, time_limit):
        solution = linprog(cost, *rows, bounds, "highs-ipm", options={"time_limit": time_limit})
        return (-solution.ineqlin.marginals, solution.x[:-1]) if solution.success else None

    return solve


def build_pdlp_solver(A):
    from ortools.pdlp import solvers_pb2
    from ortools.pdlp.python import pdlp

    cost, matrix, lower = _build_linear_program(A)
    program = pdlp.QuadraticProgram()
    program.objective_vector, program.constraint_matrix = cost, sparse.csc_matrix(matrix)
    program.constraint_lower_bounds = np.r_[1, np.zeros(A.shape[0])]
    program.constraint_upper_bounds = np.r_[1, np.full(A.shape[0], np.inf)]
    program.variable_lower_bounds = lower
    program.variable_upper_bounds = np.full(len(lower), np.inf)

    def solve(iteration_limit, time_limit):
        settings = solvers_pb2.PrimalDualHybridGradientParams(num_threads=2)
        settings.termination_criteria.iteration_limit = iteration_limit
        settings.termination_criteria.time_sec_limit = time_limit
        criteria = settings.termination_criteria.simple_optimality_criteria
        criteria.eps_optimal_absolute = criteria.eps_optimal_relative = 0
        solution = pdlp.primal_dual_hybrid_gradient(program, settings)
        return solution.dual_solution[1:], solution.primal_solution[:-1]

    return solve


@functools.cache
def _compile_mpax():
    import jax
    from mpax import r2HPDHG

    def optimize(program, iteration_limit):
        solution = r2HPDHG(eps_abs=1e-12, eps_rel=1e-12, iteration_limit=iteration_limit).optimize(
            program
        )
        return solution.dual_solution[1:], solution.primal_solution[:-1]

    return jax.jit(optimize)


def build_mpax_solver(A, dtype):
    import jax
    from mpax import create_lp

    (rows, columns), upper = A.shape, np.full(A.shape[1] + 1, np.inf)
    matrix = np.block([[np.ones((1, columns)), 0], [-A, np.ones((rows, 1))]])
    cost, lower = np.r_[np.zeros(columns), 1], np.r_[np.zeros(columns), -np.inf]
    precision = functools.partial(jax.enable_x64, dtype == "float64")
    with precision():
        parts = cost, matrix[:1], np.ones(1), matrix[1:], np.zeros(len(A)), lower, upper
        program = create_lp(*map(jax.numpy.asarray, parts), use_sparse_matrix=False)

    def solve(iteration_limit, time_limit):
        with precision():
            return [np.asarray(part) for part in _compile_mpax()(program, iteration_limit)]

    solve(1, 0.0)
    return solve
