"""Differences of the normal map u -> V(prox(u)) + (u - prox(u)) / step_size.

A change of u moves x within the critical cone, so V is called only in the domain. The product of
the changes in x and in the map is the Lagrangian's curvature, that of the set included.
"""

from dataclasses import dataclass
from typing import NamedTuple

from ...backend import Array, Scalar
from ..problem import Problem
from .settings import SETTINGS


class Sample(NamedTuple):
    prox_input: Array
    x: Array
    operator_value: Array


class Difference(NamedTuple):
    x: Array
    normal_map: Array
    operator_value: Array


@dataclass(frozen=True)
class NormalMap:
    problem: Problem
    step_size: Scalar  # in the variables x / factors
    factors: Array
    difference_steps: Array

    @property
    def step_sizes(self) -> Array:
        return self.step_size * self.factors**2

    @property
    def relative_step(self) -> float:
        return float(self.problem.eps**SETTINGS.step_exponent)

    @property
    def relative_noise(self) -> float:
        """A bound on the rounding error of a difference, relative to the difference."""
        return SETTINGS.noise_factor * self.problem.eps / self.relative_step

    def project(self, prox_input: Array) -> Array:
        problem = self.problem
        metric = problem.to_metric(self.factors**2)
        return problem.get_metric_prox(problem.backend)(prox_input, self.step_size * metric)

    def evaluate(self, prox_input: Array, known: Sample) -> Sample:
        """Call V, unless x is that of `known` or no call is left. Callers check the budget."""
        problem, x = self.problem, self.project(prox_input)
        needs_call = (x != known.x).any() & problem.counter.has_budget(1)
        value = problem.counter.run_if(
            problem.backend, needs_call, lambda: problem.evaluate(x), known.operator_value
        )
        return Sample(prox_input, x, value)

    def measure_length(self, vector: Array) -> Scalar:
        """Return the largest entry, in difference steps."""
        return (abs(vector) / self.difference_steps).max()

    def normalize(self, vector: Array) -> Array:
        """Return the multiple of `vector` that is one difference step long, or zero."""
        length = self.measure_length(vector)
        return vector / (length + (length == 0))

    def compute_displacement(self, base: Sample, change: Array) -> Array:
        """Return the change in x for this change of the prox input."""
        return self._subtract_points(self.project(base.prox_input + change), base)

    def differentiate_prox(self, base: Sample, direction: Array) -> Array:
        displacement = self.compute_displacement(base, self.normalize(direction))
        return self.measure_length(direction) * displacement

    def compute_difference(self, base: Sample, change: Array) -> Difference:
        sample = self.evaluate(base.prox_input + change, base)
        normal_change = (sample.prox_input - base.prox_input) - (sample.x - base.x)
        value_change = sample.operator_value - base.operator_value
        map_change = value_change + normal_change / self.step_sizes
        return Difference(self._subtract_points(sample.x, base), map_change, value_change)

    def _subtract_points(self, x: Array, base: Sample) -> Array:
        """Entries that differ by the prox's rounding error alone have not moved."""
        displacement = x - base.x
        rounding = self.problem.backend.eps * (abs(base.prox_input) + abs(base.x))
        return displacement * (abs(displacement) > 2 * rounding)
