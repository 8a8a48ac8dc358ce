"""The tuned constants of the stochastic default. benchmarks/stochastic.py measures their effect."""

from dataclasses import dataclass

from ...operators.stochastic import STREAM_LENGTH
from ..options import DEFAULT_MAX_ITERATIONS

NEVER = 2**30  # an iteration that no run reaches


class DrawOffset:
    """Draws with the same index share their random numbers, so each consumer has its own stream.

    The steps use the indices from 1.
    """

    NEWTON, JACOBIAN, PROBE, DIAGONAL_SCALING, DUAL_SCALING, ENTROPY, CRITERION = range(
        2 * STREAM_LENGTH, 9 * STREAM_LENGTH, STREAM_LENGTH
    )


@dataclass(frozen=True)
class StepSizeSettings:
    # The step size times the Lipschitz estimate. PEG is stable up to 0.58, and the estimate is a
    # lower bound.
    lipschitz_fraction: float = 0.35
    # The fraction of one step's decrease in squared error that multiplicative noise may cancel.
    noise_fraction: float = 0.3
    # The difference step of the power iteration over the anchor's distance from the iterate, so
    # that the probe stays in the region that the iterates visit.
    difference_fraction: float = 0.3
    # The weight of the iterate's direction in the power iteration. It restores lost components.
    direction_mixing_weight: float = 0.2
    # The decay of the peak relative variance at each probe. One low value may be chance.
    peak_variance_decay: float = 0.7
    # A value at the level of rounding is rarely chance, so the peak then decays faster.
    rounding_variance: float = 1e-7
    additive_variance_decay: float = 0.15
    # A new probe has weight 1 - this factor times the relative variance: noisy probes are averaged.
    variance_smoothing_factor: float = 4
    # Lower bounds on that weight. An increase is accepted faster, as it threatens stability.
    min_increase_weight: float = 0.3
    min_decrease_weight: float = 0.15
    # The step size changes by this factor in a backtrack, and may grow by it in a block.
    backtracking_factor: float = 4
    # A batch mean whose norm exceeds the reference norm by this factor suggests instability.
    spike_factor: float = 3.0
    # An outlying batch is clipped to this fraction of that bound, so that it is then accepted.
    clip_fraction: float = 0.99
    # The decay of that reference norm at each probe, so that it follows a shrinking V.
    reference_norm_decay: float = 0.8
    # The probe interval doubles if the step size changes by less than this factor, else it halves.
    agreement_factor: float = 1.3
    # Backtracking has reduced the step size by 1e120 after this many non-finite batches.
    max_non_finite_count: int = 200


@dataclass(frozen=True)
class BatchSettings:
    # Steps in a block. Fewer give no usable estimate of the drift.
    min_block_step_count: int = 16
    # The lag is the squared drift over its sampling variance. Above the first value the
    # optimization error is significant and the batch shrinks; above the second it dominates, and
    # the batch shrinks in proportion, up to `max_shrink_factor`.
    moderate_lag: float = 0.5
    severe_lag: float = 3
    shrink_factor: float = 1.3
    max_shrink_factor: float = 10.0
    # The divisor of the batch size when the sampling error dominates.
    growth_divisor: float = 0.6
    # A cosine between block increments above this rules out stationary iterates, which give -1/2.
    transient_correlation: float = 0.2
    # The batch size is at most factor * contraction rate * t^(2/3), with the rate clipped to this
    # range, so that the number of steps keeps growing.
    size_factor: float = 1.4
    min_contraction_rate: float = 0.02
    max_contraction_rate: float = 0.08
    # The recursive estimator is used below this relative variance of the sample Jacobians.
    max_recursive_variance: float = 0.005
    # It costs one extra call for each batch, which smaller batches do not amortize.
    min_recursive_size: int = 4
    # With it the batch size is at most sqrt(t) over this divisor: enough to amortize that call.
    recursive_size_divisor: float = 5.5
    # Samples before its start are lost, so at this contraction rate it may reach this size at once.
    fast_contraction_rate: float = 0.15
    early_recursive_size: float = 10.0


@dataclass(frozen=True)
class AveragingSettings:
    # A block's sample count over that of all earlier blocks.
    block_growth_rate: float = 0.2
    # At that growth rate, this many blocks cover the last 97% of the run.
    block_count: int = 20
    # The sample variance of two blocks can be too low by this factor by chance.
    variance_safety_factor: float = 1000.0
    # The largest fraction of the run to average. Its start is biased, whatever its variance.
    max_tail_fraction: float = 0.9
    # The step that projects the mean onto the active face, over the method's step size.
    face_step_factor: float = 3.0
    # The anchor averages over 8 steps plus a third of a block, so that its weight decays with t.
    min_anchor_step_count: int = 8
    anchor_block_divisor: int = 3


@dataclass(frozen=True)
class DualScalingSettings:
    # Finite differences that are averaged for one estimate of the scaling factors.
    probe_count: int = 8
    # Estimates are made between these iterations, at intervals that grow by half.
    first_iteration: int = 16
    last_iteration: int = 20_000
    # A restart discards the average, so it needs a factor that is wrong by this ratio.
    restart_ratio: float = 6
    # A constraint with zero gradient must become active within this many typical distances.
    activation_distance_factor: float = 4


@dataclass(frozen=True)
class GrowthSettings:
    # A batch mean that exceeds V's norm at the best point by this factor is growth, if V is not
    # monotone along the iterates' path: <w, J w> is below -`min_expansion` times the Lipschitz
    # estimate. Noise and monotone transients stay below it.
    growth_factor: float = 8
    min_expansion: float = 0.1
    # So is an expansion rate of this multiple of the Lipschitz estimate there, which shows sooner.
    slope_factor: float = 3
    # The start is a point to return to if <w, J w> there exceeds this fraction of that estimate.
    min_contraction: float = 0.05
    # An earlier average may hover at the edge of the basin, and would save few samples.
    min_record_iteration: int = 500
    # The divisor of the step size for each sample, at a return to the best point.
    step_divisor: float = 8
    # From then on batches have at least this size, which lets the recursive estimator start.
    min_batch_size: float = 16.0
    # After this many returns noise is not the cause of the growth, so there is no further one.
    max_return_count: int = 4
    # The iterates diverge if they move this much faster than ten blocks earlier.
    acceleration_factor: float = 100


@dataclass(frozen=True)
class AccuracySettings:
    # Batch means need this many blocks, and use at most the larger count.
    min_block_count: int = 7
    max_block_count: int = 12
    # The largest lag-1 autocorrelation of stationary blocks, pooled over the entries. A transient
    # or a random walk gives about 0.7.
    max_correlation: float = 0.4
    # Chance adds up to this over the square root of the dimension.
    correlation_deviation: float = 0.2
    increment_margin: float = 0.07  # the increments of block means have a correlation of 1/4
    # The variance is unreliable if one sample contributes this fraction of it.
    max_outlier_fraction: float = 0.5
    # A bound is only weakly active within this many standard errors of its release.
    release_distance: float = 2.5


@dataclass(frozen=True)
class DiagonalScalingSettings:
    # Finite differences for one estimate of the row norms, which then has an error of about 20%.
    probe_count: int = 12
    # The first estimate, and the growth of the iteration count between estimates.
    first_iteration: int = 24
    interval_factor: int = 6
    last_iteration: int = 2**28  # keeps that product within 32 bits
    # A restart discards the average, so it needs row norms that differ by this ratio. Chance gives
    # up to 8 among 10,000 equal rows.
    restart_ratio: float = 12
    # Ruiz's iteration ends at this ratio, or after this many rounds.
    converged_ratio: float = 8
    max_round_count: int = 5


@dataclass(frozen=True)
class EntropySettings:
    # Probes that decide whether the samples are step functions of x, and their largest logit.
    min_probe_count: int = 4
    max_probe_count: int = 32
    probe_logit: float = 0.4
    # The squared second difference over the squared first: 1 at a jump, and near 0 if smooth.
    max_smooth_ratio: float = 0.3
    # A smaller negative cosine between a difference and its displacement may be rounding.
    min_cosine: float = 0.01
    # Multiples of the step size of the regret bound. With sampled actions the gap falls as the
    # step grows, and levels off near the first value. Importance weights need the second.
    bounded_step_factor: float = 1e5
    unbounded_step_factor: float = 0.5
    # Samples are unbounded if one exceeds the largest of the probes by this factor, or if their
    # variance near the vertices is below this fraction of the probes'.
    spike_factor: float = 8.0
    min_variance_ratio: float = 0.15


@dataclass(frozen=True)
class NewtonSettings:
    # Above this many unknowns, the dense factorizations cost more than the samples.
    max_size: int = 256
    # The run must be this many Jacobians long.
    min_jacobian_count: int = 12
    # PEG takes this many iterations first, and after a failed attempt this many times as many.
    first_iteration: int = 48
    retry_factor: int = 3
    # The fraction of the run that attempts may take grows with the spread of the eigenvalues of the
    # noise: about 1.5 at condition number 1, and 7 at 100, where PEG is 30 times the limit.
    fraction_per_spread: float = 0.06
    max_attempt_fraction: float = 0.35  # also the latest start of a repeated attempt
    samples_per_entry: int = 4  # in the first batch, which measures that spread
    # The fractions for attempts that only measure how many draws are required, and for updates.
    preliminary_fraction: float = 0.015
    update_fraction: float = 0.15
    # The Jacobian is also updated when the iteration count has grown by this factor, with this
    # fraction of the iterations if the samples' Jacobians differ.
    update_interval_factor: int = 4
    scheduled_fraction: float = 0.03
    # The root mean square relative error of the Jacobian that Newton steps need to start. It biases
    # the standard errors by about 8%. Twice as much ends them.
    max_jacobian_error: float = 0.25
    # A new attempt takes this multiple of the predicted draws, and may miss by this factor.
    draw_safety_factor: float = 1.3
    # Below this relative error all samples have one Jacobian, so a single draw measures it.
    additive_error: float = 1e-3
    # Beyond it, or 0.01 / eps, the Jacobian on the active face counts as singular.
    max_condition: float = 1e7
    # An eigenvalue whose real part is below minus this fraction of its modulus repels PEG.
    repelling_fraction: float = 0.5
    # Samples are reduced in groups of this size, by matrix products.
    group_size: int = 8
    # A batch over the samples so far: when the model is solved, and while steps are still needed.
    batch_fraction: float = 0.25
    short_batch_fraction: float = 0.02
    # The fraction of the samples so far that a step evaluates at both ends, at least.
    pair_fraction: float = 0.002
    draws_per_pair: int = 8  # noisy Jacobians need more pairs, in proportion to their draws
    # Bounds on a step's contraction, the next correction over the step (Deuflhard's monotonicity
    # test): to accept the step, to reduce the damping, and to keep the Jacobian.
    max_contraction: float = 0.6
    good_contraction: float = 0.25
    accurate_contraction: float = 0.1
    damping_factor: float = 4.0
    # PEG resumes when the damping exceeds this multiple of the Jacobian's norm, or after this many
    # models that could not be used.
    max_damping: float = 16.0
    max_failure_count: int = 3
    disposable_fraction: float = 0.1  # with fewer of the run's samples, after the first such model
    # Samples are not smooth if their differences vary this much more than their Jacobians predict,
    # plus the square of `jump_fraction` of the difference that the Jacobian's norm gives.
    jump_variance_factor: float = 100.0
    jump_fraction: float = 0.03
    # Semismooth Newton steps on the model: in all, and without a monotonicity test. Each rejected
    # one is replaced by `splitting_step_count` Douglas-Rachford steps.
    max_model_step_count: int = 30
    nonmonotone_step_count: int = 6
    splitting_step_count: int = 50


@dataclass(frozen=True)
class CriterionSettings:
    # The probability that any confidence bound of a solve is wrong.
    significance_level: float = 0.05
    # The final estimate takes one sample for this many iterations: 2.5% of the budget.
    iterations_per_sample: int = 40
    # Fewer samples estimate their own variance too poorly for a bound.
    min_sample_count: int = 16
    # Samples for an early termination. Fewer can miss a rare outcome, such as one outlying row.
    min_early_sample_count: int = 1000
    # Samples without variance bound nothing, so they are accepted only after this many iterations.
    zero_variance_iteration: int = DEFAULT_MAX_ITERATIONS
    # An earlier check would cost more calls than the steps before it.
    first_check_iteration: int = 64
    # Two values of one draw may differ by this fraction, as after a parallel sum in float32.
    repeat_tolerance: float = 1e-4
    # A test takes this multiple of the predicted sample count, since a failed test is wasted.
    sample_safety_factor: float = 2.5
    # A test runs if it needs at most this many samples for each iteration so far.
    max_test_cost_ratio: float = 1.5
    # Checks are frequent once it needs at most this many.
    frequent_check_cost_ratio: float = 6
    # The growth of the sample count between screenings, each of which can cancel the test cheaply.
    sample_growth_factor: int = 8


STEP_SIZE = StepSizeSettings()
BATCH = BatchSettings()
AVERAGING = AveragingSettings()
DUAL_SCALING = DualScalingSettings()
GROWTH = GrowthSettings()
ACCURACY = AccuracySettings()
DIAGONAL_SCALING = DiagonalScalingSettings()
ENTROPY = EntropySettings()
NEWTON = NewtonSettings()
CRITERION = CriterionSettings()
