"""Pairs of feasible points with a large Lipschitz ratio or a small monotonicity ratio."""

from collections.abc import Callable
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import norm

from ..backend import Array
from .probe import Probe

RANDOM_POINT_COUNT = 24  # at distances from radius down to radius / 100
AXIS_COUNT = 4  # coordinates that are perturbed individually
SKETCH_SIZE = 40  # the dimension of a sketch; for n up to this, it is the whole Jacobian


class Sample(NamedTuple):
    point: Array
    value: Array


class SamplePairs:
    """Pairs of samples of `signs` * V and their ratios, without non-finite or coincident pairs."""

    def __init__(self, probe: Probe, pairs: list[tuple[Sample, Sample]], signs: Any) -> None:
        self.signs = signs
        self.has_nonfinite_values = not all(
            np.isfinite(endpoint.value).all() for pair in pairs for endpoint in pair
        )
        measurements = np.array([_measure_pair(*pair) for pair in pairs])
        is_valid = np.isfinite(measurements).all(axis=1) & (
            measurements[:, 0] > 100 * probe.eps * measurements[:, 1]
        )
        self.endpoints = list(compress(pairs, is_valid))
        self.lengths, point_norms, value_norms, self.lipschitz_ratios, self.curvatures = (
            measurements[is_valid].T
        )
        # V may be a small difference of terms as large as its Lipschitz constant times |x|.
        lipschitz_estimate = np.quantile(self.lipschitz_ratios, 0.9) if self.endpoints else 0.0
        self.errors = (
            8
            * probe.relative_error
            * (value_norms + lipschitz_estimate * point_norms)
            / self.lengths
        )


def _measure_pair(a: Sample, b: Sample) -> tuple[Any, ...]:
    displacement, change = a.point - b.point, a.value - b.value
    length, point_norm = norm(displacement), norm(a.point) + norm(b.point)
    value_norm = norm(a.value) + norm(b.value)
    return length, point_norm, value_norm, norm(change) / length, change @ displacement / length**2


def sample_pairs(probe: Probe, radius: float, signs: Any = 1.0) -> SamplePairs:
    """Sample V, with each entry times its sign, within a radius of x.

    Random pairs miss isolated non-monotone directions, so further pairs are aligned with the
    extreme directions of the Jacobian.
    """
    with probe.layout.backend.limit_numpy_threads():
        return SamplePairs(probe, _collect_pairs(probe, radius, signs), signs)


def _collect_pairs(probe: Probe, radius: float, signs: Any) -> list[tuple[Sample, Sample]]:
    def evaluate_signed(point: Array) -> Array:
        return signs * probe.evaluate_operator(point)

    x = probe.projected_x
    points = [
        probe.sample_point(x, distance)
        for distance in radius * np.geomspace(1, 0.01, RANDOM_POINT_COUNT)
    ]
    # A random direction changes each entry by little. These change one entry by the whole radius.
    for axis in probe.rng.permutation(probe.n)[:AXIS_COUNT]:
        points += [*probe.project_neighbors(x, radius, [np.arange(probe.n) == axis])]
    samples = [Sample(point, evaluate_signed(point)) for point in [x, *points]]
    pairs = [*pairwise(samples), *((samples[0], other) for other in samples[2:])]
    # Averaging with the centroid moves a point off the faces, so that both step signs are feasible.
    centroid, step = sum(points) / len(points), radius * probe.relative_error**0.25
    for point in [x, *points[:2], *points[-2:]]:
        anchor = probe.project(0.9 * point + 0.1 * centroid)
        for direction in _find_extreme_directions(
            *sketch_jacobian(probe, evaluate_signed, anchor, step)
        ):
            for length in step, radius / 20:
                first, second = probe.project_neighbors(anchor, length, [direction])
                pairs.append(
                    (Sample(first, evaluate_signed(first)), Sample(second, evaluate_signed(second)))
                )
    return pairs


def sketch_jacobian(
    probe: Probe, operator: Callable[[Array], Array], anchor: Array, step: float
) -> tuple[Array, Array]:
    """Return orthonormal rows that span a Krylov space of the Jacobian, and their images."""
    value, direction = operator(anchor), probe.rng.standard_normal(probe.n)
    basis, images = np.zeros((2, min(probe.n, SKETCH_SIZE), probe.n))
    rank = 0
    for _ in range(2 * len(basis)):
        neighbor = probe.project(anchor + step / norm(direction) * direction)
        displacement, change = neighbor - anchor, operator(neighbor) - value
        # Gram-Schmidt, also applied to the images because V is locally linear.
        length, coefficients = norm(displacement), basis[:rank] @ displacement
        displacement = displacement - coefficients @ basis[:rank]
        if norm(displacement) < length / 2:  # cancellation has cost orthogonality
            correction = basis[:rank] @ displacement
            displacement -= correction @ basis[:rank]
            coefficients += correction
        change = change - coefficients @ images[:rank]
        direction = probe.rng.standard_normal(probe.n)
        if norm(displacement) > 0.01 * step and np.isfinite(change).all():
            basis[rank] = displacement / norm(displacement)
            images[rank] = change / norm(displacement)
            rank += 1
            if rank == len(basis):
                break
            # A random perturbation extends the Krylov space beyond an invariant subspace.
            direction = change + 1e-3 * (norm(change) or 1.0) / norm(direction) * direction
        direction -= (basis[:rank] @ direction) @ basis[:rank]
    return basis[:rank], images[:rank]


def _find_extreme_directions(basis: Array, images: Array) -> list[Array]:
    """Return the directions of maximum gain |Jz| and minimum curvature z'Jz in a sketch."""
    if not (len(basis) and np.isfinite(images @ images.T).all()):
        return []
    max_gain_vector = np.linalg.eigh(images @ images.T)[1][:, -1]
    min_curvature_vector = np.linalg.eigh(basis @ images.T + images @ basis.T)[1][:, 0]
    return [max_gain_vector @ basis, min_curvature_vector @ basis]
