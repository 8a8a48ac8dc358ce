"""Variance reduction for a `FiniteSum`. docs/algorithms.md describes it."""

from .counting import convert_options_to_passes, convert_result_to_terms
from .solve import should_sample_terms, solve_finite_sum

__all__ = [
    "convert_options_to_passes",
    "convert_result_to_terms",
    "should_sample_terms",
    "solve_finite_sum",
]
