"""Problem-specific entry points. Each reduces its problem to an operator and a set for `solve`."""

from .lcp import solve_lcp
from .players import MinMaxResult, NashResult, solve_minmax, solve_nash

__all__ = ["MinMaxResult", "NashResult", "solve_lcp", "solve_minmax", "solve_nash"]
