"""The default method for a stochastic operator. docs/algorithms.md describes it."""

from .result import NoisyResult
from .solve import generate_stochastic_iterates, solve_stochastic

__all__ = ["NoisyResult", "generate_stochastic_iterates", "solve_stochastic"]
