"""The JAX backends: one that runs eagerly, and one whose control flow compiles."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from array_api_compat import is_torch_array

from .arrays import (
    JACOBIAN_BATCH_SIZE,
    Array,
    Scalar,
    detach_array,
    get_namespace,
    is_sharded,
    is_traced,
    is_transformed,
    replicate_array,
    to_numpy,
)
from .base import Backend, T, draw_seed
from .batching import (
    broadcast_over_batch,
    get_active_mask,
    is_true_for_any_member,
    map_in_chunks,
    prevent_fusion,
    use_active_mask,
)
from .manual_axes import collect_varying_axes, mark_as_varying, reject_collectives
from .modes import use_jax_solver_config
from .small_systems import MAX_ELIMINATION_SIZE, solve_small_system
from .staging import trace_function

MAX_RANK_SORT_LENGTH = 12  # entries up to which comparing all pairs is faster than XLA's sort


class JaxBackend(Backend):
    name = "JAX"

    @property
    def is_accelerator(self) -> bool:
        return jax.default_backend() != "cpu"

    def asarray(self, value: Any) -> Array:
        return jnp.asarray(to_numpy(value) if is_torch_array(value) else value, dtype=self.dtype)

    def copy(self, array: Array) -> Array:
        return array

    def export_array(self, array: Array, like: Array) -> Array:
        array = replicate_array(array, like) if is_traced(array) and is_sharded(like) else array
        is_committed = not is_traced(like) and like.committed and not is_traced(array)
        return jax.device_put(array, like.sharding if is_committed else None)

    def promote_precision(self, array: Array) -> Array:
        # Whether float64 exists is the user's setting.
        return array

    def compute_overlaps(self, rows: Array, count: Scalar, vector: Array) -> tuple[Array, Array]:
        # Shapes must not depend on `count`, and slicing the rows would copy them.
        padded = jnp.pad(vector, (0, rows.shape[1] - vector.shape[0]))
        return rows, jnp.where(jnp.arange(rows.shape[0]) < count, rows @ padded, 0)

    def set_row(self, rows: Array, index: Scalar, row: Array) -> Array:
        return rows.at[index].set(row)

    def compute_mean(self, term: Callable[[Array, Scalar], Array], x: Array, count: int) -> Array:
        if not is_traced(x):
            return super().compute_mean(term, x, count)
        return jax.lax.fori_loop(0, count, lambda i, total: total + term(x, i), 0 * x) / count

    def build_matrix(self, apply: Callable[[Array], Array], size: int) -> Array:
        if size <= 2 * JACOBIAN_BATCH_SIZE:  # a loop of two passes is not worth compiling
            return jax.vmap(apply, out_axes=1)(jnp.eye(size, dtype=self.dtype))
        identity = jnp.eye(size + -size % JACOBIAN_BATCH_SIZE, size, dtype=self.dtype)
        return jax.lax.map(apply, identity, batch_size=JACOBIAN_BATCH_SIZE)[:size].T

    def sort_descending(self, rows: Array) -> Array:
        if rows.shape[-1] > MAX_RANK_SORT_LENGTH:
            return super().sort_descending(rows)
        indices = jnp.arange(rows.shape[-1])
        entry, other_entry = rows[..., None], rows[..., None, :]
        is_earlier_tie = (other_entry == entry) & (indices < indices[:, None])
        ranks = ((other_entry > entry) | is_earlier_tie).sum(-1)
        return jnp.where(ranks[..., None, :] == indices[:, None], other_entry, 0).sum(-1)

    def factorize_matrix(self, matrix: Array, diagonal: Array) -> Callable[[Array], Array]:
        factors = jax.scipy.linalg.lu_factor(matrix + jnp.diag(diagonal))
        return functools.partial(jax.scipy.linalg.lu_solve, factors)

    @contextmanager
    def use_float64(self) -> Iterator[Backend]:
        if jax.default_backend() == "tpu":
            yield Backend(np, np.dtype(float))
            return
        with jax.enable_x64():
            yield JaxBackend(self.xp, np.dtype(float))

    def create_generator(self, rng: Any) -> Callable[[Scalar], Any]:
        key = rng if isinstance(rng, jax.Array) and rng.size > 0 else jax.random.key(draw_seed(rng))
        return lambda sample_index: jax.random.fold_in(key, sample_index)

    def apply_function(self, function: Callable[[Array], Array], x: Array) -> Array:
        backend, (traced_function,) = self.trace_functions((function, x))
        if not backend.is_compiled or is_transformed((traced_function, x)):
            return function(x)
        return self.export_array(traced_function.run_on_host(x), x)

    def trace_functions(self, *functions: tuple[Any, ...]) -> tuple[Backend, list[Any]]:
        try:
            traced_functions = [trace_function(*function) for function in functions]
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            if is_traced(detach_array(functions[0][1])):
                raise
            # The user's code branches on values or leaves JAX, so it can only run eagerly.
            return self, [use_jax_solver_config()(function) for function, *_ in functions]
        axes = collect_varying_axes(functions[0][1])
        if axes := axes.union(*(function.code.output_axes for function in traced_functions)):
            # Under shard_map the iterates vary wherever the functions' values do.
            traced_functions = [
                trace_function(function, *(mark_as_varying(jnp.asarray(a), axes) for a in examples))
                for function, *examples in functions
            ]
            for function in traced_functions:
                reject_collectives([op.equation for op in function.code.operations], axes)
        return TracedBackend(self.xp, self.dtype, None, axes), traced_functions


@dataclass(frozen=True)
class TracedBackend(JaxBackend):
    """Scalars are 0-d arrays, and branches and loops become `jax.lax` operations."""

    varying_axes: frozenset[Any] = frozenset()  # under `jax.shard_map`

    is_compiled = has_array_scalars = True
    minimum = staticmethod(jnp.minimum)
    maximum = staticmethod(jnp.maximum)

    def dot(self, a: Array, b: Array) -> Scalar:
        return jnp.sum(a * b)

    def norm(self, vector: Array) -> Scalar:
        # The loop's norms have the scale of x, whose squares neither overflow nor underflow.
        return jnp.sqrt(self.dot(vector, vector))

    def safe_norm(self, vector: Array) -> Scalar:
        return _compute_safe_norm(vector)

    def build_matrix(self, apply: Callable[[Array], Array], size: int) -> Array:
        return super().build_matrix(lambda v: apply(mark_as_varying(v, self.varying_axes)), size)

    def linearize_function(self, function: Callable[..., Any], *point: Array) -> tuple[Any, ...]:
        """For a function that returns (value, extras), return value, derivative and extras."""
        return jax.linearize(function, *self._cast_leaves(point), has_aux=True)

    def solve_linear(self, matrix: Array, columns: Array) -> Array:
        return self.solve_augmented(jnp.concat([matrix, columns], axis=1))

    def solve_augmented(self, augmented: Array) -> Array:
        """Return X with A X = B, given [A, B]. It is not finite if A is singular."""
        size, is_batched = len(augmented), get_active_mask() is not None
        if is_batched and size <= MAX_ELIMINATION_SIZE and not self.is_accelerator:
            return solve_small_system(augmented)
        # Factorizing B together with A saves a permutation and a substitution.
        factors = jax.lax.linalg.lu(augmented)[0]
        return jax.lax.linalg.triangular_solve(factors[:, :size], factors[:, size:], left_side=True)

    def map_in_chunks(self, function: Callable[..., T], footprint: int) -> Callable[..., T]:
        return map_in_chunks(function, footprint)

    def safe_divide(self, a: Scalar, b: Scalar) -> Scalar:
        return jnp.where(a == 0, 0, jnp.divide(a, b))

    def select(self, condition: Scalar, on_true: T, on_false: T) -> T:
        def select_leaf(a: Array, b: Array) -> Array:
            return a if a is b else jnp.where(condition, self._cast_leaves(a), self._cast_leaves(b))

        if isinstance(on_true, tuple) and is_traced(condition):
            # Otherwise each leaf gets a kernel of its own, which repeats the condition's logic.
            condition = prevent_fusion(condition)
        result: T = jax.tree.map(select_leaf, on_true, on_false)
        return result

    def cond(self, condition: Scalar, on_true: Callable[[], T], on_false: Callable[[], T]) -> T:
        result: T = jax.lax.cond(
            condition, lambda: self._cast_leaves(on_true()), lambda: self._cast_leaves(on_false())
        )
        return result

    def run_if(self, condition: Scalar, on_true: Callable[[], T], otherwise: T) -> T:
        if (is_active := get_active_mask()) is None:
            return self.cond(condition, on_true, lambda: otherwise)

        # Under vmap a `cond` on each member's own condition would run both branches.
        def run_branch() -> T:
            with use_active_mask(is_active & condition):
                return self.select(condition, on_true(), otherwise)

        is_needed = is_true_for_any_member(jnp.asarray(is_active & condition))
        return self.cond(is_needed, run_branch, lambda: otherwise)

    def while_loop(
        self, should_continue: Callable[[T], Scalar], body: Callable[[T], T], state: T
    ) -> T:
        is_active = get_active_mask()

        def is_running(state: T) -> Scalar:
            is_running = should_continue(state)
            return is_running if is_active is None else is_active & is_running

        def run_body(state: T) -> T:
            with use_active_mask(None if is_active is None else is_running(state)):
                return self._cast_leaves(body(state))

        state = self._cast_leaves(state)
        if is_active is not None:
            state = broadcast_over_batch(is_running(state), state)
        return jax.lax.while_loop(is_running, run_body, state)

    def run_compiled(self, function: Callable[..., T], static: Any, *arguments: Any) -> T:
        if get_active_mask() is not None:  # a cached trace must not capture the mask
            return self._cast_leaves(function(static, *arguments))
        result: T = _jit_function(function)(self, static, *arguments)
        return result

    def _cast_leaves(self, tree: T) -> T:
        """Give Python numbers a definite type, so that both branches have the same type."""

        def cast_leaf(leaf: Any) -> Array:
            dtype = jnp.result_type(leaf)
            if jnp.issubdtype(dtype, jnp.floating):
                dtype = self.dtype
            return mark_as_varying(jax.lax.convert_element_type(leaf, dtype), self.varying_axes)

        typed: T = jax.tree.map(cast_leaf, tree)
        return typed


@jax.jit
def _compute_safe_norm(vector: Array) -> Scalar:
    """XLA compiles equal kernels once. The barriers keep each caller's operations out of these."""
    vector = prevent_fusion(vector)
    max_magnitude = jnp.max(abs(vector))
    scaled = vector / jnp.where((max_magnitude > 0) & (max_magnitude < jnp.inf), max_magnitude, 1)
    return prevent_fusion(max_magnitude * jnp.sqrt(jnp.sum(scaled * scaled)))


def build_traced_backend(x: Array, *dependencies: Any) -> TracedBackend:
    """Return the backend for compiled code in the dtype of x, on these arrays and pytrees."""
    return TracedBackend(get_namespace(x), x.dtype, None, collect_varying_axes((x, dependencies)))


@functools.cache
def _jit_function(function: Callable[..., Any]) -> Any:
    """Compile one of the library's own functions. User code enters only through its arguments."""

    def run_typed(backend: TracedBackend, static: Any, *arguments: Any) -> Any:
        with use_jax_solver_config():
            return backend._cast_leaves(function(static, *arguments))

    return jax.jit(run_typed, static_argnums=(0, 1))
