"""Small array operations that are written once for eager and compiled backends."""

import math
from collections.abc import Callable

from ...backend import Array, Backend, Scalar
from ...linalg import build_probe_vector

PHASE_SCALE = 1e3  # many periods, so that the phases are uniform


def build_identity(backend: Backend, size: int) -> Array:
    return backend.xp.eye(size, dtype=backend.dtype, device=backend.device)


def build_probe_cosines(backend: Backend, size: int, index: Scalar) -> Array:
    """Return the pseudorandom vector with this index, which may be traced. It lies in [-1, 1]."""
    phases = backend.asarray(PHASE_SCALE * build_probe_vector(size))
    return backend.xp.cos(phases * (index + 1))


def build_rows(
    backend: Backend, compute_row: Callable[[Scalar], Array], shape: tuple[int, int]
) -> Array:
    """Return the matrix whose row k is compute_row(k). A compiled loop traces it once."""
    return repeat_step(
        backend,
        lambda index, rows: backend.set_row(rows, index, compute_row(index)),
        0,
        shape[0],
        backend.zeros(*shape),
    )


def evaluate_draws(
    backend: Backend, operator: Callable[..., Array], *draws: tuple[Array, Scalar]
) -> list[Array]:
    """Evaluate each (x, draw index) in order. A compiled loop holds one copy of the operator."""
    if not backend.is_compiled:
        return [operator(*draw) for draw in draws]
    points, indices = (backend.xp.asarray(column) for column in zip(*draws, strict=True))
    return list(build_rows(backend, lambda k: operator(points[k], indices[k]), points.shape))


def repeat_step[T](
    backend: Backend, step: Callable[[Scalar, T], T], first: Scalar, last: Scalar, value: T
) -> T:
    """Apply value = step(index, value) for each index from `first` to `last`, exclusive."""
    return backend.while_loop(
        lambda carry: carry[0] < last, lambda carry: (carry[0] + 1, step(*carry)), (first, value)
    )[1]


def compute_squared_norm(backend: Backend, array: Array) -> Scalar:
    vector = array.reshape(-1)
    return backend.dot(vector, vector)


def replace_non_finite(backend: Backend, array: Array) -> Array:
    """Return the array with zeros for NaN and infinity, on which LAPACK's iterations fail."""
    return backend.xp.where(abs(array) < math.inf, array, 0.0)


def to_scalar(backend: Backend, value: Array) -> Scalar:
    return value if backend.is_compiled else float(value)


def to_integer(backend: Backend, value: Scalar) -> Scalar:
    return backend.xp.asarray(value).astype(int) if backend.is_compiled else int(value)
