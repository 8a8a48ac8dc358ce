"""The settings of PyTorch and JAX under which a solve runs. Neither library is imported."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .torch_modes import use_full_torch_precision

# A synonym of "highest", so that a user's own "highest" can be told from it, and is kept.
_FULL_PRECISION = "float32"


@contextmanager
def use_solver_modes() -> Iterator[None]:
    """Apply the settings of both libraries. It is also a decorator, for entry points."""
    # The arrays may not be JAX's, and asking JAX for its platform would initialize its devices.
    with use_full_torch_precision(), _override_jax_config(_FULL_PRECISION):
        yield


@contextmanager
def use_jax_solver_config() -> Iterator[None]:
    """Apply the settings for code on JAX arrays.

    JAX calls batching and derivative rules after the solve has returned, so each rule needs this.
    """
    # A CPU's products have full precision by default. Requesting it keeps XLA from vectorizing
    # matrix-vector products, which makes them 11 times slower.
    jax = sys.modules["jax"]
    # With JAX_PLATFORMS=cpu,cuda the default is the CPU, but arrays may be on a GPU.
    is_cpu = jax.default_backend() == "cpu" and jax.config.jax_platforms in (None, "", "cpu")
    with _override_jax_config(None if is_cpu else _FULL_PRECISION):
        yield


@contextmanager
def _override_jax_config(precision: str | None) -> Iterator[None]:
    """Use standard promotion, and `precision` in matrix products unless the user has set one."""
    with ExitStack() as stack:
        if jax := sys.modules.get("jax"):
            if jax.default_matmul_precision.value in (None, _FULL_PRECISION):
                stack.enter_context(jax.default_matmul_precision(precision))
            if jax.numpy_dtype_promotion.value != "standard":
                stack.enter_context(jax.numpy_dtype_promotion("standard"))
            if jax.numpy_rank_promotion.value != "allow":
                stack.enter_context(jax.numpy_rank_promotion("allow"))
        yield
