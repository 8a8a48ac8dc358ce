"""Extra-gradient methods as PyTorch optimizers: one backward() and one step() per batch."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        'halfstep.torch needs PyTorch. In a clone of halfstep, run: pip install ".[torch]"'
    ) from error

from .optimizers import (
    ExtraGradient,
    OptimisticGradient,
    PastExtraAdam,
    PastExtraGradient,
    ReflectedGradient,
)
from .players import backward

__all__ = [
    "ExtraGradient",
    "OptimisticGradient",
    "PastExtraAdam",
    "PastExtraGradient",
    "ReflectedGradient",
    "backward",
]
