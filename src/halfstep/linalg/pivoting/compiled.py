"""The pivoting kernels, compiled. Import this module lazily: it loads Numba.

Numba's cache expires when `kernels.py` changes, so touch that file after editing `basis.py`.
"""

from collections.abc import Callable
from inspect import getmembers, isfunction

from numba.extending import overload, register_jitable

from ...backend.compiled import compile_kernel
from . import basis, kernels


def _get_scaled_addition(target, factor, source) -> Callable[..., None]:  # type: ignore[no-untyped-def]
    """The array expression would allocate a temporary. Numba requires equal signatures."""

    def add_scaled_vector(target, factor, source) -> None:  # type: ignore[no-untyped-def]
        for i in range(len(target)):
            target[i] += factor * source[i]

    return add_scaled_vector


overload(basis.add_scaled_vector)(_get_scaled_addition)
_functions = dict(getmembers(basis, isfunction) + getmembers(kernels, isfunction))
for _function in _functions.values():
    if _function.__module__.startswith(__package__) and _function is not basis.add_scaled_vector:
        register_jitable(error_model="numpy")(_function)

run_lemke = compile_kernel(kernels.run_lemke)
run_lemke_howson = compile_kernel(kernels.run_lemke_howson)
