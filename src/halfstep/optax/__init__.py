"""The single-call methods as optax transformations around any inner one."""

try:
    import optax  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        'halfstep.optax needs JAX and optax. In a clone of halfstep, run: pip install ".[jax]"'
    ) from error

from .optimizers import (
    optimistic_gradient,
    past_extra_adam,
    past_extra_gradient,
    reflected_gradient,
)
from .transforms import SingleCall, SingleCallState

__all__ = [
    "SingleCall",
    "SingleCallState",
    "optimistic_gradient",
    "past_extra_adam",
    "past_extra_gradient",
    "reflected_gradient",
]
