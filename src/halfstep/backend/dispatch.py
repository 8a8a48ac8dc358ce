"""Select the backend for a user's arrays. PyTorch and JAX are imported only when they are used."""

import numpy as np
from array_api_compat import is_torch_array

from .arrays import Array, get_namespace
from .base import Backend

NUMPY_BACKEND = Backend(np, np.dtype(float))


def get_backend(name: str, arrays: list[Array]) -> Backend:
    """Return the backend that computes in the arrays' library, device and widest float type."""
    # Python numbers arrive as 0-d NumPy arrays, and adopt the type of the other arrays.
    arrays = [a for a in arrays if a.ndim or not isinstance(a, np.ndarray)] or arrays
    first = arrays[0]
    xp = get_namespace(first)
    if any(get_namespace(array) is not xp for array in arrays):
        raise TypeError(f"{name} mixes arrays of different libraries; convert them to one")
    floats = [dtype for dtype in {a.dtype for a in arrays} if xp.isdtype(dtype, "real floating")]
    for dtype in floats:
        if dtype not in (xp.float32, xp.float64):
            raise TypeError(f"{name} has dtype {dtype}; convert it to float32 or float64")
    dtype = xp.result_type(*floats) if floats else xp.asarray(0.0).dtype
    if xp is np:
        return Backend(np, dtype)
    if is_torch_array(first):
        from .torch_arrays import TorchBackend

        return TorchBackend(xp, dtype, first.device)
    from .jax_arrays import JaxBackend

    return JaxBackend(xp, dtype)
