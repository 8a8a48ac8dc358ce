"""The linear system of implicit differentiation, which JAX and PyTorch share.

A solution satisfies x = prox(x - step_size * V(x)). With J the Jacobian of V and D that of the
prox,

    (I - D + step_size * D J) dx = the differential of prox(x - step_size * V(x)) at fixed x.

The transposed products come from reverse mode, and the others from transposing them. Only an
operator without reverse mode, such as one with a `while_loop`, gives the products directly.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...backend import Array, Backend, Scalar, detach_array, get_backend
from ...linalg import LinearMap, build_nonzero_probe, solve_gmres
from ...methods.textbook import Operator, Prox

type VJP = Callable[[Operator, Array], tuple[Array, LinearMap]]

MAX_DIRECT_SIZE = 128  # up to it, forming the matrix takes no more products than GMRES
MAX_DENSE_SIZE = 2048  # up to it, the matrix is small enough to factorize when GMRES is slow
RESTART_LENGTH = 40  # of GMRES; it bounds the memory
MAX_CYCLES_WITH_FALLBACK = 8  # of GMRES; more would cost as much as the factorization
MAX_CYCLES = 10_000  # without that fallback, so in effect until GMRES stagnates
PROBE_ATOL = 0.03  # a singular system leaves a residual near 1 on a probe with entries near 1
MAX_JACOBIAN_DRIFT = 0.03  # a larger relative change in one step suggests a singular limit
MIN_RTOL = 1e-8  # of the derivative; the error in x dominates below it
SLOPE_FLOOR = 1e-3  # times |V| / |x|; it keeps the step size finite for a constant V
ERROR_FACTOR = 4  # the error in x, as a multiple of its rounding error and of one step's change


class LinearizationPoint(NamedTuple):
    """Where to linearize. None of it is differentiated."""

    offset: Array  # from x, where J is evaluated
    step_size: Scalar
    next_x: Array  # one more step from x, which shows how accurately x determines J
    prox_offset: Array  # from x - step_size * V(x), where D is evaluated

    def compute_prox_input(self, x: Array, operator_value: Array) -> Array:
        return x - self.step_size * operator_value + self.prox_offset


class SystemStructure(NamedTuple):
    max_dense_size: int  # no matrix with more rows is formed
    dual_size: int  # the number of trailing multipliers
    is_transposed: bool = False


class AdjointSystem(NamedTuple):
    image: Array  # prox(x - step_size * V(x))
    adjoint: LinearMap
    next_adjoint: LinearMap  # with J evaluated at `LinearizationPoint.next_x`
    primal_probe: Array | None  # along the active face, 0 at the multipliers; None without those


def perturb_point(backend: Backend, prox: Prox, x: Array, step_factor: Scalar) -> Array:
    """Return a feasible point at `step_factor` times a finite-difference step from x."""
    norm, size = backend.safe_norm(x), x.shape[0]
    relative_step = step_factor * backend.eps ** (1 / 3) / math.sqrt(size)
    difference_step = relative_step * backend.select(norm > 0, norm, 1.0)
    return prox(x + difference_step * build_nonzero_probe(size, 0, backend), backend.tiny)


def select_linearization_point(
    backend: Backend, operator: Operator, prox: Prox, x: Array
) -> LinearizationPoint:
    xp, operator_value, norm = backend.xp, operator(x), backend.safe_norm(x)
    x_scale = backend.select(norm > 0, norm, 1.0)
    value_norm = backend.safe_norm(operator_value)

    def estimate_slope(step_factor: Scalar) -> tuple[Scalar, Scalar]:
        """Return a secant slope of V, and whether V's change exceeds its rounding error."""
        perturbed = perturb_point(backend, prox, x, step_factor)
        change = backend.safe_norm(operator(perturbed) - operator_value)
        change = backend.select(change < math.inf, change, 0.0)
        slope = backend.safe_divide(change, backend.safe_norm(perturbed - x))
        return slope, change > ERROR_FACTOR * backend.eps * value_norm

    # Any step size gives the same derivative. One near 1 / L balances the system's two terms.
    slope, is_resolved = estimate_slope(1.0)
    # An x that is 0 up to rounding is no scale for the difference step.
    unit_slope, is_unit_resolved = estimate_slope(1 / backend.minimum(x_scale, 1.0))
    lipschitz_estimate = slope + SLOPE_FLOOR * value_norm / x_scale
    lipschitz_estimate = backend.select(
        is_resolved < is_unit_resolved, unit_slope + SLOPE_FLOOR * value_norm, lipschitz_estimate
    )
    step_size = backend.select(
        lipschitz_estimate > 0, backend.safe_divide(1.0, lipschitz_estimate), 1.0
    )
    # On the bound 0, powers such as sqrt(x) have an infinite slope, which D cannot cancel.
    offset = xp.where(x == 0, xp.sign(operator_value), 0) * (x_scale * math.sqrt(backend.tiny))
    prox_input = x - step_size * operator_value
    next_x = prox(prox_input, step_size)

    probe = build_nonzero_probe(x.shape[0], 0, backend)
    x_error = ERROR_FACTOR * (backend.eps * abs(x) + abs(next_x - x))
    value_error = abs(operator(prox(x + x_error * probe, backend.tiny)) - operator_value)
    value_error = xp.where(xp.isfinite(value_error), value_error, 0)
    value_error = value_error + ERROR_FACTOR * backend.eps * abs(operator_value)
    input_error = (x_error + step_size * value_error + math.sqrt(backend.tiny)) * probe
    # This second difference is 0 unless the prox has a kink within the error of its input. There
    # it points to the larger face, on which the system is singular if x is not isolated. The last
    # term separates the ties that are not kinks, such as an input between equal bounds.
    forward, backward = (prox(prox_input + sign * input_error, step_size) for sign in (1, -1))
    prox_offset = 2 * ((forward - next_x) + (backward - next_x)) + input_error / 4
    next_x = xp.where(next_x == 0, x + offset, next_x)
    return LinearizationPoint(offset, step_size, next_x, prox_offset)


def build_adjoint_system(
    compute_vjp: VJP,
    operator: Operator,
    prox: Prox,
    x: Array,
    point: LinearizationPoint,
    dual_size: int,
    is_transposed: bool = True,
) -> AdjointSystem:
    """Unless `is_transposed`, `compute_vjp` gives forward products, and so does the result."""
    step_size = point.step_size
    operator_value, operator_vjp = compute_vjp(operator, x + point.offset)
    prox_input = point.compute_prox_input(x, operator_value)
    image, prox_vjp = compute_vjp(lambda z: prox(z, step_size), prox_input)

    def build_adjoint(vjp: LinearMap) -> LinearMap:
        def apply_adjoint(w: Array) -> Array:
            if not is_transposed:
                return w - prox_vjp(w - step_size * vjp(w))
            free_part = prox_vjp(w)
            return (w - free_part) + step_size * vjp(free_part)

        return apply_adjoint

    next_vjp = compute_vjp(operator, point.next_x)[1]
    primal_probe = None
    if dual_size:
        probe = np.r_[build_nonzero_probe(len(x) - dual_size), np.zeros(dual_size)]
        primal_probe = detach_array(prox_vjp(get_backend("x", [x]).asarray(probe)))
    return AdjointSystem(image, build_adjoint(operator_vjp), build_adjoint(next_vjp), primal_probe)


def solve_system(
    backend: Backend,
    structure: SystemStructure,
    matvec: LinearMap,
    system: AdjointSystem,
    b: Array,
    success: Scalar,
) -> Array:
    """Solve with the system's matrix or its transpose, whichever `matvec` is. NaN means failure.

    A singular system may have solutions for b, all of them wrong as derivatives. So the system
    must also be solved for an unrelated probe vector.
    """
    xp, size, max_dense_size = backend.xp, b.shape[0], structure.max_dense_size
    rtol = max(MIN_RTOL, 100 * backend.eps)
    probe = build_nonzero_probe(size, 0, backend)
    b_scale = xp.max(abs(b))
    rhs = b / (b_scale + (b_scale == 0))

    def is_nonsingular(z: Array, target: Array = probe) -> Scalar:
        """Whether z, the solution for `target`, is stable under rounding and the error in x."""
        rounded_z = z + (4 * backend.eps) * probe * z
        probe_residual = backend.norm(matvec(rounded_z) - target) / PROBE_ATOL
        z = z / backend.norm(z)
        image = system.adjoint(z)
        drift = abs(backend.dot(z, system.next_adjoint(z) - image))
        scale = abs(backend.dot(z, image)) + backend.norm(image) / backend.norm(probe)
        is_solved = probe_residual < 1 + 16 * backend.eps * size / PROBE_ATOL
        return is_solved & (drift < MAX_JACOBIAN_DRIFT * scale)

    def solve_directly() -> tuple[Array, Scalar]:
        solutions = backend.solve_linear(
            backend.build_matrix(matvec, size), xp.stack([rhs, probe], axis=1)
        )
        return solutions[:, 0], is_nonsingular(solutions[:, 1])

    def solve_iteratively() -> tuple[Array, Scalar]:
        cycle_count = MAX_CYCLES_WITH_FALLBACK if size <= max_dense_size else MAX_CYCLES
        limits = min(size, RESTART_LENGTH), cycle_count
        atol = backend.select(success, PROBE_ATOL / 2, math.inf)
        z, _ = solve_gmres(backend, matvec, probe, atol, *limits)
        inverse_norm, is_regular = backend.norm(z) / backend.norm(probe), is_nonsingular(z)
        atol = rtol * backend.norm(rhs) / backend.maximum(inverse_norm, 1.0)
        w, residual_norm = solve_gmres(
            backend, matvec, rhs, backend.select(is_regular, atol, math.inf), *limits
        )
        threshold = 100 * rtol * backend.norm(w) / (inverse_norm + backend.tiny) + atol
        return w, is_regular & (residual_norm <= threshold)

    def solve_with_redundant_rows() -> tuple[Array, Scalar]:
        """Allow a null space that changes only multipliers. GMRES solves a consistent system."""
        limits = (
            size if size <= min(MAX_DIRECT_SIZE, max_dense_size) else RESTART_LENGTH,
            MAX_CYCLES,
        )

        def solve_consistent(target: Array) -> tuple[Array, Scalar]:
            return solve_gmres(backend, matvec, target, rtol * backend.norm(target), *limits)

        probe_image = matvec(probe)
        target = system.primal_probe + probe_image
        is_isolated = is_nonsingular(solve_consistent(target)[0], target)
        w, residual_norm = solve_consistent(rhs)
        if not structure.is_transposed:  # the probe's null-space component is not recovered
            is_ambiguous = abs(solve_consistent(probe_image)[0] - probe) > math.sqrt(rtol)
            is_dual = backend.asarray(np.arange(size) >= size - structure.dual_size) > 0
            w = xp.where(is_ambiguous & is_dual, math.nan, w)
        return w, is_isolated & (residual_norm <= 100 * rtol * backend.norm(rhs))

    if size <= min(MAX_DIRECT_SIZE, max_dense_size):
        w, is_accurate = solve_directly()
    else:
        w, is_accurate = solve_iteratively()
        if size <= max_dense_size:
            needs_fallback = backend.select(is_accurate, False, success)
            w, is_accurate = backend.run_if(needs_fallback, solve_directly, (w, is_accurate))
    if structure.dual_size:
        needs_fallback = backend.select(is_accurate, False, success)
        w, is_accurate = backend.run_if(needs_fallback, solve_with_redundant_rows, (w, is_accurate))
    # A member of a batch that the loss ignores must not make the others' gradient NaN.
    factor = backend.select(is_accurate & success, b_scale, math.nan)
    return xp.where(b_scale == 0, 0, w * factor)
