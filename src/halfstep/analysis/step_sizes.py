"""The step sizes that the theorems allow, given the constants."""

import math

from .. import checks
from ..methods import METHODS, Decay, Method

# The limits of step_size * lipschitz: the paper's methods, then later ones.
PAPER_STEP_LIMITS = {"eg": 1.0, "peg": 0.5, "og": 0.5, "rg": math.sqrt(2) - 1}
STEP_LIMITS = PAPER_STEP_LIMITS | {"fbf": 1.0, "eg+": 1.0, "dseg": 1.0, "aog": 1 / math.sqrt(6)}
# Measured constants that are equal in exact arithmetic may differ by this relative error.
CONSTANT_TOLERANCE = 1e-3


def step_limit(method: str | Method, lipschitz: float, modulus: float = 0.0) -> float:
    """Return the bound below which a constant step converges on an exact monotone operator.

    Only "fb" uses the modulus. Its bound is 2 modulus / lipschitz², so zero unless V is
    strongly monotone.

    Args:
        method: "fb", "eg", "peg", "og", "rg", "fbf", "eg+", "dseg" or "aog", or such an object.
        lipschitz: The Lipschitz constant of V.
        modulus: The modulus of strong monotonicity of V.

    Returns:
        The upper limit on `step_size`.

    Examples:
        >>> import halfstep as hs
        >>> hs.analysis.step_limit("peg", lipschitz=2)
        0.25
    """
    beta, alpha = _validate_constants(lipschitz, checks.require_non_negative("modulus", modulus))
    name = get_method_name(method)
    if name == "fb":
        return 2 * alpha / beta**2
    if name not in STEP_LIMITS:
        names = ", ".join(map(repr, ["fb", *STEP_LIMITS]))
        raise ValueError(f"method must be one of {names}; got {method!r}")
    return STEP_LIMITS[name] / beta


def get_method_name(method: object) -> str | None:
    if isinstance(method, str):
        return method.lower()
    return next(
        (name for name, registered in METHODS.items() if type(registered) is type(method)), None
    )


def decay_schedule(lipschitz: float, modulus: float, *, gamma: float | None = None) -> Decay:
    """Choose the step sizes of PEG on a noisy, strongly monotone operator.

    The mean squared error is then at most 6 gamma² variance / ((modulus gamma - 1) t) + o(1/t).

    Args:
        lipschitz: The Lipschitz constant of V.
        modulus: The modulus of strong monotonicity of V.
        gamma: A number above 1 / modulus. The default, 2 / modulus, minimizes the bound.

    Returns:
        The schedule gamma / (t + b), with b = 4 lipschitz gamma.

    Examples:
        >>> import halfstep as hs
        >>> hs.analysis.decay_schedule(lipschitz=3, modulus=0.5)
        Decay(gamma=4.0, b=48.0, power=1.0)
    """
    beta, alpha = _validate_constants(lipschitz, checks.require_positive("modulus", modulus))
    gamma = _resolve_gamma(alpha, gamma)
    return Decay(gamma, 4 * beta * gamma)


def local_schedule(
    modulus: float,
    *,
    radius: float,
    field_bound: float,
    variance: float,
    failure: float,
    gamma: float | None = None,
) -> Decay:
    """Choose step sizes that keep noisy PEG near a regular solution s.

    Args:
        modulus: A number with <V(x), x - s> >= modulus |x - s|² within `radius` of s.
        radius: The radius of the neighborhood. The run must start within radius / 4 of s.
        field_bound: An upper bound on |V| in the neighborhood.
        variance: The variance of one sample, as from `noise_variance`.
        failure: The permitted probability that the run leaves the neighborhood.
        gamma: A number above 1 / modulus, by default 2 / modulus.

    Returns:
        The schedule gamma / (t + b).

    Examples:
        >>> import halfstep as hs
        >>> hs.analysis.local_schedule(1, radius=2, field_bound=2, variance=1, failure=0.125)
        Decay(gamma=2.0, b=2304.0, power=1.0)
    """
    alpha = checks.require_positive("modulus", modulus)
    r = checks.require_positive("radius", radius)
    bound = checks.require_positive("field_bound", field_bound)
    variance = checks.require_non_negative("variance", variance)
    gamma, failure = _resolve_gamma(alpha, gamma), checks.require_fraction("failure", failure)
    drift = 4 * (bound**2 + variance + r**2 * variance)
    drift_budget = checks.require_positive("failure", failure) * min(r**2 / 8, r**4 / 16)
    return Decay(gamma, max(2 * alpha * gamma, gamma**2 * drift / drift_budget))


def averaging_step(lipschitz: float, *, variance: float, radius: float, iterations: int) -> float:
    """Return the constant step for the average of noisy PEG on a monotone operator.

    After t iterations, E Err_R <= √2 lipschitz R² / t + (1 + √6) R √(variance / t).

    Args:
        lipschitz: The Lipschitz constant of V.
        variance: The variance of one sample, as from `noise_variance`.
        radius: The radius R around the starting point on which the error is measured.
        iterations: The number of steps t that the run will take.

    Returns:
        min(1 / (√8 lipschitz), R / √(6 variance t)).

    Examples:
        >>> import halfstep as hs
        >>> hs.analysis.averaging_step(1, variance=6, radius=3, iterations=10_000)
        0.005
    """
    deterministic_step = 1 / (math.sqrt(8) * checks.require_positive("lipschitz", lipschitz))
    noise_term = 6 * checks.require_non_negative("variance", variance)
    noise_term *= checks.require_integer("iterations", iterations, 1)
    radius = checks.require_positive("radius", radius)
    return (
        min(deterministic_step, radius / math.sqrt(noise_term))
        if noise_term
        else deterministic_step
    )


def _validate_constants(lipschitz: float, alpha: float) -> tuple[float, float]:
    beta = checks.require_positive("lipschitz", lipschitz)
    if alpha > beta * (1 + CONSTANT_TOLERANCE):
        raise ValueError(f"modulus cannot exceed lipschitz = {beta:g}, got {alpha:g}")
    return beta, alpha


def _resolve_gamma(alpha: float, gamma: float | None) -> float:
    if gamma is None:
        return 2 / alpha
    if checks.require_positive("gamma", gamma) * alpha <= 1:
        raise ValueError(f"gamma must exceed 1 / modulus = {1 / alpha:g}, got {gamma!r}")
    return float(gamma)
