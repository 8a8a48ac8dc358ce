"""Direct methods for the sequence form of a game tree: HiGHS, and an interior-point method."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ....backend import NUMPY_BACKEND, Array
from ..problem import Profile
from ..zero_sum.interior_point import MAX_STEPS, Iterate, take_mehrotra_step
from .cfr import SequenceForm
from .treeplex import Treeplex


def solve_sequence_form_lp(
    form: SequenceForm, seconds: float, method: str = "highs-ipm"
) -> Profile:
    """Return the two plans from the sequence-form LP, or () if HiGHS does not finish.

    The variables are the second player's plan, and the first's value at each information set.
    """
    from scipy import sparse
    from scipy.optimize import linprog

    first, second = (player.build_constraint_matrix() for player in form.players)
    set_count, size = first.shape[0], second.shape[1]
    # HiGHS has absolute tolerances, and treats entries below 1e-9 as zeros.
    matrix = form.matrices[0] / (abs(form.matrices[0]).max() or 1.0)
    tolerances = {f"{side}_feasibility_tolerance": 1e-10 for side in ("primal", "dual")}
    solution = linprog(
        np.eye(1, size + set_count, size)[0],
        sparse.hstack([matrix, -first.T]),
        np.zeros(first.shape[1]),
        sparse.hstack([second, sparse.csr_array((second.shape[0], set_count))]),
        np.eye(1, second.shape[0])[0],
        np.repeat([[0, np.inf], [-np.inf, np.inf]], [size, set_count], axis=0),
        method,
        options={"time_limit": seconds, **tolerances},
    )
    if not solution.success:
        return ()
    return -solution.ineqlin.marginals, solution.x[:size]


def iterate_sequence_form(players: tuple[Treeplex, ...], A: Any) -> Iterator[Iterate]:
    """Yield the iterates of Mehrotra's method, whose x and y are plans, until it breaks down."""
    x, y = (p.compute_plan(p.compute_behavior(np.ones(p.size))) for p in players)
    complementarity = abs(A).max() or 1.0
    iterate = Iterate(x, y, complementarity / x, complementarity / y)
    for _ in range(MAX_STEPS):
        try:
            iterate = _take_step(players, A, iterate)
        except RuntimeError:  # the Newton system is singular
            return
        yield iterate


def _take_step(players: tuple[Treeplex, ...], A: Any, iterate: Iterate) -> Iterate:
    """The unknowns are relative changes of the plans, so big-M payoffs cost no accuracy."""
    from scipy.sparse import block_array, diags_array
    from scipy.sparse.linalg import splu

    x, y, s, t = iterate
    mean_product = iterate.complementarity / (len(x) + len(y))
    coupling = diags_array(x / mean_product) @ A @ diags_array(y)
    E, F = (
        diags_array(1 / plan[player.parents]) @ player.build_constraint_matrix() @ diags_array(plan)
        for player, plan in zip(players, (x, y), strict=True)
    )
    blocks = [
        [diags_array(x * s / mean_product), -coupling, E.T, None],
        [coupling.T, diags_array(y * t / mean_product), None, F.T],
        [E, None, None, None],
        [None, F, None, None],
    ]
    system = block_array(blocks, format="csc")
    factors = splu(system)  # the diagonal has zeros, so this needs full partial pivoting
    # The residuals of the slack equations, up to terms that the constraints' multipliers absorb.
    residual_s, residual_t = (
        player.compute_regrets(values, player.compute_behavior(plan))
        for player, values, plan in zip(players, (A @ y + s, t - x @ A), (x, y), strict=True)
    )

    def solve_newton(target_x: Array, target_y: Array) -> tuple[Array, Array]:
        rhs = np.r_[target_x + x * residual_s, target_y + y * residual_t] / mean_product
        rhs = np.pad(rhs, (0, system.shape[0] - len(rhs)))
        step = factors.solve(rhs)
        step += factors.solve(rhs - system @ step)
        return x * step[: len(x)], y * step[len(x) : len(x) + len(y)]

    result = take_mehrotra_step(NUMPY_BACKEND, iterate, solve_newton)
    x, y = (p.compute_plan(p.compute_behavior(z)) for p, z in zip(players, result, strict=False))
    return result._replace(x=x, y=y)
