"""A Jacobian from finite differences inside the domain, one for each column or product."""

from typing import Any

import numpy as np

from ...backend import Array
from ...linalg import LinearMap
from ...operators.interrupts import poll_interrupt
from ..loop import ProblemFunctions

MIN_FORWARD_FRACTION = 0.9  # a forward step that the projection shortens more may be reversed


def compute_differences_on_box(
    functions: ProblemFunctions, x: Array, operator_value: Array, steps: Array
) -> tuple[Array, Array]:
    """Perturb each entry in the direction in which its bounds allow the longer step.

    Return the Jacobian and the lengths of the steps taken.
    """
    # A box is separable, so all perturbations are projected at once.
    forward, backward = functions.prox(x + steps, 0.0), functions.prox(x - steps, 0.0)
    is_forward = forward - x >= MIN_FORWARD_FRACTION * (x - backward)
    endpoints, values = np.where(is_forward, forward, backward), np.empty((len(x),) * 2)
    for k, endpoint in enumerate(endpoints):
        poll_interrupt()
        perturbed = x.copy()
        perturbed[k] = endpoint
        values[k] = operator_value if endpoint == x[k] else functions.operator(perturbed)
    steps = endpoints - x
    return (values - operator_value).T / np.where(steps == 0, 1, steps), abs(steps)


def compute_projected_differences(
    functions: ProblemFunctions, x: Array, operator_value: Array, steps: Array, cutoff: float
) -> tuple[Array, Array]:
    """As `compute_differences_on_box`, for any set. `cutoff` is the fit's rank tolerance."""
    columns, lengths, oblique_steps = np.empty((len(x),) * 2), np.empty(len(x)), {}
    for k, step in enumerate(steps):
        poll_interrupt()
        perturbation = np.zeros_like(x)
        perturbation[k] = step
        perturbed = functions.prox(x + perturbation, 0.0)
        if perturbed[k] - x[k] < MIN_FORWARD_FRACTION * step:
            backward = functions.prox(x - perturbation, 0.0)
            if abs(backward[k] - x[k]) > abs(perturbed[k] - x[k]):
                perturbed = backward
        displacement = perturbed - x
        lengths[k] = abs(displacement).max()
        columns[k] = functions.operator(perturbed) - operator_value if displacement[k] else 0
        if np.count_nonzero(displacement) > 1:
            oblique_steps[k] = displacement
        elif displacement[k]:
            columns[k] /= displacement[k]
    if oblique_steps and np.isfinite(columns).all():
        # The projection moved these steps off their axes. Fit the columns on their span.
        oblique, M = list(oblique_steps), np.array(list(oblique_steps.values()))
        axial = np.setdiff1d(np.arange(len(x)), oblique)
        rhs = columns[oblique] - M[:, axial] @ columns[axial]
        fit = np.linalg.lstsq(M[:, oblique] / steps[oblique], rhs, rcond=cutoff)[0]
        columns[oblique] = fit / steps[oblique, None]
    return columns.T, lengths


def build_difference_operator(
    evaluate_operator: LinearMap,
    x: Array,
    operator_value: Array,
    bounds: tuple[Array, Array],
    steps: Array,
) -> Any:
    """Return V's Jacobian at x as a `LinearOperator`. A product moves x by up to `steps`."""
    from scipy.sparse.linalg import LinearOperator

    # Differences are taken far enough inside the box that no bound shortens them.
    steps = np.minimum(steps, (bounds[1] - bounds[0]) / 2)
    base = np.clip(x, bounds[0] + steps, bounds[1] - steps)
    base_value = operator_value if np.array_equal(base, x) else evaluate_operator(base)
    inverse_steps = np.where(steps > 0, 1 / steps, 0)

    def apply_jacobian(vector: Array) -> Array:
        if not 0 < (length := abs(vector * inverse_steps).max()) < np.inf:
            return 0 * vector
        return length * (evaluate_operator(np.clip(base + vector / length, *bounds)) - base_value)

    return LinearOperator((len(x),) * 2, apply_jacobian, dtype=float)
