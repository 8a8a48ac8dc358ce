"""Combine `domain` and `penalty` into the single prox that the methods use."""

import math
from collections.abc import Mapping
from typing import Any

from .base import Proximal
from .box import Box
from .entropy import Entropy
from .penalties import L1, L1OnSet
from .product import Product, as_proximal, map_parts
from .simplex import Simplex


def resolve_domain(domain: Any, penalty: Any = None) -> Proximal:
    """Return the sum of a set's indicator and a penalty, or raise if its prox is not exact."""
    region = as_proximal("domain", domain)
    if penalty is None:
        return region
    term = as_proximal("penalty", penalty, is_set=False)
    if _is_unconstrained(region) or _is_unconstrained(term):
        return term if _is_unconstrained(region) else region
    if isinstance(region, Product):
        term = term.split_blocks(region.sets) if isinstance(term, Entropy) else term
        if isinstance(term, Product) and _get_block_keys(term) == _get_block_keys(region):
            combined = {
                key: resolve_domain(region.sets[key], term.sets[key])
                for key in _get_block_keys(region)
            }
            return (
                Product(combined)
                if isinstance(region.sets, Mapping)
                else Product(*combined.values())
            )
        if isinstance(term, L1) and isinstance(term.weight, float):
            return resolve_domain(region, map_parts(lambda _: term, region.sets))
    elif isinstance(term, L1) and (region.is_nonnegative or region.commutes_with_shrinkage):
        return L1OnSet(term, region)
    elif isinstance(term, Entropy) and isinstance(region, Simplex):
        return term.restrict_to_simplex(region)
    raise ValueError(
        f"no exact joint prox is known for penalty={term!r:.80} on domain={region!r:.80}. "
        "L1 combines with boxes, simplices and balls centered at 0, and Entropy with simplices; "
        "for any other pair, pass one object whose prox(x, step) covers both as the penalty"
    )


def _get_block_keys(product: Product) -> Any:
    return product.sets.keys() if isinstance(product.sets, Mapping) else range(len(product.sets))


def _is_unconstrained(region: Proximal) -> bool:
    return isinstance(region, Box) and all(
        isinstance(bound, float) and math.isinf(bound) for bound in (region.lower, region.upper)
    )
