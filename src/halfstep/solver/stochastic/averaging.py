"""Tail averaging: means of the iterates over blocks of growing length, and how many to include."""

import math
from typing import NamedTuple

import numpy as np

from ...backend import Array, Backend, Scalar
from .settings import AVERAGING


class WeightedMean(NamedTuple):
    """The mean of x - step_size * V. Its prox with the mean step size lies on the active face."""

    prox_input: Array
    step_size: Scalar
    weight: Scalar  # the sample count


class BlockHistory(NamedTuple):
    prox_inputs: Array  # one row for each block, the latest last
    step_sizes: Array
    weights: Array


def create_history(backend: Backend, x: Array) -> BlockHistory:
    count = AVERAGING.block_count
    return BlockHistory(backend.zeros(count, 1) + x, backend.zeros(count), backend.zeros(count))


def merge_means(backend: Backend, a: WeightedMean, b: WeightedMean) -> WeightedMean:
    weight = a.weight + b.weight
    fraction = backend.safe_divide(b.weight, weight)
    return WeightedMean(
        a.prox_input + fraction * (b.prox_input - a.prox_input),
        a.step_size + fraction * (b.step_size - a.step_size),
        weight,
    )


def append_block(backend: Backend, history: BlockHistory, block: WeightedMean) -> BlockHistory:
    concat, zero = backend.xp.concat, backend.zeros(1)
    return BlockHistory(
        concat((history.prox_inputs[1:], block.prox_input[None])),
        concat((history.step_sizes[1:], zero + block.step_size)),
        concat((history.weights[1:], zero + block.weight)),
    )


def compute_tail_mean(backend: Backend, history: BlockHistory, max_weight: Scalar) -> WeightedMean:
    """Return the mean of the suffix of `history` that has the smallest standard error.

    Blocks of the initial transient have a large variance, so this excludes them (White's marginal
    standard error rule). The suffix is one block, or holds at most `max_weight` samples.
    """
    xp, latest, count = backend.xp, history.prox_inputs[-1], AVERAGING.block_count
    offsets = history.prox_inputs - latest
    tails = backend.asarray(np.triu(np.ones((count, count)))) * history.weights  # one in each row
    tail_weights, degrees_of_freedom = tails.sum(-1), xp.sign(tails).sum(-1) - 1
    tails = tails / tail_weights[:, None]
    gram = offsets @ offsets.T
    variances = tails @ gram.diagonal() - ((tails @ gram) * tails).sum(-1)
    safety_factors = AVERAGING.variance_safety_factor ** (1 / degrees_of_freedom)
    errors = variances / degrees_of_freedom * safety_factors
    errors = xp.where((errors < math.inf) & (tail_weights <= max_weight), errors, math.inf)
    coefficients = tails[backend.select(errors.min() < math.inf, xp.argmin(errors), count - 1)]
    return WeightedMean(
        latest + coefficients @ offsets,
        backend.dot(coefficients, history.step_sizes),
        backend.dot(history.weights, xp.sign(coefficients)),
    )


def compute_increment_correlation(backend: Backend, history: BlockHistory) -> Scalar:
    """Return the cosine between the last two increments of the block means.

    It is about -1/2 for independent blocks, 1/4 for a random walk, and 1 during a transient.
    """
    first, second, third = (history.prox_inputs[k] for k in (-3, -2, -1))
    earlier, later = second - first, third - second
    return backend.safe_divide(
        backend.dot(earlier, later), backend.norm(earlier) * backend.norm(later)
    )
