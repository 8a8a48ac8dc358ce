"""A batch of zero-sum matrix games, as the user gives it."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ....backend import Array, as_real_array
from ....backend.arrays import is_library_sparse
from ....linalg import is_sparse
from ..starts import PAYOFFS_HINT


@dataclass(frozen=True)
class GameBatch:
    payoffs: Array  # the row player's, of shape (..., m, n)

    players: ClassVar[tuple[str, ...]] = ("Player 1", "Player 2")


def parse_batch(payoffs: Any) -> GameBatch | None:
    """Return None unless `payoffs` has more than two axes."""
    is_sequence = isinstance(payoffs, list | tuple)
    if not is_sequence and getattr(payoffs, "ndim", 0) < 3:
        return None
    if is_sparse(payoffs) or is_library_sparse(payoffs):
        raise TypeError(f"a batch of payoffs must be dense, got {type(payoffs).__name__}")
    array = as_real_array("payoffs", payoffs)
    if array.ndim < 3:
        return None
    if is_sequence and len(payoffs) == array.ndim - 1:
        raise ValueError(
            f"a list of {len(payoffs)} arrays may be a batch or each player's payoffs; for a "
            f"batch, stack them into one array. {PAYOFFS_HINT}"
        )
    if 0 in array.shape:
        raise ValueError(f"a batch needs games and strategies, but has shape {tuple(array.shape)}")
    return GameBatch(array)
