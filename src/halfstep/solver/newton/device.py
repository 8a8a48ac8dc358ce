"""V's Jacobian on an accelerator, and the normal map's linear systems on a box there."""

import math
from functools import partial

from ...backend import Array, Backend, Scalar, detach_array
from ...backend.autodiff import compute_library_jacobian, linearize_in_library
from ...linalg import LinearMap, cost_model
from ...linalg.bicgstab import solve_bicgstab
from ..problem import Problem
from .normal_map import Linearizer, NewtonSolver, compute_smoothed_box

# Unknowns for a dense Jacobian. The certificate holds about six float64 copies, or 5 GB.
MAX_DEVICE_DENSE_SIZE = 10_000
FORCING_TERM = 0.01  # the relative tolerance of one Krylov solve


def is_box_on_device(problem: Problem) -> bool:
    """Return whether the Newton steps of this eager solve can stay on an accelerator."""
    backend = problem.backend
    return bool(backend.is_accelerator and not backend.is_compiled and problem.bounds)


def can_factorize_on_device(problem: Problem) -> bool:
    """A Jacobian that the user states, or its pattern, is factorized on the CPU as it is stored."""
    if not is_box_on_device(problem):
        return False
    source = problem.source
    is_stated = source.jacobian or source.sparsity.pattern is not None
    is_dense = source.affine.is_dense if source.affine else not is_stated
    return is_dense and problem.size <= MAX_DEVICE_DENSE_SIZE


def estimate_device_step_seconds(problem: Problem) -> float:
    affine = problem.source.affine
    return cost_model.estimate_device_step_seconds(problem.size, affine.cost if affine else None)


def compute_device_jacobian(problem: Problem, x: Array) -> Array | None:
    """Return a dense Jacobian, or None if V has no derivative. Autodiff counts as one call."""
    if affine := problem.source.affine:
        return problem.backend.asarray(detach_array(affine.M))
    problem.counter.add_calls()
    return compute_library_jacobian(problem.source.get_differentiable_operator(), x)


def build_box_linearizer(
    problem: Problem, factors: Array, step_size: float, max_matvec_count: int = 0
) -> Linearizer:
    """Linearize in z = x / factors. A positive `max_matvec_count` selects Krylov solves."""
    assert problem.bounds
    backend, bounds = problem.backend, tuple(bound / factors for bound in problem.bounds)

    def linearize(prox_input: Array, smoothing: Scalar) -> tuple[Array, Array, Array, NewtonSolver]:
        z, slopes, smoothing_slopes = compute_smoothed_box(backend, prox_input, smoothing, bounds)
        value = factors * problem.evaluate(factors * z)
        residual = prox_input - z + step_size * value

        def solve(shift: Scalar, smoothing_decrease: Scalar) -> Array:
            """Solve ((1 + shift) I + (step_size J - I) D) step = rhs, for D = diag(slopes)."""
            if max_matvec_count:
                J, apply_jacobian = None, _build_product(problem, factors * z)
            elif (J := compute_device_jacobian(problem, factors * z)) is not None:
                J = backend.xp.where(backend.xp.isfinite(J), J, 0)
                apply_jacobian = partial(backend.xp.matmul, J)
            else:
                return math.nan * residual

            def apply_coupling(v: Array) -> Array:
                return (step_size * factors) * apply_jacobian(factors * v) - v

            rhs = residual
            if smoothing_decrease:
                rhs = residual - smoothing_decrease * apply_coupling(smoothing_slopes)
            if J is None:
                matvec: LinearMap = lambda v: (1 + shift) * v + apply_coupling(slopes * v)  # noqa: E731
                return _solve_iteratively(problem, matvec, rhs, max_matvec_count)
            matrix = (step_size * factors)[:, None] * J * (factors * slopes)
            return backend.factorize_matrix(matrix, 1 + shift - slopes)(rhs[:, None])[:, 0]

        return residual, z, value, solve

    return linearize


def _build_product(problem: Problem, x: Array) -> LinearMap:
    """Return the product with V's Jacobian at x, which is NaN if there is none. Each is a call."""
    backend, source = problem.backend, problem.source
    if source.affine:
        apply = source.affine.bind_matrix(source.layout)
    else:
        try:
            problem.counter.add_calls()
            apply = linearize_in_library(source.get_differentiable_operator(), x)[0]
            apply(x)
        except (RuntimeError, TypeError, ValueError):
            return lambda v: math.nan * v

    def apply_counted(v: Array) -> Array:
        problem.counter.add_calls()
        return backend.asarray(apply(v))

    return apply_counted


def _solve_iteratively(problem: Problem, matvec: LinearMap, b: Array, max_count: int) -> Array:
    """Return NaN unless the residual falls by half, which ends the Newton steps."""
    backend: Backend = problem.backend.get_step_backend()
    count = int(min(max_count, problem.counter.remaining_calls / 2))
    step, reduction = solve_bicgstab(
        backend, matvec, b, FORCING_TERM, count, lambda: problem.counter.has_budget(0)
    )
    return step if reduction < 0.5 else math.nan * step
