"""Sets given by linear equations or one linear inequality."""

import math
from typing import Any

import numpy as np

from ..backend import (
    Array,
    Layout,
    Scalar,
    as_real_array,
    get_labels,
    is_traced,
    require_labels,
    requires_gradient,
    to_numpy,
)
from ..backend.foreign import wrap_numpy_function
from ..linalg import build_probe_vector, is_sparse
from .base import Geometry, Proximal, align_parameter, validate_parameter
from .subspace_projector import ROUNDING_ERROR, SubspaceProjector

MAX_DENSE_ENTRIES = 50_000  # entries of a sparse A up to which dense products are faster
MAX_FALLBACK_ENTRIES = 25_000_000  # entries of an A that is too ill-conditioned to stay sparse
EMPTY_SUBSPACE_MESSAGE = (
    "the affine subspace is empty: A @ x = b has no solution "
    "(the scaled least-squares residual is {:.3g})"
)


class HalfSpace(Proximal):
    """The set <normal, x> <= offset.

    Args:
        normal: A nonzero vector with a value for each entry of x.
        offset: A number.

    Examples:
        >>> import halfstep as hs
        >>> hs.HalfSpace([1, 1], 1).prox([2, 2])
        array([0.5, 0.5])
    """

    def __init__(self, normal: Any, offset: Any = 0) -> None:
        self.normal = validate_parameter("normal", normal)
        self.offset = validate_parameter("offset", offset)
        if np.ndim(self.offset):
            raise ValueError(f"offset must be a scalar, got shape {tuple(self.offset.shape)}")
        if not is_traced(self.normal) and not to_numpy(self.normal).any():
            raise ValueError("normal is zero, so the half-space is either empty or the whole space")

    def bind(self, layout: Layout) -> Geometry:
        backend, xp = layout.backend, layout.backend.xp
        normal = backend.asarray(align_parameter("normal", self.normal, layout.labels))
        zero = backend.zeros()
        if tuple(normal.shape) != layout.shape and not (
            normal.ndim < 2 and math.prod(normal.shape) == layout.size
        ):
            raise ValueError(
                f"normal has shape {tuple(normal.shape)}, but x has shape {layout.shape}"
            )
        max_magnitude = xp.max(abs(normal))
        normal = normal.reshape(-1) / max_magnitude
        offset = backend.asarray(self.offset) / max_magnitude
        correction_direction = normal / (normal @ normal)

        def project(x: Array, step: Scalar) -> Array:
            violation = xp.maximum(normal @ x - offset, zero)
            x = x - violation * correction_direction
            # One step of iterative refinement removes the rounding error of a distant input.
            return x - (xp.sign(violation) * (normal @ x - offset)) * correction_direction

        return Geometry(project)


class AffineSubspace(Proximal):
    """The set A @ x = b, on x flattened.

    Args:
        A: A matrix, whose rows may be redundant. It is factorized once. A large sparse matrix
            stays sparse, unless b is differentiated.
        b: A number, or a value for each row of A.

    Examples:
        >>> import halfstep as hs
        >>> hs.AffineSubspace([[1, 1]], 4).prox([1, 0])
        array([2.5, 1.5])
    """

    def __init__(self, A: Any, b: Any) -> None:
        if requires_gradient(A):
            raise TypeError("A cannot be traced or differentiated; state A @ x = b in constraints=")
        self._column_labels = get_labels(A)[-1:]
        b = align_parameter("b", b, get_labels(A)[:-1], "A")
        if is_sparse(A):
            from scipy import sparse

            self.A = sparse.csr_array(A, copy=True)
            validate_parameter("A", np.append(self.A.data, 0))
        else:
            self.A = np.atleast_2d(to_numpy(validate_parameter("A", A)))
        b = as_real_array("b", validate_parameter("b", b)).reshape(-1)
        self.b = b if requires_gradient(b) else to_numpy(b)
        if self.A.ndim != 2 or len(b) not in (1, self.A.shape[0]):
            raise ValueError(
                f"A must be a matrix with one row for each entry of b, got shapes "
                f"{self.A.shape} and {self.b.shape}"
            )
        self._projector: SubspaceProjector | None = None
        is_large = math.prod(self.A.shape) > MAX_DENSE_ENTRIES
        if is_sparse(A) and is_large and not requires_gradient(b):
            self._projector = _build_sparse_projector(self.A, self.b)
        if self._projector is None:
            self._factorize_densely(self.A.toarray() if is_sparse(A) else self.A, b)

    def _factorize_densely(self, A: Array, b: Array) -> None:
        eps = np.finfo(np.result_type(A, np.float32)).eps
        # Equilibrate the rows: badly scaled rows would otherwise lower the numerical rank.
        row_scales = abs(A).max(axis=1).astype(float)
        row_scales[row_scales == 0] = 1
        matrix = A / row_scales[:, None]
        U, singular_values, Vt = np.linalg.svd(matrix, full_matrices=False)
        rank = int(
            (singular_values > singular_values[0] * eps * math.sqrt(max(matrix.shape)) * 4).sum()
        )
        self._basis = Vt[:rank]
        self._pseudoinverse = (U[:, :rank] / singular_values[:rank]).T / row_scales
        if is_traced(b):
            if rank < len(matrix):
                raise ValueError(
                    "with a traced b, the rows of A must be independent, "
                    f"got rank {rank} for {len(matrix)} rows"
                )
            return
        b = to_numpy(b)
        self._coordinates = self._pseudoinverse @ np.broadcast_to(b, len(matrix))
        residual_norm = np.linalg.norm(matrix @ (self._coordinates @ self._basis) - b / row_scales)
        eps = max(eps, np.finfo(np.result_type(b, np.float32)).eps)
        if residual_norm > eps**0.75 * singular_values[0] * np.linalg.norm(self._coordinates):
            raise ValueError(EMPTY_SUBSPACE_MESSAGE.format(residual_norm))

    def bind(self, layout: Layout) -> Geometry:
        if self.A.shape[1] != layout.size:
            raise ValueError(f"A has {self.A.shape[1]} columns, but x has {layout.size} entries")
        require_labels("A", self._column_labels, layout.labels, "x")
        if projector := self._projector:
            project_point = wrap_numpy_function(
                layout.backend, projector.project_point, projector.compute_jvp
            )
            return Geometry(lambda x, step: project_point(x))
        asarray = layout.backend.asarray
        basis = asarray(self._basis)
        if requires_gradient(self.b):
            coordinates = (asarray(self._pseudoinverse) * asarray(self.b)).sum(-1)
        else:
            coordinates = asarray(self._coordinates)

        def project(x: Array, step: Scalar) -> Array:
            # The second pass is iterative refinement: it removes a distant input's rounding error.
            for _ in range(2):
                x = x - (basis @ x - coordinates) @ basis
            return x

        return Geometry(project)


def _build_sparse_projector(A: Any, b: Array) -> SubspaceProjector | None:
    """Return None if A is so ill-conditioned that it needs a singular value decomposition."""
    projector, size = SubspaceProjector(A.astype(float), b.astype(float)), A.shape[1]
    probe = build_probe_vector(size)
    tangent = projector.compute_jvp(probe, probe)
    if not abs(projector.A @ tangent).max() <= 10 * ROUNDING_ERROR * projector.row_sums.max():
        if math.prod(A.shape) <= MAX_FALLBACK_ENTRIES:
            return None
        raise ValueError(
            f"A of shape {A.shape} is too ill-conditioned for a sparse projection, and too large "
            "for a dense one; state A @ x = b in constraints="
        )
    violation = projector.measure_violation(projector.project_point(np.zeros(size)), projector.b)
    eps = max(np.finfo(np.result_type(array.dtype, np.float32)).eps for array in (A, b))
    if not violation <= eps**0.75:
        raise ValueError(EMPTY_SUBSPACE_MESSAGE.format(violation))
    return projector
