"""The CVXPY formulation of `generators.robust_regression.RobustLogistic`."""


def solve_with_cvxpy(problem):
    import cvxpy as cp

    # The dual of the inner maximization.
    w, level, bounds = cp.Variable(problem.X.shape[1]), cp.Variable(), cp.Variable(problem.n)
    worst_case_loss = (
        level + cp.sum(bounds) / problem.n + cp.sum_squares(bounds) / (2 * problem.stiffness)
    )
    objective = cp.Minimize(worst_case_loss + problem.ridge * cp.sum_squares(w) / 2)
    cp.Problem(objective, [cp.logistic(-problem.X @ w) <= bounds + level]).solve(cp.CLARABEL)
    return w.value
