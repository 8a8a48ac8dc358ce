"""The tuned constants of variance reduction. benchmarks/stochastic.py measures their effect."""

from dataclasses import dataclass


@dataclass(frozen=True)
class VarianceReductionSettings:
    # With fewer terms the default needs fewer calls, on full passes alone.
    min_term_count: int = 100
    # Below this dimension Anderson acceleration converges in few passes, so sampling needs many
    # terms for each unknown to compete.
    small_dimension: int = 30
    min_terms_per_unknown: int = 300
    # The first epoch has this factor times sqrt(term_count * dimension) steps. At best an epoch
    # reduces the error by sqrt(dimension / epoch_length), and each costs a pass as well.
    epoch_length_factor: int = 5
    # The growth of the step size from one term to the next. Its first estimates are noisy.
    step_growth_factor: float = 1.05
    # The epoch length doubles if the residual ratio of an epoch is above the first value, and
    # quadruples above the second.
    slow_residual_ratio: float = 0.25
    stalled_residual_ratio: float = 0.5
    # The residual is not monotone, so a snapshot is rejected only above this ratio.
    max_residual_ratio: float = 10
    # The full-length epochs over which the convergence rate is measured.
    rate_window: int = 3
    # The default gains this factor in about min(2 * dimension + 30, 120) passes.
    target_reduction: float = 1e8
    base_pass_count: int = 30
    max_pass_count: int = 120


SETTINGS = VarianceReductionSettings()
