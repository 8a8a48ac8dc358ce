"""Inspect and convert NumPy, PyTorch and JAX arrays, without importing PyTorch or JAX."""

import sys
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_jax_array, is_torch_array

from .torch_transforms import is_transform_active, is_wrapped, read_wrapped_tensor

type Array = Any
type Scalar = Any  # a Python number in eager mode, a 0-d array when traced

JACOBIAN_BATCH_SIZE = 64  # rows or columns of a Jacobian at a time, which bounds the memory
MAX_GATHERED_SIZE = 16  # unknowns up to which a sharded problem may form its Jacobian on one device


def get_namespace(array: Array) -> Any:
    # NumPy's own functions are several times faster on small arrays than their wrappers.
    return np if isinstance(array, np.ndarray | np.generic) else array_namespace(array)


def is_traced(value: Any) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.core.Tracer)


def is_transformed(tree: Any) -> bool:
    """Whether these arrays cannot be read eagerly: traced, inside jax.jit, or sharded."""
    if "jax" not in sys.modules:
        return False
    jax = sys.modules["jax"]
    arrays = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
    if any(map(is_traced, arrays)) or is_sharded(arrays):
        return True
    return bool(arrays) and is_traced(jax.device_put(0))


def is_sharded(tree: Any) -> bool:
    """Whether any of these arrays is sharded over several devices, as far as its type shows."""
    jax = sys.modules.get("jax")
    return jax is not None and any(
        (jax.typeof(leaf).sharding.mesh.size if is_traced(leaf) else leaf.sharding.num_devices) > 1
        for leaf in jax.tree.leaves(tree)
        if isinstance(leaf, jax.Array)
    )


def replicate_array(array: Array, like: Array = None) -> Array:
    """On a JAX mesh with explicit axes, return the array replicated, or sharded as `like` is.

    There a sharding is part of an array's type, so the solver's vectors must all have the same.
    """
    if type(array) is np.ndarray or not (is_traced(array) or is_jax_array(array)):
        return array
    jax = sys.modules["jax"]
    sharding = jax.typeof(array if like is None else like).sharding
    if not sharding.mesh.explicit_axes:
        return array
    sharding = sharding if is_traced(array) else (array if like is None else like).sharding
    return jax.reshard(array, sharding.update(spec=jax.P()) if like is None else sharding)


def requires_gradient(value: Any) -> bool:
    """Whether an array is traced or has autograd history, which NumPy would lose."""
    return is_traced(value) or is_wrapped(value) or bool(getattr(value, "requires_grad", False))


def detach_array(value: Any) -> Any:
    """Return an array without its derivatives. Outside jax.jit and vmap, that is its value."""
    if is_traced(value):
        return sys.modules["jax"].lax.stop_gradient(value)
    return value.detach() if is_torch_array(value) else value


def to_numpy(value: Any) -> Array:
    if isinstance(value, np.ndarray) or not is_torch_array(value):
        return np.asarray(value)
    if is_transform_active() or is_wrapped(value):
        return read_wrapped_tensor(value)
    return value.detach().cpu().to_dense().numpy()


def to_scipy_sparse(matrix: Any) -> Any:
    """Return a sparse matrix of PyTorch or JAX as SciPy's CSR array, without its derivatives."""
    from scipy.sparse import coo_array

    if is_torch_array(matrix):
        matrix = matrix.detach().to_sparse_coo().coalesce()
        entries, indices = to_numpy(matrix.values()), to_numpy(matrix.indices())
    else:
        matrix = matrix.to_bcoo() if hasattr(matrix, "to_bcoo") else matrix
        matrix = matrix.update_layout(n_batch=0, n_dense=0)
        entries, indices = to_numpy(detach_array(matrix.data)), to_numpy(matrix.indices).T
    # JAX pads with indices out of range.
    is_valid = (indices[0] < matrix.shape[0]) & (indices[1] < matrix.shape[1])
    return coo_array((entries[is_valid], indices[:, is_valid]), tuple(matrix.shape)).tocsr()


def is_library_sparse(matrix: Any) -> bool:
    """Whether it is a sparse matrix of PyTorch or JAX."""
    if is_torch_array(matrix):
        return str(matrix.layout) != "torch.strided"
    return hasattr(matrix, "nse")


def reject_cupy_array(name: str, value: Any) -> None:
    if type(value).__module__.partition(".")[0] in ("cupy", "cupyx"):
        raise TypeError(
            f"{name} is a CuPy {type(value).__name__}, and CuPy is not supported. Use PyTorch or "
            "JAX arrays; torch.from_dlpack(array) shares a CuPy array's memory"
        )


def as_real_array(name: str, value: Any, allow_bool: bool = True) -> Array:
    """Return numbers as an array of their own library, which is NumPy for lists and scalars."""
    if type(value) is np.ndarray and value.dtype.kind == "f" and value.dtype.isnative:
        return value
    if isinstance(value, np.ndarray) and hasattr(value, "mask") and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; replace them with .filled(value)")
    if is_torch_array(value) or is_jax_array(value) or is_traced(value):
        array = value
    else:
        reject_cupy_array(name, value)
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            if isinstance(value, list | tuple) and any(map(is_traced, value)):
                return sys.modules["jax"].numpy.asarray(value)
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
        array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
    kinds = ("real floating", "integral", "bool") if allow_bool else ("real floating", "integral")
    if not get_namespace(array).isdtype(array.dtype, kinds):
        raise TypeError(f"{name} must hold real numbers, got {value!r:.80} of dtype {array.dtype}")
    return array
