"""Mixed-precision products with a large dense matrix, for a sequence of nearby points."""

import math

import numpy as np

from ..backend import Array

MIN_SIZE = 600  # a smaller matrix fits in the cache, where float32 is no faster
# The path length, in units of the latest step, after which an exact product resets the error.
MAX_PATH_RATIO = 300


class IncrementalAffine:
    """M x + q as the previous value plus a float32 product with the change in x.

    A dense product is memory-bound, so float32 halves its time. Its error is proportional to the
    change in x, not to x, and an exact product resets it before it approaches the size of a step.
    Only the iteration uses these values: certificates use exact products.
    """

    def __init__(self, M: Array, q: Array) -> None:
        self.M, self.q = M, q
        with np.errstate(over="raise", under="raise"):
            self.M_float32 = M.astype(np.float32)
        # Between these norms, a step and its product neither underflow nor overflow in float32.
        entry_scale = float(abs(self.M_float32[:: len(M) // 8]).max()) or 1.0
        self.min_step_norm = 1e-25 / min(entry_scale, 1.0)
        self.max_step_norm = 1e25 / max(entry_scale, 1.0)
        self.x = self.operator_value = np.zeros(len(q))
        self.path_length = math.inf  # since the last exact product

    def __call__(self, x: Array) -> Array:
        step = x - self.x
        step_norm = math.sqrt(step.dot(step))
        self.path_length += step_norm
        if (
            self.path_length < MAX_PATH_RATIO * step_norm
            and self.min_step_norm < step_norm < self.max_step_norm
        ):
            self.operator_value = self.operator_value + self.M_float32.dot(step.astype(np.float32))
        else:
            self.operator_value, self.path_length = self.M @ x + self.q, 0.0
        self.x = x
        return self.operator_value


def build_incremental_affine(M: Array, q: Array) -> IncrementalAffine | None:
    """Return the mixed-precision operator if it applies and M is within the range of float32."""
    if not (isinstance(M, np.ndarray) and M.dtype == np.float64 and len(M) >= MIN_SIZE):
        return None
    try:
        return IncrementalAffine(M, q)
    except FloatingPointError:
        return None
