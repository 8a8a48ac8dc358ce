"""The second-order and positive semidefinite cones."""

from collections.abc import Callable

import numpy as np

from ..backend import Array, Backend, Layout, Scalar, detach_array
from .base import Geometry, Proximal, RowView, RowwiseProximal


class SecondOrderCone(RowwiseProximal):
    """The cone |x[1:]|_2 <= x[0].

    Args:
        axis: If given, each slice of x along this axis lies in its own cone.

    Examples:
        >>> import halfstep as hs
        >>> hs.SecondOrderCone().prox([0, 3, 4])
        array([2.5, 1.5, 2. ])
    """

    stackable_parameters = ()

    def __init__(self, *, axis: int | None = None) -> None:
        self.axis = axis

    def bind_rows(self, rows: RowView) -> Callable[[Array, Scalar], Array]:
        xp, zero = rows.xp, rows.backend.zeros()
        if rows.length == 1:
            return lambda x, step: xp.maximum(x, zero)

        def project(x: Array, step: Scalar) -> Array:
            head, tail = x[..., :1], x[..., 1:]
            tail_norm = rows.compute_norms(tail)
            projected_head = xp.maximum((head + tail_norm) / 2, zero)
            boundary_point = xp.concat(
                [projected_head, tail / (tail_norm + (tail_norm == 0)) * projected_head], axis=-1
            )
            return xp.where(tail_norm <= head, x, boundary_point)

        return project


class PositiveSemidefinite(Proximal):
    """Symmetric matrices with no negative eigenvalue. Leading axes, if any, index a batch.

    Examples:
        >>> import halfstep as hs
        >>> hs.PositiveSemidefinite().prox([[1, 2], [2, 1]])
        array([[1.5, 1.5],
               [1.5, 1.5]])
    """

    def bind(self, layout: Layout) -> Geometry:
        backend, xp, shape = layout.backend, layout.backend.xp, layout.shape
        if len(shape) < 2 or shape[-1] != shape[-2]:
            raise ValueError(f"PositiveSemidefinite needs square matrices, but x has shape {shape}")

        clip = _clip_eigenvalues_differentiably if self._is_differentiated else _clip_eigenvalues

        def project(x: Array, step: Scalar) -> Array:
            # LAPACK raises on NaN; `0 * x` propagates it instead, as every other set does.
            matrix = xp.where(xp.isfinite(x), x, 0).reshape(shape)
            matrix = clip(backend, (matrix + matrix.mT) / 2)
            return ((matrix + matrix.mT) / 2).reshape(-1) + 0 * x

        return Geometry(project)


def _clip_eigenvalues(backend: Backend, matrix: Array) -> Array:
    eigenvalues, eigenvectors = backend.xp.linalg.eigh(matrix)
    clipped = backend.xp.where(eigenvalues < 0, 0, eigenvalues)
    return (eigenvectors * clipped[..., None, :]) @ eigenvectors.mT


def _clip_eigenvalues_differentiably(backend: Backend, matrix: Array) -> Array:
    """Use the Daleckii-Krein formula at repeated eigenvalues, where `eigh` has no derivative."""
    xp, constant = backend.xp, detach_array(matrix)
    eigenvalues, U = xp.linalg.eigh(constant)
    # Autodiff of `eigh` has a relative error of eps / gap.
    min_gap = backend.eps ** (1 / 3) * xp.max(abs(eigenvalues), axis=-1, keepdims=True)
    gaps = eigenvalues[..., 1:] - eigenvalues[..., :-1]
    is_repeated = xp.any(gaps <= min_gap, axis=-1)[..., None, None]

    positive_sums, magnitude_sums = (
        values[..., None] + values[..., None, :]
        for values in (xp.maximum(eigenvalues, backend.zeros()), abs(eigenvalues))
    )
    divided_differences = positive_sums / (magnitude_sums + (magnitude_sums == 0))
    change = xp.where(is_repeated, matrix - constant, 1)
    first_order = U @ (divided_differences * (U.mT @ change @ U)) @ U.mT
    # The formula omits higher derivatives. This term is 0, but makes them non-finite.
    expansion = _clip_eigenvalues(backend, constant) + first_order + abs(change) ** 1.5

    placeholder = backend.asarray(np.diag(np.arange(1.0, matrix.shape[-1] + 1)))
    exact = _clip_eigenvalues(backend, xp.where(is_repeated, placeholder, matrix))
    return xp.where(is_repeated, expansion, exact)
