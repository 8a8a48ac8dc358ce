"""Peers for large sparse complementarity models and QPs."""

import numpy as np
from generators.sparse_models import build_hemisphere_obstacle
from scipy import sparse
from scipy.sparse.linalg import splu


def build_clarabel_job(program):
    """Return a function that sets up and solves a `QuadraticProgram`, with the default settings."""
    import clarabel

    rows, lower, upper = program[3:]
    is_equality = lower == upper
    has_lower, has_upper = (np.isfinite(bound) & ~is_equality for bound in (lower, upper))
    A = sparse.vstack([rows[is_equality], rows[has_upper], -rows[has_lower]], format="csc")
    b = np.concatenate([upper[is_equality], upper[has_upper], -lower[has_lower]])
    equality_count = int(is_equality.sum())
    cones = [clarabel.ZeroConeT(equality_count), clarabel.NonnegativeConeT(len(b) - equality_count)]
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    P = sparse.triu(program.P, format="csc")
    return lambda: np.array(clarabel.DefaultSolver(P, program.q, A, b, cones, settings).solve().x)


def solve_with_piqp(model):
    """Return the primal variables of the QP whose KKT conditions are the `SparseModel`."""
    import piqp

    n, solver = model.primal_size, piqp.SparseSolver()
    is_equality = model.lower[n:] == -np.inf
    A, b = -model.M[n:, :n], model.q[n:]
    P, E, G = map(sparse.csc_matrix, (model.M[:n, :n], A[is_equality], A[~is_equality]))
    bounds = model.lower[:n], model.upper[:n]
    solver.setup(P, model.q[:n], E, b[is_equality], G, None, b[~is_equality], *bounds)
    solver.solve()
    return solver.result.x


def solve_with_fischer_burmeister(model, tolerance=1e-8, max_step_count=200):
    """Projected semismooth Newton steps, with SuperLU and a non-monotone line search.

    Each unknown of the `SparseModel` is fixed or has only a lower bound.
    """
    is_fixed, identity = model.lower == model.upper, sparse.eye_array(len(model.x0))

    def linearize_merit(x):
        a, b = x - model.lower, model.operator(x)
        radius = np.hypot(a, b) + 1e-300
        value = np.where(a + b > 0, 2 * a * b / (abs(a + b) + radius), a + b - radius)
        return ~is_fixed * value, 1 - a / radius, ~is_fixed * (1 - b / radius)

    def generate_trials(x, matrix, value):
        for shift in 0, 1e-8, 1e-4, 1e-2, 1:
            try:
                direction = splu(sparse.csc_array(matrix + shift * identity)).solve(value)
            except RuntimeError:
                continue
            for length in 2.0 ** -np.arange(20):
                yield np.clip(x - length * direction, model.lower, model.upper), length

    x, norms = model.x0, []
    for _ in range(max_step_count):
        value, x_slopes, value_slopes = linearize_merit(x)
        if abs(value).max() <= tolerance:
            break
        norms.append(np.linalg.norm(value))
        matrix = sparse.diags_array(value_slopes) @ model.jacobian(x) + sparse.diags_array(x_slopes)
        for trial, length in generate_trials(x, matrix, value):
            if np.linalg.norm(linearize_merit(trial)[0]) <= (1 - 5e-5 * length) * max(norms[-5:]):
                x = trial
                break
        else:
            break
    return x


def build_obstacle_levels(side_count):
    """Return the obstacle model on grids that double in side up to `side_count`."""
    coarser = build_obstacle_levels(side_count // 2) if side_count > 20 else []
    return [*coarser, build_hemisphere_obstacle(side_count)]


def solve_with_nested_active_sets(levels, rtol=1e-8):
    """On each grid, take active-set steps with PyAMG from the coarser grid's solution."""
    import pyamg
    from scipy.interpolate import RectBivariateSpline

    x = levels[0].x0
    for model in levels:
        old, new = (np.linspace(0, 1, round(len(v) ** 0.5) + 2)[1:-1] for v in (x, model.q))
        spline = RectBivariateSpline(old, old, x.reshape(len(old), -1), bbox=[0, 1, 0, 1])
        x, previous = np.maximum(spline(new, new).ravel(), model.lower), None
        while not np.array_equal(is_free := 4 * (x - model.lower) > model.operator(x), previous):
            x, previous = np.where(is_free, x, model.lower), is_free
            hierarchy = pyamg.ruge_stuben_solver(model.M[is_free][:, is_free])
            rhs = -model.operator(np.where(is_free, 0, x))[is_free]
            x[is_free] = hierarchy.solve(rhs, x[is_free], tol=rtol, accel="cg")
    return x
