"""The operator V, and the wrapper through which the solver calls it."""

from .affine import Affine
from .finite_sum import FiniteSum
from .oracle import Oracle
from .stochastic import Stochastic

__all__ = ["Affine", "FiniteSum", "Oracle", "Stochastic"]
