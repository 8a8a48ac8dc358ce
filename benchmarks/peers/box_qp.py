"""Peers for min x'Mx / 2 + q'x subject to lower <= x <= upper."""

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, minimize


def solve_with_piqp(M, q, lower, upper):
    import piqp

    solver = piqp.SparseSolver()
    solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = 1e-11
    solver.settings.eps_rel = solver.settings.eps_duality_gap_rel = 1e-11
    solver.setup(sparse.csc_matrix(M), q, None, None, None, None, None, lower, upper)
    solver.solve()
    return solver.result.x


def solve_with_osqp(M, q, lower, upper):
    import osqp

    solver, constraint_matrix = osqp.OSQP(), sparse.identity(len(q), format="csc")
    settings = {"eps_abs": 1e-9, "eps_rel": 0, "max_iter": 10**6, "verbose": False}
    solver.setup(
        sparse.triu(sparse.csc_matrix(M), format="csc"),
        q,
        constraint_matrix,
        lower,
        upper,
        **settings,
    )
    return solver.solve(raise_error=False).x


def solve_with_clarabel(M, q, lower, upper):
    import clarabel

    settings, eye = clarabel.DefaultSettings(), sparse.identity(len(q))
    settings.verbose, settings.tol_gap_abs, settings.tol_gap_rel = False, 1e-11, 1e-11
    constraint_matrix, cones = (
        sparse.vstack([-eye, eye], format="csc"),
        [clarabel.NonnegativeConeT(2 * len(q))],
    )
    P = sparse.triu(sparse.csc_matrix(M), format="csc")
    return np.array(
        clarabel.DefaultSolver(P, q, constraint_matrix, np.r_[-lower, upper], cones, settings)
        .solve()
        .x
    )


def solve_with_lbfgsb(M, q, lower, upper):
    def evaluate_objective(x):
        gradient = M @ x + q
        return x @ (gradient + q) / 2, gradient

    options = {"ftol": 0, "gtol": 1e-10, "maxiter": 10**6, "maxfun": 10**6}
    return minimize(
        evaluate_objective, lower, jac=True, bounds=Bounds(lower, upper), options=options
    ).x


BOX_PEERS = {
    "PIQP": solve_with_piqp,
    "OSQP": solve_with_osqp,
    "Clarabel": solve_with_clarabel,
    "L-BFGS-B": solve_with_lbfgsb,
}
