"""BiCGSTAB (van der Vorst 1992) for an accelerator: it reads one scalar in each chunk of steps."""

import math
from collections.abc import Callable

from ..backend import Array, Backend
from .gmres import LinearMap

CHUNK_LENGTH = 16  # steps, of two products each
MAX_RESIDUAL_GROWTH = 1e4  # the residual oscillates, but beyond this the method has broken down


def solve_bicgstab(
    backend: Backend,
    matvec: LinearMap,
    b: Array,
    rtol: float,
    max_matvec_count: int,
    may_continue: Callable[[], bool],
) -> tuple[Array, float]:
    """Return the best x among the steps, and |b - matvec(x)| / |b| as the recurrence gives it."""
    b_norm = float(backend.norm(b))
    if not 0 < b_norm < math.inf:
        return 0 * b, b_norm
    x = 0 * b
    residual = direction = shadow = b / b_norm
    correlation, best_x, best_norm, reduction = backend.dot(shadow, residual), x, 1.0, 1.0
    for count in range(1, max_matvec_count // 2 + 1):
        image = matvec(direction)
        step = backend.safe_divide(correlation, backend.dot(shadow, image))
        residual = residual - step * image
        residual_image = matvec(residual)
        weight = backend.safe_divide(
            backend.dot(residual_image, residual), backend.dot(residual_image, residual_image)
        )
        x = x + step * direction + weight * residual
        residual = residual - weight * residual_image
        previous, correlation = correlation, backend.dot(shadow, residual)
        momentum = backend.safe_divide(correlation * step, previous * weight)
        direction = residual + momentum * (direction - weight * image)
        norm = backend.norm(residual)
        best_x, best_norm = backend.select(norm < best_norm, (x, norm), (best_x, best_norm))
        if count % CHUNK_LENGTH == 0 or count == max_matvec_count // 2:
            reduction, latest = backend.read_scalars(best_norm, norm)
            if reduction <= rtol or not (latest < MAX_RESIDUAL_GROWTH and may_continue()):
                break
    return b_norm * best_x, reduction
