"""The operator V(x) = M x + q."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import (
    Array,
    Labels,
    Layout,
    Tree,
    align_labels,
    as_real_array,
    build_layout,
    get_labels,
    get_namespace,
    is_traced,
    require_labels,
    to_numpy,
)
from ..backend.arrays import is_library_sparse, reject_cupy_array, to_scipy_sparse
from ..backend.dtypes import reject_half_precision
from ..backend.labels import is_default_index
from ..backend.modes import use_solver_modes
from ..backend.torch_transforms import reject_batched_tensor
from .packed import PackedOperator


class Affine:
    """The operator V(x) = M @ x + q, on x flattened.

    Prefer it to an equivalent function: the solver can factorize M when that is faster.

    Args:
        M: A square array, a sparse matrix of SciPy, PyTorch or JAX, or a SciPy `LinearOperator`.
        q: A vector with a value for each row of M. The default is zero.

    Examples:
        >>> import halfstep as hs
        >>> hs.solve(hs.Affine([[2, 1], [-1, 2]], [-4, -3]), [0, 0]).x.round(6)
        array([1., 2.])
    """

    def __init__(self, M: Any, q: Any = None) -> None:
        reject_cupy_array("M", M)
        M, q, self.labels = _align_system(M, q)
        self.is_scipy = hasattr(M, "tocsr") or hasattr(M, "matvec")
        self.is_jax_sparse = hasattr(M, "nse")
        if not (self.is_scipy or self.is_jax_sparse):
            M = as_real_array("M", M)
        elif np.dtype(M.dtype).kind == "c":
            raise TypeError(f"M must hold real numbers, got dtype {M.dtype}")
        if len(M.shape) != 2 or M.shape[0] != M.shape[1] or M.shape[0] == 0:
            raise ValueError(f"M must be a square, non-empty matrix, got shape {tuple(M.shape)}")
        self.M = M.tocsr() if hasattr(M, "tocsr") else M
        if not getattr(self.M, "has_canonical_format", True):  # SciPy would sort it in place
            self.M = self.M.copy()
            self.M.sum_duplicates()
        self.size: int = M.shape[0]
        if q is not None:
            q = as_real_array("q", q.toarray() if hasattr(q, "toarray") else q)
            if max(q.shape, default=1) != self.size or q.reshape(-1).shape != (self.size,):
                raise ValueError(
                    f"q has shape {tuple(q.shape)}, but M is {self.size} by {self.size}"
                )
        self.q = np.zeros(self.size, np.float32) if q is None else q.reshape(-1)
        _require_finite("q", self.q)
        if not hasattr(M, "matvec"):
            _require_finite("M", self._get_stored_entries())

    @use_solver_modes()
    def __call__(self, x: Tree) -> Tree:
        layout, vector = build_layout("x", x)
        return layout.unpack(self.bind(layout)(vector))

    def bind(self, layout: Layout) -> Callable[[Array], Array]:
        """Return the operator on packed vectors."""
        apply_matrix, q = self.bind_matrix(layout), layout.backend.asarray(self.q)
        return lambda x: apply_matrix(x) + q

    def bind_matrix(self, layout: Layout) -> Callable[[Array], Array]:
        """Return the product of M with a packed vector."""
        backend, M = layout.backend, self.M
        if layout.size != self.size:
            raise ValueError(f"x has {layout.size} entries, but M is {self.size} by {self.size}")
        require_labels("Affine(M, q)", self.labels, layout.labels, "x")
        required_library = (
            "NumPy" if self.is_scipy else "JAX" if self.is_jax_sparse else backend.name
        )
        if required_library != backend.name:
            raise TypeError(
                f"M is a {type(M).__name__}, which requires {required_library} arrays for x, "
                f"got {backend.name} arrays"
            )
        if hasattr(M, "matvec"):

            def apply_linear_operator(x: Array) -> Array:
                product = M.matvec(backend.copy(x))
                reject_half_precision("the value of M.matvec", product)
                return backend.asarray(product)

            return apply_linear_operator
        if self.is_scipy or self.is_jax_sparse:
            M = M if M.dtype == backend.dtype else M.astype(backend.dtype)
        else:
            M = backend.asarray(M)
        return lambda x: M @ x

    @property
    def cost(self) -> int | None:
        """The number of entries that one product reads, if that is known."""
        return None if hasattr(self.M, "matvec") else math.prod(self._get_stored_entries().shape)

    @property
    def is_dense(self) -> bool:
        return not self.is_scipy and self._get_stored_entries() is self.M

    def get_host_matrix(self) -> Any:
        """Return M in float64 for SciPy to factorize, or None if it is matrix-free."""
        if hasattr(self.M, "matvec"):
            return None
        if is_library_sparse(self.M):
            return to_scipy_sparse(self.M).astype(np.float64, copy=False)
        return (self.M if self.is_scipy else to_numpy(self.M)).astype(np.float64, copy=False)

    def _get_stored_entries(self) -> Array:
        if self.is_scipy or self.is_jax_sparse:
            return self.M.data
        if is_library_sparse(self.M):
            return self.M.detach().to_sparse_coo().coalesce().values()
        return self.M

    def __repr__(self) -> str:
        return f"Affine({self.size} by {self.size} {type(self.M).__name__})"


class PackedAffine(PackedOperator):
    def __init__(self, affine: Affine, layout: Layout) -> None:
        self.layout, self.function = layout, affine.bind(layout)

    def evaluate_packed(self, x: Array, *args: Any) -> Array:
        if args:
            raise TypeError(f"an Affine operator takes no args, got args={args!r:.80}")
        return self.function(x)


def _align_system(M: Any, q: Any) -> tuple[Any, Any, Labels]:
    """Return M and q with their rows in the order of M's columns, and the labels of x."""
    if getattr(q, "ndim", 0) == 2 and get_labels(q) and 1 in q.shape:
        q = q.iloc[:, 0] if q.shape[1] == 1 else q.iloc[0]
    if len(get_labels(M)) != 2:
        return M, q, get_labels(q)
    rows, columns = get_labels(M)
    # Rows may name equations instead of unknowns. They then stay in their order.
    if not set(map(str, rows)).isdisjoint(map(str, columns)):
        M = align_labels("M.index", M.T, (columns,), "M.columns").T
        rows = M.index
    q = align_labels("q", q, (columns if is_default_index(rows) else rows,), "M")
    return M, q, (rows if is_default_index(columns) else columns,)


def _require_finite(name: str, array: Array) -> None:
    xp = get_namespace(array)
    if xp is np and array.ndim == 2 and array.dtype.kind == "f":
        # A product detects NaN and infinity several times faster than an elementwise test.
        with np.errstate(invalid="ignore"):
            array = array @ np.full(len(array), 0.5 / len(array), array.dtype)
    reject_batched_tensor(array)
    is_finite = xp.all(xp.isfinite(array))
    if not (is_traced(is_finite) or is_finite):
        raise ValueError(f"{name} contains NaN or infinity")
