"""A solution's derivative as a JAX rule, from which reverse mode and higher orders follow."""

from functools import partial
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from ...backend import MAX_GATHERED_SIZE, Array, Scalar, is_sharded, replicate_array
from ...backend.jax_arrays import TracedBackend, build_traced_backend
from ...backend.manual_axes import collect_varying_axes, mark_as_varying
from ...backend.modes import use_jax_solver_config
from ...backend.staging import TracedFunction, trace_function
from ...linalg import LinearMap
from ...methods.textbook import Operator, Prox
from .system import (
    MAX_DENSE_SIZE,
    RESTART_LENGTH,
    AdjointSystem,
    SystemStructure,
    build_adjoint_system,
    select_linearization_point,
    solve_system,
)


def attach_derivative(
    x: Array, success: Scalar, operator: Operator, prox: Prox, dual_size: int
) -> Array:
    backend, x = build_traced_backend(x), replicate_array(x)
    # A rule sees only its arguments. Tracing makes the arrays in closures explicit arguments.
    functions = (
        trace_function(operator, x, keeps_custom_derivatives=True),
        trace_function(prox, x, 1.0, keeps_custom_derivatives=True),
    )
    max_dense_size = MAX_GATHERED_SIZE if is_sharded((x, functions)) else MAX_DENSE_SIZE
    # A user's custom rules are new functions in each trace, so jit would recompile every time.
    has_custom_derivatives = any(function.has_custom_derivatives for function in functions)
    with use_jax_solver_config():
        return (_attach_jvp_rule if has_custom_derivatives else _attach_jitted)(
            backend, SystemStructure(max_dense_size, dual_size), x, success, functions
        )


def _attach_jvp_rule(
    backend: TracedBackend,
    system_structure: SystemStructure,
    x: Array,
    success: Scalar,
    functions: tuple[TracedFunction, ...],
) -> Array:
    values, structure = jax.tree.flatten(functions)

    def rebuild_functions(values: list[Array]) -> tuple[TracedFunction, TracedFunction]:
        operator, prox = jax.tree.unflatten(structure, values)
        return operator, prox

    @jax.custom_jvp
    def get_solution(x: Array, success: Scalar, values: list[Array]) -> Array:
        return x

    @partial(get_solution.defjvp, symbolic_zeros=True)
    @use_jax_solver_config()
    def compute_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        constant_x, success, values = primals
        x = get_solution(*primals)
        point = select_linearization_point(
            backend, *rebuild_functions(jax.lax.stop_gradient(values)), constant_x
        )
        nonzero_tangents = {
            k: t for k, t in enumerate(tangents[2]) if not isinstance(t, SymbolicZero)
        }

        def compute_image(replacements: dict[int, Array]) -> Array:
            operator, prox = rebuild_functions(
                [replacements.get(k, value) for k, value in enumerate(values)]
            )
            return prox(point.compute_prox_input(x, operator(x + point.offset)), point.step_size)

        _, image_tangent = jax.jvp(
            compute_image, ({k: values[k] for k in nonzero_tangents},), (nonzero_tangents,)
        )
        operator, prox = rebuild_functions(values)
        example = point.next_x  # unlike x, its type has the mesh of sharded data
        has_vjp = operator.has_reverse_derivative(example)
        has_vjp &= prox.has_reverse_derivative(example, 1.0)
        system = build_adjoint_system(
            _compute_vjp if has_vjp else jax.linearize,
            operator,
            prox,
            x,
            point,
            system_structure.dual_size,
            is_transposed=has_vjp,
        )

        @use_jax_solver_config()
        def solve_traced(is_transposed: bool, matvec: LinearMap, b: Array) -> Array:
            matvec, adjoint, next_adjoint = (
                trace_function(f, b) for f in (matvec, system.adjoint, system.next_adjoint)
            )
            traced_system = AdjointSystem(None, adjoint, next_adjoint, system.primal_probe)
            static = backend, system_structure._replace(is_transposed=is_transposed)
            return backend.run_compiled(_solve_in_chunks, static, matvec, traced_system, b, success)

        solve = partial(solve_traced, False)
        if not has_vjp:
            return x, jax.lax.custom_linear_solve(system.adjoint, image_tangent, solve)

        def apply_system(v: Array) -> Array:
            return jax.linear_transpose(system.adjoint, v)(v)[0]

        return x, jax.lax.custom_linear_solve(
            apply_system, image_tangent, solve, partial(solve_traced, True)
        )

    return get_solution(x, backend.xp.asarray(success), values)


_attach_jitted = jax.jit(_attach_jvp_rule, static_argnums=(0, 1))


def _solve_in_chunks(
    static: tuple[TracedBackend, SystemStructure],
    matvec: LinearMap,
    system: AdjointSystem,
    b: Array,
    success: Scalar,
) -> Array:
    (backend, structure), size = static, len(b)
    footprint = 4 * size * (size if size <= structure.max_dense_size else RESTART_LENGTH)
    chunked = backend.map_in_chunks(partial(solve_system, backend, structure), footprint)
    return chunked(matvec, system, b, success)


def _compute_vjp(function: Operator, x: Array) -> tuple[Array, LinearMap]:
    value, vjp = jax.vjp(function, x)
    return value, lambda w: vjp(mark_as_varying(w, collect_varying_axes(value)))[0]
