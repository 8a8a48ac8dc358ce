"""A recursive estimator of V at the iterate, as in SARAH and STORM, with Kalman weights.

One draw evaluated at the old and the new point gives the change of V, free of additive noise. Under
additive noise alone every earlier sample keeps its full weight, and the iterates vary as little as
their mean. If the sample Jacobians differ, the change has an error, and the weight decays to match.
"""

import math
from typing import NamedTuple

from ...backend import Array, Backend, Scalar


class RecursiveEstimator(NamedTuple):
    operator_value: Array
    effective_sample_count: Scalar  # the number of independent samples whose mean is as accurate
    sample_variance: Scalar = 0.0  # estimated from the innovation of the latest batch


def transport_estimate(
    backend: Backend, estimator: RecursiveEstimator, difference: Array, relative_variance: Scalar
) -> RecursiveEstimator:
    """Add a `difference` of V whose variance is `relative_variance` times that of one sample."""
    count = estimator.effective_sample_count
    count = count / (1 + count * relative_variance)
    return RecursiveEstimator(
        estimator.operator_value + difference,
        backend.select(relative_variance < math.inf, count, 0.0),
    )


def add_batch(
    backend: Backend, estimator: RecursiveEstimator, batch_mean: Array, sample_count: Scalar
) -> RecursiveEstimator:
    """Update the estimate with the mean of `sample_count` independent samples."""
    innovation = batch_mean - estimator.operator_value
    total_count = estimator.effective_sample_count + sample_count
    prior_weight = estimator.effective_sample_count / total_count
    variance = (
        backend.dot(innovation, innovation) * sample_count * backend.maximum(0.5, prior_weight)
    )
    return RecursiveEstimator(batch_mean - prior_weight * innovation, total_count, variance)
