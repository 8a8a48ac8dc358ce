"""Clipping with error feedback, against heavy tails.

One huge sample would throw the iterate where V is nonlinear or the projection absorbs the step.
The part that is clipped is applied in later steps, so no sample is lost and the mean is unbiased.
"""

from ...backend import Array, Backend, Scalar
from .state import IterateState, StepParameters


def defer_excess(iterate: IterateState, kept_fraction: Scalar) -> IterateState:
    value_sum = iterate.batch.value_sum
    return iterate._replace(
        batch=iterate.batch._replace(value_sum=kept_fraction * value_sum),
        deferred_sum=iterate.deferred_sum + (1 - kept_fraction) * value_sum,
    )


def release_deferred_sum(
    backend: Backend, iterate: IterateState, parameters: StepParameters
) -> tuple[Array, Array]:
    """Return the batch's sum plus at most a typical batch of the deferred sum, and the rest."""
    value_sum, sample_count, _ = iterate.batch
    max_norm, deferred_sum = parameters.reference_norm * sample_count, iterate.deferred_sum
    fraction = backend.minimum(1.0, backend.safe_divide(max_norm, backend.norm(deferred_sum)))
    return value_sum + fraction * deferred_sum, (1 - fraction) * deferred_sum
