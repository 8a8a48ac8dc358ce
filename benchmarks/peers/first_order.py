"""Adaptive first-order peers. They loop until the operator raises an exception."""

import numpy as np
from numpy.linalg import norm


def _estimate_lipschitz_constant(operator, project, x, value):
    perturbed = project(x - 1e-6 * max(1, norm(x)) * value / norm(value))
    perturbed_value = operator(perturbed)
    return perturbed, perturbed_value, norm(perturbed_value - value) / norm(perturbed - x)


def run_extragradient(operator, project, x):
    """Korpelevich's method with a line search whose step may grow again."""
    value = operator(x)
    step_size = 0.9 / _estimate_lipschitz_constant(operator, project, x, value)[2]
    while True:
        leading = project(x - step_size * value)
        leading_value = operator(leading)
        lipschitz_ratio = step_size * norm(leading_value - value) / norm(leading - x)
        if not lipschitz_ratio <= 0.9:
            step_size /= 2
            continue
        x = project(x - step_size * leading_value)
        value = operator(x)
        step_size *= min(1.2, 0.75 / max(lipschitz_ratio, 1e-300))


def run_golden_ratio(operator, project, previous, phi=1.5):
    """Malitsky's aGRAAL (2020), with his default parameter."""
    previous_value = operator(previous)
    x, value, lipschitz_estimate = _estimate_lipschitz_constant(
        operator, project, previous, previous_value
    )
    step_size, theta, average = phi / (2 * lipschitz_estimate), 1.0, x
    while True:
        with np.errstate(divide="ignore", invalid="ignore"):
            limit = (
                phi
                * theta
                / (4 * step_size)
                * (norm(x - previous) / norm(value - previous_value)) ** 2
            )
        new_step_size = np.fmin((1 / phi + 1 / phi**2) * step_size, limit)
        average = ((phi - 1) * x + average) / phi
        previous, previous_value, x = x, value, project(average - new_step_size * value)
        value, theta, step_size = operator(x), phi * new_step_size / step_size, new_step_size
