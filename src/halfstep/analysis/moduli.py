"""The constants that the theorems assume: Lipschitz, strong monotonicity, noise."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.linalg import norm

from .. import checks
from ..backend import Array, Tree
from .pairs import SamplePairs, sample_pairs
from .probe import Probe, ignore_float_errors, require_finite
from .spectrum import compute_modulus, compute_spectral_norm

CONFIRMATION_SAMPLE_COUNT = 200  # independent samples that test a stochastic operator's witness
MAX_CHORD_HALVINGS = 50  # reduces the chord's length to about float64's precision


@dataclass(frozen=True, repr=False, eq=False)
class Constants:
    """The constants of an operator on its domain.

    Attributes:
        lipschitz: The largest |V(y) - V(z)| / |y - z|.
        modulus: The least <V(y) - V(z), y - z> / |y - z|². Positive if V is strongly monotone,
            and negative if it is not monotone. A value within rounding of zero is zero.
        kind: "exact"; "bounds" from samples, where the true lipschitz is at least and the true
            modulus at most what is given; or "estimates", for a stochastic operator.
        witness: If V is not monotone, points y, z of the domain with <V(y) - V(z), y - z> < 0.
    """

    lipschitz: float
    modulus: float
    kind: Literal["exact", "bounds", "estimates"]
    witness: tuple[Tree, Tree] | None = None

    @property
    def monotone(self) -> bool | None:
        """None if undecided: samples can refute monotonicity, but never establish it."""
        return False if self.modulus < 0 else True if self.kind == "exact" else None

    def __repr__(self) -> str:
        lipschitz_relation, modulus_relation = {
            "exact": ("=", "="),
            "bounds": (">=", "<="),
            "estimates": "~~",
        }[self.kind]
        return (
            f"lipschitz {lipschitz_relation} {self.lipschitz:.6g}, "
            f"modulus {modulus_relation} {self.modulus:.6g} "
            f"({'sampled ' * (self.kind != 'exact')}{self.kind})"
        )


@ignore_float_errors
def constants(
    operator: Any,
    x: Tree,
    *,
    domain: Any = None,
    radius: float | None = None,
    args: Any = (),
    rng: Any = 0,
) -> Constants:
    """Measure the Lipschitz constant and the modulus of strong monotonicity on the domain.

    They are exact for an `Affine` operator, and sampled for any other. A `Stochastic` one is given
    the same random numbers at every point, which cancels additive noise.

    Args:
        operator: V, as for `solve`.
        x: The point around which samples are taken.
        domain: The set X. None is the whole space.
        radius: The largest distance of a sample from x, by default max(|x|, 1).
        args: Extra arguments for the operator.
        rng: A seed or NumPy generator for the sample points.

    Returns:
        The two constants, whether they are exact, and a witness if V is not monotone.

    Examples:
        >>> import halfstep as hs
        >>> hs.analysis.constants(hs.Affine([[3, 4], [-4, 3]]), [0, 0])
        lipschitz = 5, modulus = 3 (exact)
    """
    probe = Probe(operator, x, args=args, domain=domain, rng=rng, allow_noise=True)
    radius = probe.sampling_radius if radius is None else checks.require_positive("radius", radius)
    return compute_exact_constants(probe) or estimate_constants(probe, sample_pairs(probe, radius))


def compute_exact_constants(probe: Probe) -> Constants | None:
    if probe.matrix is None:
        return None
    # If the hull basis is too large to compute, use the constants of the whole space.
    basis = probe.identity if probe.hull_basis is None else probe.hull_basis
    lipschitz, eigenpair = compute_spectral_norm(probe.matrix, basis), compute_modulus(probe, basis)
    if lipschitz is None or eigenpair is None:
        return None
    modulus, direction = eigenpair
    if modulus >= 0:
        return Constants(lipschitz, modulus, "exact")
    if probe.hull_basis is None:
        return None
    first, second = find_chord(probe, direction)
    return Constants(
        lipschitz, modulus, "exact", (probe.export_point(first), probe.export_point(second))
    )


def find_chord(probe: Probe, direction: Array) -> Array:
    """Return two points of the domain whose difference is along a direction of its hull."""
    if probe.bounds is not None:
        interior_point = probe.project_neighbors(
            probe.projected_x, probe.sampling_radius, np.ones((1, probe.n))
        ).mean(axis=0)
    else:  # the mean of points that span the hull lies in the relative interior
        interior_point = probe.project_neighbors(probe.projected_x, probe.block_scales).mean(axis=0)
    step = probe.sampling_radius
    for _ in range(MAX_CHORD_HALVINGS):
        endpoints = probe.project_neighbors(interior_point, step, [direction])
        if norm(endpoints[0] - endpoints[1] - 2 * step * direction) <= probe.eps**0.5 * step:
            break
        step /= 2
    return endpoints


def estimate_constants(probe: Probe, pairs: SamplePairs) -> Constants:
    kind: Literal["bounds", "estimates"] = "estimates" if probe.is_stochastic else "bounds"
    if not pairs.endpoints:  # the domain is one point
        return Constants(0.0, 0.0, kind)
    # Each ratio is relaxed by its rounding error, so that it remains a valid bound.
    lipschitz = max(0.0, float((pairs.lipschitz_ratios - pairs.errors).max()))
    worst_index = int(np.argmin(pairs.curvatures + pairs.errors))
    modulus, error = float(pairs.curvatures[worst_index]), float(pairs.errors[worst_index])
    if probe.is_stochastic and modulus < -error:  # possibly sampling error
        modulus = min(0.0, _bound_mean_curvature(probe, pairs, worst_index))
    if modulus >= -error:
        return Constants(lipschitz, modulus + error if modulus > error else 0.0, kind)
    first, second = (
        probe.export_point(endpoint.point) for endpoint in pairs.endpoints[worst_index]
    )
    return Constants(lipschitz, modulus + error, kind, (first, second))


def _bound_mean_curvature(probe: Probe, pairs: SamplePairs, index: int) -> float:
    """Return a pair's mean curvature over independent samples, plus four standard errors."""
    (y, _), (z, _) = pairs.endpoints[index]
    scaled_displacement = pairs.signs * (y - z) / pairs.lengths[index] ** 2
    changes = (
        probe.draw_sample(y, k) - probe.draw_sample(z, k) for k in range(CONFIRMATION_SAMPLE_COUNT)
    )
    curvatures = np.array([change @ scaled_displacement for change in changes])
    return float(curvatures.mean() + 4 * curvatures.std() / CONFIRMATION_SAMPLE_COUNT**0.5)


@ignore_float_errors
def noise_variance(
    operator: Any, x: Tree, *, samples: int = 1000, args: Any = (), rng: Any = 0
) -> float:
    """Estimate the variance of a stochastic operator at x.

    Args:
        operator: A `Stochastic` operator.
        x: The point at which it is sampled.
        samples: The number of samples, at least 2.
        args: Extra arguments for the operator.
        rng: A seed or NumPy generator.

    Returns:
        An unbiased estimate of E|sample - V(x)|², summed over all entries.

    Examples:
        >>> import halfstep as hs
        >>> noisy = hs.Stochastic(lambda x, rng: x + rng.standard_normal(x.shape))
        >>> round(hs.analysis.noise_variance(noisy, [0, 0, 0]))
        3
    """
    probe = Probe(operator, x, args=args, domain=None, rng=rng, allow_noise=True)
    return estimate_moments(probe, checks.require_integer("samples", samples, 2))[1]


def estimate_moments(probe: Probe, sample_count: int) -> tuple[Array, float]:
    """Return the mean and the variance of independent samples, by Welford's recurrence."""
    x, mean, squared_deviation_sum = probe.projected_x, np.zeros(probe.n), 0.0
    for count in range(1, sample_count + 1):
        sample = probe.draw_sample(x, count) if probe.is_stochastic else probe.evaluate_operator(x)
        deviation = require_finite("the operator's value at x", sample) - mean
        mean += deviation / count
        squared_deviation_sum += float(deviation @ (sample - mean))
    return mean, squared_deviation_sum / (sample_count - 1)
