"""The mean of all samples so far, carried to the current point, and their covariance.

A step evaluates a few draws at both of its ends. Under additive noise that gives the change of V
exactly, so the root of the mean is that of the sample average problem: the statistical limit.
"""

import math
from typing import NamedTuple

from ....backend import Array, Backend, Scalar
from ..arrays import build_identity, build_rows, compute_squared_norm, replace_non_finite, to_scalar
from ..estimator import RecursiveEstimator, transport_estimate
from ..functions import StochasticFunctions
from ..settings import ACCURACY, NEWTON
from .model import ModelSolution


class SampleMean(NamedTuple):
    operator_value: Array
    covariance: Array  # of one sample
    max_deviations: Array  # each entry's largest squared distance from its group's mean
    sample_count: Scalar = 0.0  # the number of independent samples whose mean is as accurate


class PairSums(NamedTuple):
    """Sums over the groups of draws that are evaluated at both ends of a step."""

    difference: Array  # of the group means
    group_count: Scalar = 0
    # Of the groups' sample variances: at each end, of the difference, and of its effect on x.
    old_variance: Scalar = 0.0
    new_variance: Scalar = 0.0
    difference_variance: Scalar = 0.0
    correction_variance: Scalar = 0.0


def create_empty_mean(backend: Backend, size: int) -> SampleMean:
    return SampleMean(backend.zeros(size), backend.zeros(size, size), backend.zeros(size))


def add_group(backend: Backend, mean: SampleMean, samples: Array) -> SampleMean:
    """Merge the rows of `samples` by Chan's formulas."""
    group_mean, count = samples.mean(0), mean.sample_count + NEWTON.group_size
    deviations, offset = samples - group_mean, group_mean - mean.operator_value
    weight, xp = NEWTON.group_size / count, backend.xp
    return SampleMean(
        mean.operator_value + weight * offset,
        (1 - weight) * (mean.covariance + weight * offset[:, None] * offset)
        + deviations.T @ deviations / count,
        xp.maximum(mean.max_deviations, xp.max(deviations * deviations, axis=0)),
        count,
    )


def add_pairs(
    backend: Backend, sums: PairSums, old: Array, new: Array, sensitivity: Array
) -> PairSums:
    differences = new - old
    variances = (
        compute_squared_norm(backend, rows - rows.mean(0)) / (NEWTON.group_size - 1)
        for rows in (old, new, differences, differences @ sensitivity.T)
    )
    return PairSums(
        sums.difference + differences.mean(0),
        sums.group_count + 1,
        *(total + variance for total, variance in zip(sums[2:], variances, strict=True)),
    )


def transport_mean(
    backend: Backend, mean: SampleMean, sums: PairSums, predicted: Array, draw_count: Scalar
) -> SampleMean:
    """Move the mean to the end of the step, and discount its samples by the error of that.

    The change of V is a weighted mean of the pairs' and of the one `predicted` by a Jacobian from
    `draw_count` draws. Under additive noise the pairs are exact, and have all the weight.
    """
    observed = sums.difference / sums.group_count
    variance = sums.difference_variance / sums.group_count
    pair_variance = variance / (sums.group_count * NEWTON.group_size)
    model_variance = backend.maximum(
        variance / draw_count,
        compute_squared_norm(backend, observed - predicted) - 2 * pair_variance,
    )
    weight = backend.safe_divide(pair_variance, pair_variance + model_variance)
    sample_variance = backend.maximum(
        to_scalar(backend, mean.covariance.diagonal().sum()), sums.old_variance / sums.group_count
    )
    value, count, _ = transport_estimate(
        backend,
        RecursiveEstimator(mean.operator_value, mean.sample_count),
        observed + weight * (predicted - observed),
        backend.safe_divide((1 - weight) * pair_variance, sample_variance),
    )
    # Where the noise falls along the step, the earlier samples are worth fewer new ones. A fall by
    # less than half may be chance.
    ratio = backend.minimum(1.0, 2 * backend.safe_divide(sums.new_variance, sums.old_variance))
    ratio = backend.select(sums.old_variance > 0, ratio, 1.0)
    return SampleMean(value, ratio * mean.covariance, ratio * mean.max_deviations, ratio * count)


def compute_spread(backend: Backend, mean: SampleMean) -> Scalar:
    """Return the arithmetic over the harmonic mean of the covariance's eigenvalues."""
    values = abs(backend.xp.linalg.eigvalsh(replace_non_finite(backend, mean.covariance)))
    values = values + backend.eps * values.max() + backend.tiny
    return to_scalar(backend, (values.mean() / values).mean())


def compute_variances(backend: Backend, mean: SampleMean, derivative: Array) -> Array:
    """Return the diagonal of the sandwich formula, for a quantity with this derivative in V."""
    variances = abs(((derivative @ mean.covariance) * derivative).sum(-1))
    return variances / backend.maximum(mean.sample_count, 1.0)


def compute_sandwich_error(
    backend: Backend, functions: StochasticFunctions, mean: SampleMean, solution: ModelSolution
) -> Array:
    """Return the standard errors of x: 0 at a bound, and NaN at a bound that noise may release."""
    xp, size = backend.xp, solution.x.shape[0]
    errors = xp.sqrt(compute_variances(backend, mean, solution.sensitivity))
    input_errors = xp.sqrt(compute_variances(backend, mean, solution.inverse))
    steps = ACCURACY.release_distance * input_errors * build_identity(backend, size)

    def compute_change(index: Scalar) -> Array:
        w, s = solution.prox_input, solution.step_size
        return functions.prox(w + steps[index], s) - functions.prox(w - steps[index], s)

    changes = abs(build_rows(backend, compute_change, (size, size)).diagonal())
    is_released = (errors < 1e-3 * changes) & (changes > 1e-3 * input_errors)
    # Each entry of x has its own test, over the entries of V on which it depends.
    weights = solution.inverse * solution.inverse
    square_sums = weights @ mean.covariance.diagonal() * mean.sample_count
    is_reliable = weights @ mean.max_deviations < ACCURACY.max_outlier_fraction * square_sums
    return xp.where(~is_released & (input_errors > 0) & is_reliable, errors, math.nan)
