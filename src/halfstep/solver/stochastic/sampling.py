"""The mean, the noise and the directional derivatives of V at one point, from new samples."""

from typing import NamedTuple

from ...backend import Array, Backend, Scalar
from .arrays import evaluate_draws, repeat_step
from .functions import StochasticFunctions


class SampleStatistics(NamedTuple):
    operator_value: Array  # the sample mean
    noise: Scalar  # the root mean square distance of one sample from V(x)
    derivatives: tuple[Array, ...]
    standard_errors: tuple[Scalar, ...]  # of the derivatives


class RunningMoments(NamedTuple):
    """Welford's running mean and sum of squared deviations."""

    mean: Array
    squared_deviation_sum: Scalar

    def add_sample(self, backend: Backend, sample_count: Scalar, value: Array) -> "RunningMoments":
        """Include `value`, which `sample_count` already counts."""
        offset = value - self.mean
        increment = backend.dot(offset, offset) * (1 - 1 / sample_count)
        return RunningMoments(
            self.mean + offset / sample_count, self.squared_deviation_sum + increment
        )

    def compute_deviation(self, sample_count: Scalar) -> Scalar:
        return (self.squared_deviation_sum / (sample_count - 1)) ** 0.5


def count_differences(sample_count: Scalar) -> Scalar:
    """Return the draws for the derivatives. They only scale the threshold, so few suffice."""
    return 3 + sample_count // 32


def count_calls(sample_count: Scalar) -> Scalar:
    """Return the operator calls that `sample_operator` makes."""
    return sample_count + 3 * count_differences(sample_count)


def sample_operator(
    backend: Backend,
    functions: StochasticFunctions,
    x: Array,
    directions: tuple[Array, Array],
    draw_offset: Scalar,
    sample_count: Scalar,
) -> SampleStatistics:
    """Average `sample_count` samples at x, and differentiate V along the two `directions`."""
    difference_count = count_differences(sample_count)
    operator, difference_step = functions.operator, backend.eps ** (1 / 3)
    neighbors = [functions.prox(x + difference_step * d, backend.tiny) for d in directions]

    def add_differences(k: Scalar, moments: list[RunningMoments]) -> list[RunningMoments]:
        draw_index = draw_offset + sample_count + k + 1
        draws = [(y, draw_index) for y in (x, *neighbors)]
        value, *others = evaluate_draws(backend, operator, *draws)
        quotients = [(other - value) / difference_step for other in others]
        pairs = zip(moments, quotients, strict=True)
        return [moment.add_sample(backend, k + 1, quotient) for moment, quotient in pairs]

    def add_value(k: Scalar, moments: RunningMoments) -> RunningMoments:
        return moments.add_sample(backend, k + 1, operator(x, draw_offset + k + 1))

    empty = RunningMoments(0 * x, 0.0)
    values = repeat_step(backend, add_value, 0, sample_count, empty)
    derivatives = repeat_step(backend, add_differences, 0, difference_count, [empty, empty])
    return SampleStatistics(
        values.mean,
        values.compute_deviation(sample_count),
        tuple(d.mean for d in derivatives),
        tuple(d.compute_deviation(difference_count) / difference_count**0.5 for d in derivatives),
    )
