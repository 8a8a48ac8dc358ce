"""Batch means: the standard error of PEG's average, and whether its blocks are stationary."""

import math

import numpy as np

from ...backend import Array, Backend, Scalar
from .arrays import build_rows, compute_squared_norm, to_scalar
from .functions import StochasticFunctions
from .settings import ACCURACY
from .state import StochasticState

# The variance of the increments of a random walk's block means, over that of the walk's own.
MEAN_INCREMENT_VARIANCE = 2 / 3
MEAN_INCREMENT_CORRELATION = 1 / 4  # of consecutive ones
MAX_CORRECTED_CORRELATION = 0.85  # beyond it, the correction for a dozen blocks is mostly noise


def is_stationary(backend: Backend, state: StochasticState) -> Scalar:
    """Return whether the latest blocks are no more correlated than noise alone makes them."""
    rows, count = _compute_innovations(backend, state, state.history.prox_inputs)
    max_correlation = (
        ACCURACY.max_correlation + ACCURACY.correlation_deviation / rows.shape[1] ** 0.5
    )
    max_correlation += backend.select(
        has_cumulative_estimator(state), ACCURACY.increment_margin, 0.0
    )
    is_uncorrelated = _compute_autocorrelation(backend, rows) <= max_correlation
    return (count >= ACCURACY.min_block_count - 1) & is_uncorrelated


def compute_batch_means_error(
    backend: Backend, functions: StochasticFunctions, state: StochasticState
) -> Array:
    """Return standard errors, widened so that 1.96 of them give Student's 95% interval."""
    xp, history = backend.xp, state.history
    points = build_rows(
        backend,
        lambda k: functions.prox(history.prox_inputs[k], to_scalar(backend, history.step_sizes[k])),
        history.prox_inputs.shape,
    )
    rows, count = _compute_innovations(backend, state, points)
    count = backend.maximum(count, 1.0)
    block = state.iterate.block
    sample_count = backend.select(
        has_cumulative_estimator(state),
        state.iterate.estimator.effective_sample_count - state.parameters.block_length / 2,
        state.tail_mean.weight + block.weight,
    )
    widening = 1 + 1.2 / count + 1.9 / count**2  # a series for the quantile, within 1% from 6
    widening *= _compute_correlation_factor(backend, rows, count, has_cumulative_estimator(state))
    errors = widening * xp.sqrt((rows * rows).sum(0) / count / backend.maximum(sample_count, 1.0))
    has_noise = (history.prox_inputs[-1] != history.prox_inputs[-2]) & (
        state.parameters.sample_variance > 0
    )
    return xp.where(has_noise, errors, math.nan)


def has_cumulative_estimator(state: StochasticState) -> Scalar:
    """If so, the iterates follow the mean of most samples, and their increments are independent."""
    return state.iterate.estimator.effective_sample_count > state.iterate.iterations / 2


def _compute_autocorrelation(backend: Backend, rows: Array) -> Scalar:
    products = backend.dot(rows[1:].reshape(-1), rows[:-1].reshape(-1))
    return backend.safe_divide(products, compute_squared_norm(backend, rows))


def _compute_correlation_factor(
    backend: Backend, rows: Array, count: Scalar, are_increments: Scalar
) -> Scalar:
    """Return the factor by which correlated rows understate the error, as in an autoregression."""
    observed = _compute_autocorrelation(backend, rows)
    # Remove the estimate's bias, by Kendall's formula if the mean of the rows was subtracted.
    correlation, expected = backend.select(
        are_increments,
        (observed * count / backend.maximum(count - 1, 1.0), MEAN_INCREMENT_CORRELATION),
        ((observed * (count + 1) + 1) / backend.maximum(count - 2, 1.0), 0.0),
    )
    # Add its standard error, because `is_stationary` selects runs in which it is low by chance.
    correlation += (count * rows.shape[1]) ** -0.5
    correlation = backend.minimum(backend.maximum(correlation, expected), MAX_CORRECTED_CORRELATION)
    return ((1 + correlation) / (1 - correlation) * (1 - expected) / (1 + expected)) ** 0.5


def _compute_innovations(
    backend: Backend, state: StochasticState, points: Array
) -> tuple[Array, Scalar]:
    """Return uncorrelated rows with the variance of one sample, and their degrees of freedom.

    Rows that belong to no usable block are zero.
    """
    xp, count = backend.xp, ACCURACY.max_block_count
    points, weights = points[-count:] - points[-1], state.history.weights[-count:]
    later_weights = backend.asarray(np.triu(np.ones((count, count)), 1)) @ weights

    is_recent = backend.asarray(np.arange(count) >= count - ACCURACY.min_block_count) > 0
    tail_weights = xp.where(
        is_recent | (later_weights < 0.999 * state.tail_mean.weight), weights, 0.0
    )
    mean = tail_weights @ points / (tail_weights.sum() + backend.tiny)
    deviations = xp.sqrt(tail_weights)[:, None] * (points - mean)
    deviation_count = to_scalar(backend, xp.sign(tail_weights).sum()) - 1

    # The estimator's sample count at the middle of each block.
    iterate = state.iterate
    final_count = iterate.estimator.effective_sample_count - iterate.block.weight
    counts = final_count - later_weights - weights / 2
    is_usable = (counts[:-1] > weights[:-1]) & (weights[:-1] > 0)
    # The variance of an increment is proportional to 1 / counts[k] - 1 / counts[k + 1].
    gaps = MEAN_INCREMENT_VARIANCE * xp.where(is_usable, counts[1:] - counts[:-1], math.inf)
    factors = xp.sqrt(abs(counts[:-1] * counts[1:]) / gaps)
    increments = xp.concat([0 * points[:1], factors[:, None] * (points[1:] - points[:-1])])
    increment_count = to_scalar(backend, xp.sign(factors).sum())
    return backend.select(
        has_cumulative_estimator(state),
        (increments, increment_count),
        (deviations, deviation_count),
    )
