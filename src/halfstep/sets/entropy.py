"""The Kullback-Leibler penalty on simplices, and its Euclidean prox."""

import copy
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from ..backend import (
    Array,
    Backend,
    Layout,
    Scalar,
    detach_array,
    is_traced,
    requires_gradient,
    to_numpy,
)
from .base import Geometry, Proximal, RowView, validate_parameter
from .product import Product, map_parts
from .simplex import Simplex

MIN_OMEGA_ARGUMENT = -40.0  # below it, omega(z) equals exp(z) in float64
OMEGA_STEP_COUNT = 3  # Newton steps that take an error of 2% to rounding level
# Newton steps on a simplex's multiplier. About log(length) of them precede quadratic convergence.
MAX_MULTIPLIER_STEP_COUNT = 100
ROUNDING_FACTOR = 16  # times eps and the logarithms' size: the error of log(x / reference)


class Entropy(Proximal):
    """The penalty weight * sum(x * log(x / reference)) on a simplex: the KL divergence.

    It applies to each simplex of the domain. Without a domain, x or each of its blocks is one
    probability simplex.

    Args:
        weight: The temperature, in the operator's units. With `Simplex(axis=...)`, it may hold
            one value for each slice.
        reference: Non-negative weights in the structure of x, which need not add up to 1. A zero
            excludes its entry. The default is uniform.

    Examples:
        >>> import halfstep as hs
        >>> result = hs.solve(lambda x: 0 * x, [0.5, 0.5], penalty=hs.Entropy(0.1, [1, 3]))
        >>> result.x.round(6)
        array([0.25, 0.75])
    """

    def __init__(self, weight: Any, reference: Any = None) -> None:
        self.weight = validate_parameter("weight", weight, minimum=0)
        self.reference = reference
        self._simplex = Simplex()

    def restrict_to_simplex(self, simplex: Simplex) -> Self:
        restricted = copy.copy(self)
        restricted._simplex = simplex
        return restricted

    def split_blocks(self, blocks: Any) -> Product:
        """Return one penalty for each item of the tuple or dict `blocks`."""
        reference = self.reference
        if reference is None:
            return Product(*_as_arguments(map_parts(lambda _: self, blocks)))
        if isinstance(blocks, Mapping):
            is_matching = isinstance(reference, Mapping) and reference.keys() == blocks.keys()
        else:
            is_sequence = isinstance(reference, tuple | list) or getattr(reference, "ndim", 0) > 1
            is_matching = is_sequence and len(reference) == len(blocks)
        if not is_matching:
            raise ValueError(
                f"reference must have an array for each of the {len(blocks)} blocks of x, in the "
                f"same structure; got {reference!r:.80}"
            )
        return Product(*_as_arguments(map_parts(lambda p: Entropy(self.weight, p), reference)))

    def bind(self, layout: Layout) -> Geometry:
        if layout.blocks and self._simplex.axis is None:
            blocks = layout.blocks if layout.keys is None else dict.fromkeys(layout.keys)
            return self.split_blocks(blocks).bind(layout)
        simplex, rows = self._simplex.bind(layout), RowView(layout, self._simplex.axis)
        backend, xp = rows.backend, rows.xp
        weight = rows.convert_slice_parameter("weight", self.weight)
        total = rows.convert_slice_parameter("total", self._simplex.total)
        log_reference = self._bind_log_reference(rows)

        def prox(x: Array, step: Scalar) -> Array:
            size = total + (total == 0)
            step = rows.split_rows(step)[..., :1] if getattr(step, "ndim", 0) else step
            scaled_weight = step * weight / size
            point = _compute_prox(backend, rows.split_rows(x) / size, scaled_weight, log_reference)
            return rows.join_rows(total * point)

        def compute_residual(x: Array, operator_value: Array, fallback: Array) -> Array:
            # An entry that underflows is held by a bound at `tiny`, and has no exact logarithm.
            assert simplex.residual
            fractions = rows.split_rows(x) / (total + (total == 0))
            support = xp.where(fractions > backend.tiny, fractions, 0)
            is_allowed = log_reference > -math.inf
            logits = xp.log(xp.where(support > 0, support, backend.tiny))
            logits = logits - xp.where(is_allowed, log_reference, 0)
            value = rows.split_rows(operator_value) + weight * logits
            value = xp.where(is_allowed | (support > 0), value, math.inf)
            entries = simplex.residual(rows.join_rows(support), rows.join_rows(value), fallback)
            size = xp.max(xp.where(support > 0, abs(logits), 0), axis=-1, keepdims=True)
            rounding = ROUNDING_FACTOR * backend.eps * weight * (1 + size)
            entries = abs(rows.split_rows(entries))
            return rows.join_rows(xp.where(entries <= rounding, 0, entries))

        return Geometry(prox, compute_residual, is_set=False, blocks=simplex.blocks)

    def _bind_log_reference(self, rows: RowView) -> Array:
        if self.reference is None:
            return rows.backend.zeros()
        reference = validate_parameter("reference", self.reference, minimum=0)
        reference = rows.convert_entry_parameter("reference", reference)
        reference = reference + rows.backend.zeros(rows.length)
        largest = rows.xp.max(reference, axis=-1, keepdims=True)
        if not is_traced(largest) and not np.all(to_numpy(largest) > 0):
            raise ValueError("reference must have a positive entry in each simplex, got only zeros")
        return compute_log_weights(rows.xp, reference / largest)


def compute_log_weights(xp: Any, weights: Array) -> Array:
    """Return the logarithm. At zero it is minus infinity, with no warning and no derivative."""
    return xp.where(weights == 0, -math.inf, xp.log(xp.where(weights == 0, 1, weights)))


def _as_arguments(parts: Any) -> tuple[Any, ...]:
    return (parts,) if isinstance(parts, Mapping) else parts


def _compute_prox(backend: Backend, u: Array, weight: Array, log_reference: Array) -> Array:
    """Solve x + weight * log(x / reference) = u - multiplier, with each row of x adding up to 1."""
    xp, is_allowed = backend.xp, log_reference > -math.inf
    weight = xp.where(weight < backend.tiny**0.5, backend.tiny**0.5, weight)
    u = u - detach_array(xp.max(xp.where(is_allowed, u, -math.inf), axis=-1, keepdims=True))
    u = u + weight * xp.where(is_allowed, log_reference, 0)
    constant_u = detach_array(xp.where(is_allowed, u, -math.inf))
    x = _solve_for_multiplier(backend, constant_u, detach_array(weight))
    if not requires_gradient(u):
        return x
    # Newton steps on the change of log(x). They are zero, and give x its first three derivatives.
    logits, logit_change = xp.log(xp.where(x > 0, x, 1)), 0 * x
    input_change = u - detach_array(u) - (weight - detach_array(weight)) * logits
    for _ in range(2):
        current = x * xp.exp(logit_change)
        residual = current - x + weight * logit_change - input_change
        slopes = current / (current + weight)
        multiplier = (current - x - slopes * residual).sum(-1) / slopes.sum(-1)
        logit_change = logit_change - (residual + multiplier[..., None]) / (current + weight)
        logit_change = xp.where(x > 0, logit_change, 0)
    return x * xp.exp(logit_change)


def _solve_for_multiplier(backend: Backend, u: Array, weight: Array) -> Array:
    """Return x with x + weight * log(x) = u - multiplier, whose rows add up to 1.

    The sum is convex and decreasing in the multiplier. So Newton's method converges monotonically
    from the multiplier at which the largest entry is 1.
    """
    xp = backend.xp

    def take_step(state: tuple[Array, Array, Scalar, Scalar]) -> tuple[Any, ...]:
        u, _, _, step_count = state
        omega = _compute_wright_omega(xp, u / weight - xp.log(weight))
        x, slopes = weight * omega, omega / (1 + omega)
        excess = x.sum(-1)[..., None] - 1
        step = excess / slopes.sum(-1)[..., None]
        return u - step, x - slopes * step, (excess > 4 * backend.eps**0.75).any(), step_count + 1

    if is_traced(u):
        from ..backend.jax_arrays import TracedBackend

        backend = TracedBackend(xp, backend.dtype)
    _, x, *_ = backend.while_loop(
        lambda state: state[2] & (state[3] < MAX_MULTIPLIER_STEP_COUNT),
        take_step,
        (u - xp.max(u, axis=-1, keepdims=True) + 1, u, True, 0),
    )
    return xp.where(x < 0, 0, x)


def _compute_wright_omega(xp: Any, z: Array) -> Array:
    """Return the solution w of w + log(w) = z."""
    bounded = xp.where(z < MIN_OMEGA_ARGUMENT, MIN_OMEGA_ARGUMENT, z)
    softplus = xp.logaddexp(bounded, xp.zeros_like(bounded))
    omega = softplus * (1 - xp.log1p(softplus) / (2 + softplus))  # Winitzki's approximation
    for _ in range(OMEGA_STEP_COUNT):
        omega = omega + omega / (1 + omega) * (bounded - xp.log(omega) - omega)
    return omega * xp.exp(xp.where(z < MIN_OMEGA_ARGUMENT, z - MIN_OMEGA_ARGUMENT, 0))
