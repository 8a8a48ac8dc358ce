"""The state of `StochasticPEG`, grouped by how often each part changes."""

import math
from typing import NamedTuple

from ...backend import Array, Scalar
from ..loop import AlgorithmState
from .averaging import BlockHistory, WeightedMean
from .estimator import RecursiveEstimator
from .lipschitz import JacobianEstimate
from .settings import AVERAGING


class Batch(NamedTuple):
    value_sum: Array
    sample_count: Scalar
    difference: Array  # of its first draw between the previous point and this one, if evaluated


class IterateState(NamedTuple):
    """The part that changes in every step."""

    iterations: Scalar
    calls: Scalar
    step_norm: Scalar
    base: Array
    leading: Array  # the point at which `batch` is sampled
    previous_leading: Array
    anchor: Array  # an exponential moving average of the leading states
    batch: Batch
    estimator: RecursiveEstimator
    block: WeightedMean
    variance_sum: Scalar  # of the estimator's `sample_variance`, over the samples of the block
    deferred_sum: Array  # what was clipped from outlying batches, and is still to be applied


class StepParameters(NamedTuple):
    """The part that changes at a probe or at the end of a block."""

    batch_size: Scalar  # a real number, so that it can grow from 1 by small factors
    block_length: Scalar  # in samples
    max_step_size: Scalar  # applies where the Lipschitz estimate is too small to limit the step
    jacobian: JacobianEstimate
    reference_norm: Scalar  # of a batch mean, at the latest probes
    probe_iteration: Scalar = 0  # of the latest probe
    probe_interval: Scalar = 1.0
    sample_variance: Scalar = 0.0  # over the last block
    step_size: Scalar = 0.0
    max_sample_step_size: Scalar = math.inf  # bounds step_size / batch_size, after growth
    min_batch_size: Scalar = 1.0
    has_outliers: Scalar = False  # whether any batch has been clipped
    is_recursive: Scalar = False  # if so, each batch's first draw is evaluated at two points

    @property
    def anchor_weight(self) -> Scalar:
        step_count = self.block_length / (AVERAGING.anchor_block_divisor * self.batch_size)
        return 1 / (AVERAGING.min_anchor_step_count + step_count)


class BestPoint(NamedTuple):
    """The point to return to after growth: the start, or the latest stationary average."""

    mean: WeightedMean
    start: WeightedMean
    value_norm: Scalar  # of a sample there
    jacobian: JacobianEstimate
    step_size: Scalar  # for each sample
    is_attracting: Scalar  # if not, shorter steps would not keep the iterates near it
    return_count: Scalar = 0


class StochasticState(NamedTuple):
    iterate: IterateState
    parameters: StepParameters
    block_start: Array  # the base state at the start of the block
    history: BlockHistory
    tail_mean: WeightedMean
    start_size: Scalar  # the default x_scale
    best: BestPoint


type State = AlgorithmState[StochasticState]
