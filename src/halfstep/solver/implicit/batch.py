"""Derivatives of a batch of fixed points, whose caller solves the linearized systems."""

import math
from collections.abc import Callable
from functools import partial

from array_api_compat import is_torch_array

from ...backend import Array, get_namespace
from ...backend.modes import use_solver_modes


def attach_batch_derivative(
    zeros: Array,
    compute_image: Callable[[Array], Array],
    solve_linearization: Callable[[bool, Array], Array],
    success: Array,
) -> Array:
    """Return `zeros`, with the derivatives of the fixed point d of `compute_image`.

    d is the displacement from the solution, of shape (size, batch), in PyTorch or JAX. Only the
    derivatives of `compute_image` matter. `solve_linearization(is_transposed, b)` inverts the
    identity less its Jacobian. The derivatives of a member without `success` are NaN.
    """
    xp = get_namespace(zeros)

    @use_solver_modes()
    def solve_members(is_transposed: bool, b: Array) -> Array:
        solution = xp.where(success, solve_linearization(is_transposed, b), math.nan)
        # A member that the loss ignores must not make the others' gradient NaN.
        return xp.where(xp.all(b == 0, axis=0), 0, solution)

    if is_torch_array(zeros):
        from .torch_rule import ImplicitSolution

        return ImplicitSolution.apply(compute_image(zeros), zeros, solve_members)
    from jax import lax

    def solve_tangent(matvec: Callable[[Array], Array], b: Array) -> Array:
        solve, transposed = (partial(solve_members, flag) for flag in (False, True))
        return lax.custom_linear_solve(matvec, b, lambda _, b: solve(b), lambda _, b: transposed(b))

    return lax.custom_root(lambda d: d - compute_image(d), zeros, lambda _, d: d, solve_tangent)
