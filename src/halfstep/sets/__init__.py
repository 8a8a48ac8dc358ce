"""Convex sets and penalties. Each defines `prox(x, step)`, which for a set is the projection."""

from .balls import Ball, L1Ball
from .base import Geometry, Mirror, Proximal
from .box import Box, NonNegative
from .cones import PositiveSemidefinite, SecondOrderCone
from .custom import Projection
from .entropy import Entropy
from .linear import AffineSubspace, HalfSpace
from .penalties import L1, L2
from .polyhedron import Polyhedron
from .product import Product
from .resolve import resolve_domain
from .simplex import CappedSimplex, Simplex

__all__ = [
    "L1",
    "L2",
    "AffineSubspace",
    "Ball",
    "Box",
    "CappedSimplex",
    "Entropy",
    "Geometry",
    "HalfSpace",
    "L1Ball",
    "Mirror",
    "NonNegative",
    "Polyhedron",
    "PositiveSemidefinite",
    "Product",
    "Projection",
    "Proximal",
    "SecondOrderCone",
    "Simplex",
    "resolve_domain",
]
