"""What a solve knows of the sparsity pattern of V's Jacobian."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend import Array, as_real_array, to_numpy
from ..linalg import is_sparse
from ..linalg.coloring import Coloring, color_pattern


@dataclass
class SparsityCache:
    """The pattern is costly to find and to colour, so all Jacobians of a solve share it.

    It is never trusted: each Jacobian tests it, and adds the entries that are missing.
    """

    pattern: Any = None  # a Boolean CSR array; None if it is unknown or dense
    is_dense: bool = False  # if so, detection is not tried again
    retested_rows: Array = False  # a mask of the rows that failed a test and lacked no entry
    dense_row_values: Array = None  # their latest estimate
    fitted_product_count: int = 0  # of the Jacobians since the dense rows were last exact
    _coloring: Coloring | None = None

    def get_coloring(self) -> Coloring:
        self._coloring = self._coloring or color_pattern(self.pattern)
        return self._coloring

    def set_pattern(self, pattern: Any) -> None:
        """None records that the Jacobian is dense."""
        self.pattern, self.is_dense = pattern, pattern is None
        self._coloring = self.dense_row_values = None


def parse_sparsity(jac_sparsity: Any, size: int) -> Any:
    """Return `jac_sparsity` as a new Boolean CSR array, or None.

    Every entry that a sparse array stores counts, because a Jacobian's entry may be zero at x0.
    """
    if jac_sparsity is None:
        return None
    from scipy import sparse

    if not is_sparse(jac_sparsity):
        is_boolean = "bool" in str(getattr(jac_sparsity, "dtype", ""))
        jac_sparsity = to_numpy(
            jac_sparsity if is_boolean else as_real_array("jac_sparsity", jac_sparsity)
        )
    if jac_sparsity.shape != (size, size):
        raise ValueError(f"jac_sparsity must have shape {(size, size)}, got {jac_sparsity.shape}")
    entries = sparse.coo_array(jac_sparsity if is_sparse(jac_sparsity) else jac_sparsity != 0)
    return sparse.csr_array((np.ones(entries.nnz, bool), entries.coords), shape=(size, size))
