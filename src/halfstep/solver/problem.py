"""A variational inequality over one flat vector, as the solver's parts see it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..backend import Array, Backend, Layout, Scalar, Tree, build_layout, to_numpy
from ..methods import Prox
from ..operators import Affine, Oracle
from ..operators.gradient import Players
from ..sets import Geometry, Proximal
from .loop import Point, ProblemFunctions
from .protocols import BaseProblem
from .sparsity import SparsityCache

_STATIC = {"static": True}


@dataclass(frozen=True)
class ProblemSource:
    """The user's objects behind a problem. A solve under `jax.jit` does not see them."""

    layout: Layout
    packed_x0: Array  # in the user's arrays; results are placed as it is
    operator: Any  # with a gradient bound to the layout
    unbound_operator: Any
    args: tuple[Any, ...]
    domain: Proximal
    geometry: Geometry
    oracle: Oracle
    affine: Affine | None
    jacobian: Callable[..., Any] | None
    sparsity: SparsityCache
    rng: Any
    # What the steps run on. It differs from the problem's own backend if the steps are compiled:
    # checkpoints then work in NumPy, because compiling them would take longer than most solves.
    step_backend: Backend
    step_functions: ProblemFunctions
    has_tracers: bool = False
    players: Players | None = None  # if success requires the second-order conditions

    @cached_property
    def compiled_metric_prox(self) -> Any:
        """The prox of a penalty, traced for a step size that differs between blocks."""
        example = self.geometry.prox, self.packed_x0, self.packed_x0
        return self.step_backend.trace_functions(example)[1][0]

    def bind_with_autograd(self, point: Tree) -> tuple[Layout, Array, Oracle]:
        """Return a layout, the packed point and an oracle, all of which keep autograd history."""
        layout, x = build_layout("x", point, lambda backend: backend.with_autograd())
        return layout, x, Oracle(self.unbound_operator, layout, self.args, 0)

    def get_differentiable_operator(self) -> Callable[[Array], Array]:
        """Return V on the packed vector, for autodiff in the user's library."""
        if self.step_backend.is_compiled:
            return self.step_functions.operator
        return self.bind_with_autograd(self.layout.unpack(self.packed_x0))[2].evaluate

    def export_point(self, x: Array) -> Tree:
        """Return a copy of x in the user's arrays and structure."""
        return self.layout.unpack(self.layout.backend.export_array(x, self.packed_x0))


@dataclass(frozen=True)
class Problem(BaseProblem):
    source: ProblemSource = field(metadata={"eager_only": True})
    functions: ProblemFunctions  # on `backend`; only `evaluate` counts the operator's calls
    x0: Array
    bounds: tuple[Array, Array] | None  # if the domain is a box
    block_indices: Array  # of the blocks that the prox couples; None on a box
    q: Array  # of an affine operator, or None
    size: int = field(metadata=_STATIC)
    is_set: bool = field(metadata=_STATIC)  # False with a penalty
    is_separable: bool = field(metadata=_STATIC)  # whether blocks may have their own step sizes
    is_stochastic: bool = field(metadata=_STATIC)
    split_index: int = field(metadata=_STATIC)  # of the second block if x has two; otherwise 0
    dual_size: int = field(default=0, metadata=_STATIC)  # trailing multipliers of constraints
    constraint_bounds: Array = None  # of those constraints' rows
    traced_eps: float = field(default=0.0, metadata=_STATIC)
    traced_metric_prox: Any = None

    @property
    def eps(self) -> float:
        """The machine epsilon of x or of V(x), whichever is larger."""
        return self.traced_eps or self.source.oracle.eps

    def evaluate(self, x: Array, *sample_index: Scalar) -> Array:
        self.counter.calls += 1
        return self.functions.operator(x, *sample_index)

    def project(self, prox_input: Array, step_size: Scalar = None) -> Point:
        """Return prox(prox_input, step_size); by default the nearest point of the domain."""
        step_size = self.backend.tiny if step_size is None else step_size
        return Point(self.functions.prox(prox_input, step_size), prox_input, step_size, math.inf)

    def broadcast(self, value: Scalar) -> Array:
        """Return a constant vector. It takes no memory, unless it must be sharded like x."""
        if self.backend.is_compiled:
            return value * self.backend.xp.ones_like(self.x0)
        return self.backend.xp.broadcast_to(self.backend.asarray(value), self.x0.shape)

    def norm(self, vector: Array) -> Scalar:
        return self.backend.safe_norm(vector)

    def to_scalar(self, value: Array, kind: type = float) -> Scalar:
        """Return a 0-d array as the backend's scalar: a Python number, unless it is traced."""
        return value if self.backend.is_compiled else kind(value)

    def get_step_functions(self, backend: Backend) -> ProblemFunctions:
        """Return the functions for an algorithm that runs on `backend`."""
        if self.backend.is_compiled:
            return self.functions
        if backend.is_compiled:
            return self.source.step_functions
        return ProblemFunctions(self.evaluate, *self.functions[1:])

    def get_metric_prox(self, backend: Backend) -> Prox:
        """Return the prox on `backend`, for a step size from `to_metric`."""
        if self.backend.is_compiled:
            prox: Prox = self.traced_metric_prox or self.functions.prox
        elif self.is_set or not (self.is_separable and self.source.step_backend.is_compiled):
            prox = self.get_step_functions(backend).prox
        else:
            traced = self.source.compiled_metric_prox
            eager = traced.run_on_host if backend.xp is np else traced.run_jitted
            prox = traced if backend.is_compiled else eager
        return prox

    def to_metric(self, step_sizes: Array) -> Any:
        """Convert a step size for each entry to the form that the prox accepts."""
        if self.is_set:
            return 1.0
        if self.is_separable:
            return self.backend.asarray(step_sizes)
        return step_sizes[0] if self.backend.is_compiled else float(step_sizes[0])

    def get_float64_functions(self) -> ProblemFunctions:
        """Return V and the projection of an eager solve, on float64 NumPy vectors."""

        def convert(function: Callable[..., Array]) -> Callable[..., Array]:
            return lambda x, *_: to_numpy(function(self.backend.asarray(x))).astype(float)

        return ProblemFunctions(convert(self.evaluate), convert(lambda x: self.project(x).x), None)
