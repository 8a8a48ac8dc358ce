"""Gradients of NumPy functions by fourth-order differences, without leaving the domain."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, Layout, Scalar
from ..backend.segments import compute_block_means
from .interrupts import poll_interrupt

# Stencil offsets, in steps, and the weights of the derivative. Row 0 is one-sided, row 1 central.
OFFSETS = np.array([[0, 1, 2, 3, 4], [1, -1, 2, -2, 0]])
WEIGHTS = np.array([[-25, 48, -36, 16, -3], [8, -8, -1, 1, 0]]) / 12
STEP_RATIO = 3.7  # between trial steps; not an integer, so that their rounding errors differ
MAX_STEP_TRIALS = 24  # in each direction
# The error estimate compares steps h and 0.57 h. A fourth-order formula then changes by
# 1 - 0.57 ** 4 = 0.89 of its truncation error, which the safety factor more than restores.
COMPARISON_STEP_FACTOR = 0.57
ERROR_SAFETY_FACTOR = 1.2
ROUNDING_DOMINANCE = 5  # an error within this factor of its rounding part shows no truncation


class BlockFunction(NamedTuple):
    """V[span] is the gradient of `function`, which takes x[span] alone and may overwrite it."""

    span: slice
    function: Callable[[Array], Scalar]


class GradientEstimate(NamedTuple):
    derivatives: Array
    rounding_error: Array  # the error due to rounding of the function values


class FiniteDifferences:
    """`geometry` is the domain's, or None. x0 determines the steps until `refine_steps` runs."""

    def __init__(self, layout: Layout, geometry: Any, x0: Array) -> None:
        self.layout, self.geometry = layout, geometry
        self.bounds = (-np.inf, np.inf) if geometry is None else geometry.bounds
        # Below the textbook eps ** (1 / 5), as f may be nonlinear on a much smaller scale than x.
        self.relative_step: Any = 0.9 * layout.eps**0.25
        self.min_steps = self.relative_step * np.where(x0 == 0, 1, np.minimum(abs(x0), 1))
        self.resolution = 0.0  # the lowest set bit of the last nonzero differences

    @cached_property
    def block_indices(self) -> Array:
        return self.geometry.get_block_indices(self.layout.size)

    def compute_gradient(self, block_functions: Sequence[BlockFunction], x: Array) -> Array:
        estimate = self._estimate_gradient(block_functions, x, self._compute_steps(x), 1.0)
        return estimate.derivatives.astype(x.dtype)

    def estimate_error(self, block_functions: Sequence[BlockFunction], x: Array) -> Array:
        """Estimate each entry's error: the change when the step is shortened, plus rounding."""
        return self._estimate_step_errors(block_functions, x, self._compute_steps(x))[0]

    def refine_steps(
        self,
        block_functions: Sequence[BlockFunction],
        x: Array,
        target_error: float,
        is_start: bool = False,
    ) -> bool:
        """Search for steps with an error below `target_error`. Return whether any step changed.

        High curvature requires short steps, and a large constant term requires long ones.
        """
        initial_steps = steps = self._compute_steps(x)
        best_error, rounding_error = map(
            self._average_block_errors, self._estimate_step_errors(block_functions, x, steps)
        )
        # At a zero of f, shorter steps reduce the rounding error too, but suit no other point.
        is_rounding = (best_error <= ROUNDING_DOMINANCE * rounding_error) & (best_error < np.inf)
        max_step = 0.4 * max(1.0, abs(x).max())
        shortest_steps = self._compute_shortest_steps(x)
        for factor in (STEP_RATIO, 1 / STEP_RATIO):
            trial_steps, is_searching = initial_steps, ~(is_rounding & is_start) | (factor > 1)
            for _ in range(MAX_STEP_TRIALS):
                trial_steps = trial_steps * factor
                is_in_range = trial_steps < max_step if factor > 1 else trial_steps > shortest_steps
                is_searching &= is_in_range & (best_error > target_error)
                if not is_searching.any():
                    break
                error, _ = self._estimate_step_errors(
                    block_functions, x, np.where(is_searching, trial_steps, steps)
                )
                error = self._average_block_errors(error)
                is_better = is_searching & (error < best_error / 2)
                steps = np.where(is_better, trial_steps, steps)
                best_error = np.where(is_better, error, best_error)
                # For a step that is much too long, the error need not decrease monotonically.
                is_searching &= (error < 4 * best_error) | (factor < 1)
        is_changed = steps != initial_steps
        self.min_steps = np.where(is_changed, steps, self.min_steps)
        # A short step at an entry near zero says nothing about the step at a larger one.
        is_shortened = steps < self.relative_step * abs(x)
        self.relative_step = np.where(is_shortened, steps / (abs(x) + (x == 0)), self.relative_step)
        return bool(is_changed.any())

    def _compute_steps(self, x: Array) -> Array:
        steps = np.maximum(self.relative_step * abs(x), self.min_steps)
        return steps if self.bounds else np.maximum(steps, self._compute_shortest_steps(x))

    def _compute_shortest_steps(self, x: Array) -> Array:
        """A shorter step is lost in the rounding of x, or of the projection of its block."""
        return 1e3 * self.layout.eps * self._average_block_errors(abs(x))

    def _estimate_step_errors(
        self, block_functions: Sequence[BlockFunction], x: Array, steps: Array
    ) -> tuple[Array, Array]:
        """Return the whole error, and its part that is due to rounding."""
        (derivatives, rounding_error), (short_step_derivatives, _) = (
            self._estimate_gradient(block_functions, x, steps, s)
            for s in (1, COMPARISON_STEP_FACTOR)
        )
        with np.errstate(invalid="ignore"):
            error = ERROR_SAFETY_FACTOR * abs(derivatives - short_step_derivatives) + rounding_error
        return np.where(np.isnan(error), np.inf, error), rounding_error

    def _average_block_errors(self, errors: Array) -> Array:
        """Average over each block: its errors are coupled, so its steps must change together."""
        return errors if self.bounds else compute_block_means(errors, self.block_indices)

    def _estimate_gradient(
        self, block_functions: Sequence[BlockFunction], x: Array, steps: Array, step_factor: float
    ) -> GradientEstimate:
        estimate = self._differentiate_along_axes if self.bounds else self._fit_projected_gradient
        with np.errstate(all="ignore"):
            return estimate(block_functions, x, steps, step_factor)

    def _differentiate_along_axes(
        self, block_functions: Sequence[BlockFunction], x: Array, steps: Array, step_factor: float
    ) -> GradientEstimate:
        lower_distance, upper_distance = x - self.bounds[0], self.bounds[1] - x
        is_central = np.minimum(lower_distance, upper_distance) > 2.01 * steps
        max_distance = np.maximum(lower_distance, upper_distance)
        one_sided_steps = np.minimum(steps, max_distance / 4.01) * np.where(
            upper_distance < lower_distance, -1, 1
        )
        steps = (x + step_factor * np.where(is_central, steps, one_sided_steps)).astype(x.dtype) - x
        stencils = is_central.astype(int)
        sample_points = (x[:, None] + steps[:, None] * OFFSETS[stencils]).tolist()
        values: list[list[Scalar]] = []
        sample_counts, all_indices = (5 - stencils).tolist(), range(len(x))
        for span, function in block_functions:
            x_block = x[span]
            for k, index in enumerate(all_indices[span]):
                poll_interrupt()
                samples = []
                for coordinate in sample_points[index][: sample_counts[index]]:
                    point = x_block.copy()
                    point[k] = coordinate
                    samples.append(function(point))
                values.append(samples + samples[: 5 - len(samples)])
        indices = np.concatenate([np.arange(len(x))[span] for span, _ in block_functions])
        steps = np.where(steps == 0, np.inf, steps)[indices]  # an entry with equal bounds
        derivatives, rounding_error = self._apply_stencils(values, stencils[indices])
        return GradientEstimate(derivatives / steps, rounding_error / abs(steps))

    def _fit_projected_gradient(
        self, block_functions: Sequence[BlockFunction], x: Array, steps: Array, step_factor: float
    ) -> GradientEstimate:
        """Fit the gradient to derivatives along projected axes, which span the feasible steps."""
        derivatives, rounding_error = np.zeros((2, len(x)))
        for span, function in block_functions:
            for block, directions, stencils in self._find_feasible_directions(x, steps, span):
                values: list[list[Scalar]] = []
                for direction, stencil in zip(directions, stencils, strict=True):
                    poll_interrupt()
                    points = np.tile(x[span], (5 - stencil, 1))
                    points[:, block - span.start] += (
                        step_factor * OFFSETS[stencil, : 5 - stencil, None] * direction
                    )
                    samples = [function(point) for point in points]
                    values.append(samples + samples[:stencil])
                directional_derivatives, value_error = self._apply_stencils(
                    values, np.array(stencils)
                )
                pseudoinverse = np.linalg.pinv(
                    np.array(directions) / steps[block], self.layout.eps**0.4
                )
                block_steps = step_factor * steps[block]
                derivatives[block] = pseudoinverse @ directional_derivatives / block_steps
                rounding_error[block] = np.sqrt(pseudoinverse**2 @ value_error**2) / block_steps
        indices = np.concatenate([np.arange(len(x))[span] for span, _ in block_functions])
        return GradientEstimate(derivatives[indices], rounding_error[indices])

    def _find_feasible_directions(
        self, x: Array, steps: Array, span: slice
    ) -> list[tuple[Array, list[Array], list[int]]]:
        """Return each block of the domain, with feasible directions and their stencil indices."""
        block_indices = self.block_indices[span]
        order = np.argsort(block_indices, kind="stable")
        blocks = np.split(span.start + order, np.flatnonzero(np.diff(block_indices[order])) + 1)
        block_directions: list[tuple[Array, list[Array], list[int]]] = [
            (block, [], []) for block in blocks
        ]
        for k in range(max(map(len, blocks))):  # one projection covers every block's k-th axis
            poll_interrupt()
            indices, axis = [block[k] for block in blocks if k < len(block)], np.zeros_like(x)
            axis[indices] = 4 * steps[indices]
            points = [
                self.geometry.prox(x + offset, self.layout.backend.tiny) for offset in (axis, -axis)
            ]
            for block, directions, stencils in (
                item for item in block_directions if k < len(item[0])
            ):
                forward, backward = ((point[block] - x[block]) / 4 for point in points)
                is_central = (
                    abs(forward + backward).max() <= 8 * self.layout.eps * abs(x[block]).max()
                )
                directions += [forward] if is_central else [forward, backward]
                stencils += [1] if is_central else [0, 0]
        return block_directions

    def _apply_stencils(self, samples: list[list[Scalar]], stencils: Array) -> GradientEstimate:
        """Return the derivatives for a step of 1, from five samples each."""
        values: Array = np.array(samples)
        changes = (values - values[:, :1]).astype(float)
        # After cancellation, a value keeps the coarse resolution of its terms, and may be constant.
        resolutions = _compute_lowest_set_bits(changes).min(axis=1)
        if (min_resolution := resolutions.min()) < np.inf:
            self.resolution = float(min_resolution)
        value_error = np.finfo(values.dtype).eps * abs(values).max(axis=1)
        value_error = np.maximum(
            value_error, np.where(resolutions < np.inf, resolutions, self.resolution)
        )
        return GradientEstimate(
            (changes * WEIGHTS[stencils]).sum(axis=1), value_error * np.where(stencils, 0.5, 2)
        )


def _compute_lowest_set_bits(numbers: Array) -> Array:
    """Return the value of each number's lowest set bit, or infinity for zero."""
    fractions, exponents = np.frexp(numbers)
    significands = np.ldexp(fractions, 53).astype(np.int64)
    return np.where(
        significands == 0, np.inf, np.ldexp(significands & -significands, exponents - 53)
    )
