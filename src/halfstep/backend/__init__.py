"""Array libraries, control flow, and the packing of structures into one vector."""

from .arrays import (
    MAX_GATHERED_SIZE,
    Array,
    Scalar,
    as_real_array,
    detach_array,
    get_namespace,
    is_sharded,
    is_traced,
    is_transformed,
    replicate_array,
    requires_gradient,
    to_numpy,
)
from .base import Backend
from .dispatch import NUMPY_BACKEND, get_backend
from .labels import Labels, align_labels, get_labels, require_labels
from .layout import Layout, Tree, build_layout

__all__ = [
    "MAX_GATHERED_SIZE",
    "NUMPY_BACKEND",
    "Array",
    "Backend",
    "Labels",
    "Layout",
    "Scalar",
    "Tree",
    "align_labels",
    "as_real_array",
    "build_layout",
    "detach_array",
    "get_backend",
    "get_labels",
    "get_namespace",
    "is_sharded",
    "is_traced",
    "is_transformed",
    "replicate_array",
    "require_labels",
    "requires_gradient",
    "to_numpy",
]
