"""From the arguments of `solve` to a `Problem`."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .. import checks
from ..backend import (
    Array,
    Backend,
    Layout,
    Tree,
    build_layout,
    detach_array,
    get_namespace,
    is_transformed,
    replicate_array,
    to_numpy,
)
from ..backend.torch_transforms import reject_batched_tensor
from ..operators import Affine, Oracle
from ..operators.gradient import Gradient, Players, get_players
from ..sets import Box, resolve_domain
from ..sets.base import Proximal
from .counter import CallCounter
from .loop import ProblemFunctions
from .problem import Problem, ProblemSource
from .sparsity import SparsityCache, parse_sparsity

MAX_HOST_SIZE = 1000  # unknowns, up to which JAX's checkpoints leave an accelerator for NumPy


class ProblemStatement(NamedTuple):
    """A problem in the user's terms."""

    operator: Any
    x0: Tree
    args: Any = ()
    domain: Any = None
    penalty: Any = None
    jacobian: Any = None
    constraint_bounds: Array = None  # of the rows whose multipliers are the last entries of x0
    players: Players | None = None  # by default those of the operator
    jac_sparsity: Any = None


def build_problem(
    statement: ProblemStatement, counter: CallCounter, rng: Any = None, warm_x: Tree = None
) -> Problem:
    """Pack x0 into one vector, and bind the operator and the domain to its layout."""
    layout, packed_x0 = build_layout("x0", statement.x0, lambda backend: backend.without_autograd())
    backend, x0 = layout.backend, _require_finite("x0", packed_x0)
    domain = resolve_domain(statement.domain, statement.penalty)
    layout = adopt_problem_labels(layout, statement.operator, domain)
    geometry, operator = domain.bind(layout), statement.operator
    if isinstance(operator, Gradient):
        operator = operator.bind_layout(layout, x0, geometry)
    args = checks.to_argument_tuple(statement.args)
    oracle = Oracle(operator, layout, args, rng)
    functions = ProblemFunctions(oracle.evaluate, geometry.prox, geometry.residual)
    if warm_x is not None:
        x0 = _require_finite("warm_start.x", layout.pack("warm_start.x", warm_x))
    if (constraint_bounds := statement.constraint_bounds) is not None:
        constraint_bounds = backend.asarray(detach_array(constraint_bounds))
    source = ProblemSource(
        layout=layout,
        packed_x0=packed_x0,
        operator=operator,
        unbound_operator=statement.operator,
        args=args,
        domain=domain,
        geometry=geometry,
        oracle=oracle,
        affine=oracle.affine,
        jacobian=statement.jacobian,
        sparsity=SparsityCache(parse_sparsity(statement.jac_sparsity, layout.size)),
        rng=rng,
        step_backend=backend,
        step_functions=functions,
        players=statement.players or get_players(statement.operator),
    )
    return Problem(
        backend=backend,
        counter=counter,
        source=source,
        functions=functions,
        x0=x0,
        bounds=geometry.bounds,
        block_indices=None if geometry.bounds else geometry.get_block_indices(layout.size),
        q=backend.asarray(oracle.affine.q) if oracle.affine else None,
        size=layout.size,
        is_set=geometry.is_set,
        is_separable=bool(geometry.blocks),
        is_stochastic=oracle.is_stochastic,
        split_index=int(layout.blocks[0].size % layout.size) if len(layout.blocks) == 2 else 0,
        dual_size=0 if constraint_bounds is None else len(constraint_bounds),
        constraint_bounds=constraint_bounds,
    )


def adopt_problem_labels(layout: Layout, operator: Any, domain: Proximal) -> Layout:
    """If x0 has no labels, take those of the operator or the domain, so that both must agree."""
    operator_labels = operator.labels if isinstance(operator, Affine) else ()
    return layout.adopt_labels([operator_labels, *domain.iterate_labels()])


def compile_problem(problem: Problem) -> Problem:
    """Return the problem with compiled steps, if it is in JAX arrays and can be traced."""
    x, (operator, prox, residual), source = problem.x0, problem.functions, problem.source
    examples: list[tuple[Any, ...]] = [(operator, x, 0) if problem.is_stochastic else (operator, x)]
    examples += [(prox, x, 1.0), (residual, x, x, x)] if residual else [(prox, x, 1.0)]
    backend, traced = problem.backend.trace_functions(*examples)
    if not backend.is_compiled:
        return problem
    has_tracers, affine = any(function.has_tracers for function in traced), source.affine
    traced = [function.detach_constants() for function in traced]
    if affine and has_tracers:  # under jax.grad alone the values are known
        affine = copy.copy(affine)
        affine.M, affine.q = detach_array(affine.M), detach_array(affine.q)
    source = replace(
        source,
        affine=affine,
        step_backend=backend,
        step_functions=ProblemFunctions(traced[0], traced[1], None),
        has_tracers=has_tracers,
    )
    problem = replace(problem, source=source)
    if not is_transformed((traced, x)):
        if backend.is_accelerator and problem.size > MAX_HOST_SIZE:
            operator, prox = (function.run_jitted for function in traced[:2])
            return replace(problem, functions=ProblemFunctions(operator, prox, residual))
        on_host = [function.run_on_host for function in traced]
        return _convert_to_numpy(problem, *on_host)
    needs_metric = problem.is_separable and not problem.is_set
    return replace(
        _convert_arrays(problem, lambda array: replicate_array(detach_array(array))),
        backend=backend,
        functions=ProblemFunctions(traced[0], traced[1], traced[2] if residual else None),
        traced_eps=problem.eps,
        traced_metric_prox=source.compiled_metric_prox.detach_constants() if needs_metric else None,
    )


def move_steps_to_numpy(problem: Problem) -> Problem:
    """Leave only the user's functions in their own library, if NumPy is faster at this size."""
    if not (convert := problem.backend.get_numpy_converter(problem.size)):
        return problem
    problem = _convert_to_numpy(problem, *(f and convert(f) for f in problem.functions))
    source = replace(problem.source, step_backend=problem.backend, step_functions=problem.functions)
    return replace(problem, source=source)


def _convert_to_numpy(problem: Problem, operator: Any, prox: Any, residual: Any = None) -> Problem:
    problem = _convert_arrays(problem, lambda array: to_numpy(detach_array(array)))
    if problem.bounds:  # NumPy projects on a box faster than any other library's function
        prox, residual = Box(*problem.bounds).bind(build_layout("x0", problem.x0)[0])[:2]
    functions = ProblemFunctions(operator, prox, residual)
    return replace(problem, backend=Backend(np, problem.x0.dtype), functions=functions)


def _convert_arrays(problem: Problem, convert: Any) -> Problem:
    bounds = problem.bounds and (convert(problem.bounds[0]), convert(problem.bounds[1]))
    q, limits = (None if a is None else convert(a) for a in (problem.q, problem.constraint_bounds))
    return replace(problem, x0=convert(problem.x0), bounds=bounds, q=q, constraint_bounds=limits)


def _require_finite(name: str, x: Array) -> Array:
    x = replicate_array(detach_array(x))
    reject_batched_tensor(x)
    if not is_transformed(x) and not get_namespace(x).isfinite(x).all():
        raise ValueError(f"{name} contains NaN or infinity")
    return x
