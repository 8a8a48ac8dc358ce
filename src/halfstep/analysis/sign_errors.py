"""Find the entries of V whose sign is wrong, as when a maximizer's gradient is not negated."""

from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from ..backend import Array, Layout
from .moduli import estimate_constants
from .pairs import SamplePairs, sample_pairs, sketch_jacobian
from .probe import Probe

MAX_CANDIDATE_COUNT = 6  # candidates that are tested on new samples
MAX_BLOCK_COUNT = 100  # blocks that are tested individually


class SignFlip(NamedTuple):
    name: str  # as the user would index V(x)
    mask: Array


def find_sign_flip(probe: Probe, pairs: SamplePairs) -> SignFlip | None:
    """Return entries whose negation makes V monotone on every sampled pair, or None."""
    # A mean of a few samples need not be monotone, even with the correct signs.
    slack = abs(pairs.curvatures.min()) / 3 if probe.is_stochastic else 0.0
    terms, errors = _compute_curvature_terms(pairs), pairs.errors + slack
    for _ in range(MAX_CANDIDATE_COUNT):
        candidates = _list_candidates(probe.layout, terms, errors)
        if (
            flip := next((f for f in candidates if _restores_monotonicity(f, terms, errors)), None)
        ) is None:
            break
        signs = 1.0 - 2 * flip.mask
        new_pairs = sample_pairs(probe, probe.sampling_radius, signs)
        if estimate_constants(probe, new_pairs).monotone is not False:
            return flip
        terms = terms + _compute_curvature_terms(new_pairs)
        errors = np.concatenate([errors, new_pairs.errors + slack])
    return None


def is_gradient(probe: Probe) -> bool:
    """Whether the Jacobian near x is symmetric, which a min-max problem's is not."""
    points = [probe.sample_point(probe.projected_x, probe.sampling_radius / 2) for _ in range(8)]
    anchor = probe.project(np.mean(points, axis=0))
    step = probe.relative_error**0.5 * probe.sampling_radius
    basis, images = sketch_jacobian(probe, probe.evaluate_operator, anchor, step)
    form = basis @ images.T
    return len(form) > 1 and bool(norm(form - form.T) < probe.relative_error**0.25 * norm(form))


def _compute_curvature_terms(pairs: SamplePairs) -> list[Array]:
    """Return each entry's contribution to each pair's curvature, with V's original signs."""
    return [
        pairs.signs * (a.point - b.point) * (a.value - b.value) / length**2
        for (a, b), length in zip(pairs.endpoints, pairs.lengths, strict=True)
    ]


def _restores_monotonicity(flip: SignFlip, terms: list[Array], errors: Array) -> bool:
    signs = 1.0 - 2 * flip.mask
    return all(row @ signs >= -error for row, error in zip(terms, errors, strict=True))


def _list_candidates(layout: Layout, terms: list[Array], errors: Array) -> list[SignFlip]:
    """Return candidate sign errors, most likely first: the maximizer is usually the last block."""
    indices = np.arange(layout.size)
    flips = [SignFlip("all of V(x)", indices >= 0)]
    keys = layout.keys or range(len(layout.blocks))
    for key, span in list(zip(keys, layout.spans, strict=True))[::-1][:MAX_BLOCK_COUNT]:
        flips.append(SignFlip(f"V(x)[{key!a}]", (span.start <= indices) & (indices < span.stop)))
    prefix = "V(x)" if len(layout.shape) == 1 and not layout.blocks else "V(x), flattened, at "
    if layout.size > 1:
        min_margins = np.full((2, layout.size - 1), np.inf)
        for row, error in zip(terms, errors, strict=True):
            # The curvature with entries k: negated. Negating entries :k gives its opposite.
            curvatures = 2 * row.cumsum()[:-1] - row.sum()
            min_margins = np.minimum(min_margins, [error + curvatures, error - curvatures])
        tail_start, head_stop = 1 + min_margins.argmax(axis=1)
        flips.append(SignFlip(f"{prefix}[{tail_start}:]", indices >= tail_start))
        flips.append(SignFlip(f"{prefix}[:{head_stop}]", indices < head_stop))
    for name, mask in ("1::2", indices % 2 == 1), ("::2", indices % 2 == 0):
        flips.append(SignFlip(f"{prefix}[{name}]", mask))
    return flips
