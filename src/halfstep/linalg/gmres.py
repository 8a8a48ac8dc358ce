"""Restarted GMRES in any backend, traceable by JAX."""

import math
from collections.abc import Callable

from ..backend import Array, Backend, Scalar

type LinearMap = Callable[[Array], Array]

STAGNATION_RATIO = 0.999  # a cycle that reduces the residual by less would be repeated in vain
MIN_CYCLE_GAIN = 0.95  # for a norm estimate, which is abandoned if the matrix seems singular
CYCLE_SAFETY_FACTOR = 0.9  # on `atol`, since a cycle's own residual estimate omits rounding


def solve_gmres(
    backend: Backend,
    matvec: LinearMap,
    b: Array,
    atol: Scalar,
    restart_length: int,
    max_cycle_count: int,
) -> tuple[Array, Scalar]:
    """Return x and |b - matvec(x)|, once that norm is below `atol` or stagnates."""

    def should_continue(state: tuple[Scalar, ...]) -> Scalar:
        cycle_count, _, _, norm, previous_norm = state
        has_progressed = norm < STAGNATION_RATIO * previous_norm
        return (cycle_count < max_cycle_count) & (norm > atol) & has_progressed

    def restart_cycle(state: tuple[Scalar, ...]) -> tuple[Scalar, ...]:
        cycle_count, x, residual, norm, _ = state
        rtol = CYCLE_SAFETY_FACTOR * atol / norm
        x = x + norm * _run_cycle(backend, matvec, residual / norm, rtol, restart_length)
        residual = b - matvec(x)
        return cycle_count + 1, x, residual, backend.norm(residual), norm

    _, x, _, residual_norm, _ = backend.while_loop(
        should_continue, restart_cycle, (0, backend.xp.zeros_like(b), b, backend.norm(b), math.inf)
    )
    return x, residual_norm


def estimate_inverse_norm(
    backend: Backend,
    matvec: LinearMap,
    b: Array,
    get_rtol: Callable[[Scalar], Scalar],
    restart_length: int,
    max_matvec_count: Scalar,
) -> tuple[Scalar, Scalar, Scalar]:
    """Run GMRES until the relative residual is at most `get_rtol(matvec_count)`, or stagnates.

    Return the largest norm of the inverse on the Krylov spaces, that residual and the count.
    """
    xp, b_norm = backend.xp, backend.safe_norm(b)

    def should_continue(state: tuple[Scalar, ...]) -> Scalar:
        count, _, norm, previous_norm, _ = state
        has_progressed = norm < MIN_CYCLE_GAIN * previous_norm
        return (count < max_matvec_count) & (norm > get_rtol(count)) & has_progressed

    def restart_cycle(state: tuple[Scalar, ...]) -> tuple[Scalar, ...]:
        count, direction, norm, _, inverse_norm = state
        k, basis, hessenberg, normal = _run_arnoldi(
            backend,
            matvec,
            direction,
            restart_length,
            lambda k, reduction: (
                (count + k < max_matvec_count) & (norm > reduction * get_rtol(count + k))
            ),
        )
        rows = xp.where(xp.isfinite(hessenberg), hessenberg, 0)
        rows = (
            xp.where(xp.arange(len(rows))[:, None] < k, rows, 0)
            if backend.is_compiled
            else rows[:k, : k + 1]
        )
        smallest = xp.linalg.svdvals(rows)[k - 1]
        smallest = smallest if backend.is_compiled else float(smallest)
        inverse_norm = backend.maximum(inverse_norm, backend.safe_divide(1.0, smallest))
        reduction = backend.safe_norm(normal)
        return count + k, (normal / reduction) @ basis, norm / reduction, norm, inverse_norm

    initial = 0, b / (b_norm + backend.tiny), backend.select(b_norm > 0, 1.0, 0.0), math.inf, 0.0
    count, _, norm, _, inverse_norm = backend.while_loop(should_continue, restart_cycle, initial)
    return inverse_norm, norm, count


def _run_cycle(
    backend: Backend, matvec: LinearMap, b: Array, rtol: Scalar, restart_length: int
) -> Array:
    """Minimize |b - matvec(x)| over a Krylov space, for a unit vector b."""
    xp = backend.xp
    identity = xp.eye(restart_length + 1, dtype=backend.dtype, device=backend.device)
    k, basis, hessenberg, normal = _run_arnoldi(
        backend, matvec, b, restart_length, lambda _, reduction: rtol * reduction < 1
    )
    square_matrix = backend.set_row(hessenberg, k, normal / xp.max(abs(normal))).mT
    coordinates = backend.solve_linear(square_matrix, identity[:, :1])[:, 0]
    return (coordinates * (1 - identity[k])) @ basis


def _run_arnoldi(
    backend: Backend,
    matvec: LinearMap,
    b: Array,
    restart_length: int,
    is_unfinished: Callable[[Scalar, Scalar], Scalar],
) -> tuple[Scalar, Array, Array, Array]:
    """Extend a basis from the unit vector b while `is_unfinished(k, residual_reduction)`.

    In that basis, the minimal residual is parallel to the vector `normal` that is orthogonal to all
    columns of the Hessenberg matrix, and its norm is 1 / |normal|. So one square solve at the end
    replaces the Givens rotations. `hessenberg` stores those columns as rows.
    """
    identity = backend.xp.eye(restart_length + 1, dtype=backend.dtype, device=backend.device)

    def should_continue(state: tuple[Scalar, ...]) -> Scalar:
        return (state[0] < restart_length) & is_unfinished(state[0], backend.norm(state[3]))

    def extend_basis(state: tuple[Scalar, ...]) -> tuple[Scalar, Array, Array, Array]:
        k, basis, hessenberg, normal = state
        vector, column = matvec(basis[k]), 0.0
        for _ in range(2):  # one Gram-Schmidt pass loses orthogonality as the residual decreases
            coefficients = basis @ vector
            vector, column = vector - coefficients @ basis, column + coefficients
        subdiagonal = backend.norm(vector) + backend.eps**2 * backend.norm(column) + backend.tiny
        normal = normal - identity[k + 1] * (backend.dot(normal, column) / subdiagonal)
        hessenberg = backend.set_row(hessenberg, k, column + subdiagonal * identity[k + 1])
        return k + 1, backend.set_row(basis, k + 1, vector / subdiagonal), hessenberg, normal

    basis = backend.set_row(backend.zeros(restart_length + 1, b.shape[0]), 0, b)
    return backend.while_loop(should_continue, extend_basis, (0, basis, identity + 0, identity[0]))
