"""Turn a Python function into data, so that JAX can reuse compiled code safely.

`jax.jit` keys its cache on a function's identity: a new closure compiles again, and an old one
whose captured value changed returns a stale result. A `TracedFunction` is the function's freshly
traced operations with every constant, Python numbers included, lifted out as an input. Two
functions that differ only in their constants share one compilation.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from .arrays import Array, detach_array, is_traced, replicate_array
from .batching import use_active_mask
from .manual_axes import get_varying_axes, mark_as_varying
from .modes import use_jax_solver_config

# Call primitives that can be inlined, with and without a custom derivative rule, each mapped to the
# parameter that holds its body.
_CUSTOM_DERIVATIVE_CALLS = {"custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_PLAIN_CALLS = {"jit": "jaxpr"}

Slot = tuple[str, int]  # ("argument" | "constant" | "result", index)


class _Operation(NamedTuple):
    equation: Any
    inputs: tuple[Slot, ...]


@dataclass(frozen=True)
class _Code:
    key: Hashable
    output: Slot
    arguments: tuple[tuple[Any, frozenset[Any]], ...]  # the dtype and the varying axes of each
    output_axes: frozenset[Any]
    operations: list[_Operation] = field(compare=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TracedFunction:
    """A function of arrays that returns one array, and can be passed through `jax.jit`."""

    constants: list[Array]
    code: _Code = field(metadata={"static": True})

    @use_active_mask(None)  # the derivative rule of a nested solve is traced in here, and cached
    def __call__(self, *arguments: Any) -> Array:
        typed = (
            mark_as_varying(jax.lax.convert_element_type(argument, dtype), axes)
            for argument, (dtype, axes) in zip(arguments, self.code.arguments, strict=False)
        )
        values = {"argument": list(typed), "constant": self.constants, "result": []}
        for equation, inputs in self.code.operations:
            primitive = equation.primitive
            with equation.ctx.manager:
                result = primitive.bind(
                    *(values[kind][index] for kind, index in inputs),
                    **primitive.get_bind_params(equation.params),
                )
            values["result"].extend(result if primitive.multiple_results else [result])
        kind, index = self.code.output
        return values[kind][index]

    @property
    def has_tracers(self) -> bool:
        return any(map(is_traced, self.constants))

    @property
    def has_custom_derivatives(self) -> bool:
        return any(
            operation.equation.primitive.name in _CUSTOM_DERIVATIVE_CALLS
            for operation in self.code.operations
        )

    def is_differentiable(self, *arguments: Any) -> bool:
        """Whether it has a forward derivative, as callbacks to other libraries do not."""
        try:
            _jitted_jacobian.trace(self, *arguments)
        except (NotImplementedError, TypeError, ValueError):
            return False
        return True

    def has_reverse_derivative(self, *arguments: Any) -> bool:
        """Whether it has a vector-Jacobian product, as a `while_loop` does not."""
        try:
            _jitted_vjp.trace(self.detach_constants(), *map(detach_array, arguments))
        except ValueError:
            return False
        return True

    def detach_constants(self) -> "TracedFunction":
        return TracedFunction(list(map(detach_array, self.constants)), self.code)

    def run_jitted(self, *arguments: Any) -> Array:
        return _jitted_call(self, *arguments)

    def run_on_host(self, *arguments: Any) -> Array:
        """Run the function compiled, from NumPy arrays to a NumPy array."""
        return np.asarray(_jitted_call(self, *arguments))


_jitted_call = jax.jit(TracedFunction.__call__)
_jitted_jacobian = jax.jit(jax.jacfwd(TracedFunction.__call__, argnums=1))
_jitted_vjp = jax.jit(jax.grad(lambda f, *arguments: f(*arguments).sum(), argnums=1))


def trace_function(
    function: Callable[..., Array], *examples: Any, keeps_custom_derivatives: bool = False
) -> TracedFunction:
    # A new lambda defeats JAX's own cache of traces, which is keyed on identity too.
    with use_jax_solver_config():
        traced = jax.make_jaxpr(lambda *arguments: replicate_array(function(*arguments)))(*examples)
    inlined = _PLAIN_CALLS if keeps_custom_derivatives else _PLAIN_CALLS | _CUSTOM_DERIVATIVE_CALLS
    inliner = _JaxprInliner(inlined)
    (output,) = inliner.inline_jaxpr(traced, [("argument", k) for k in range(len(examples))])
    constants, operations = inliner.constants, inliner.operations
    key = tuple((_compute_equation_key(equation), inputs) for equation, inputs in operations)
    arguments = tuple((aval.dtype, get_varying_axes(aval)) for aval in traced.in_avals)
    output_axes = get_varying_axes(traced.out_avals[0])
    return TracedFunction(constants, _Code(key, output, arguments, output_axes, operations))


@dataclass
class _JaxprInliner:
    """Flattens a jaxpr, and the calls in `inlined_calls`, into constants and operations."""

    inlined_calls: dict[str, str]
    constants: list[Array] = field(default_factory=list)
    operations: list[_Operation] = field(default_factory=list)
    result_count: int = 0

    def lift_constant(self, value: Any, variable: Any) -> Slot:
        if not isinstance(value, jax.Array):
            value = np.array(value, variable.aval.dtype)
            value = jax.device_put(value) if value.ndim else value  # once, not at each call
        self.constants.append(value)
        return "constant", len(self.constants) - 1

    def inline_jaxpr(self, closed: Any, inputs: list[Slot]) -> list[Slot]:
        jaxpr = closed.jaxpr
        slots = dict(zip(jaxpr.invars, inputs, strict=True))
        constant_slots = map(self.lift_constant, closed.consts, jaxpr.constvars)
        slots.update(zip(jaxpr.constvars, constant_slots, strict=True))

        def get_slot(atom: Any) -> Slot:
            return self.lift_constant(atom.val, atom) if _is_literal(atom) else slots[atom]

        for equation in jaxpr.eqns:
            input_slots = [get_slot(atom) for atom in equation.invars]
            if body := self.inlined_calls.get(equation.primitive.name):
                output_slots = self.inline_jaxpr(equation.params[body], input_slots)
            else:
                self.operations.append(_Operation(equation, tuple(input_slots)))
                output_slots = [
                    ("result", self.result_count + k) for k in range(len(equation.outvars))
                ]
                self.result_count += len(output_slots)
            slots.update(zip(equation.outvars, output_slots, strict=True))
        return [get_slot(atom) for atom in jaxpr.outvars]


def _is_literal(atom: Any) -> bool:
    # Importing `jax.extend` for its classes would add fields to JAX's configuration. Inside a
    # user's first jitted call, that changes the cache key, and the next call compiles again.
    return hasattr(atom, "val")


def _compute_equation_key(equation: Any) -> Hashable:
    """The context holds settings that change the lowering, such as the random generator's."""
    return equation.primitive, equation.ctx, _compute_structure_key(equation.params)


def _compute_structure_key(value: Any) -> Hashable:
    """Return a key that two parameters share only if they compute the same thing."""
    if hasattr(value, "eqns"):
        return _compute_jaxpr_key(getattr(value, "jaxpr", value), getattr(value, "consts", ()))
    if isinstance(value, dict):
        return _compute_structure_key(sorted(value.items()))
    if isinstance(value, list | tuple):
        return tuple(map(_compute_structure_key, value))
    if isinstance(value, float | complex | np.inexact):  # 0.0 == -0.0, but their bits differ
        return _compute_array_key(value)
    return value if isinstance(value, Hashable) else object()


def _compute_jaxpr_key(jaxpr: Any, constants: Any) -> Hashable:
    variable_indices = {var: k for k, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}

    def get_atom_key(atom: Any) -> Hashable:
        if _is_literal(atom):
            return atom.aval, _compute_array_key(atom.val)
        return atom.aval, variable_indices.setdefault(atom, len(variable_indices))

    body = tuple(
        (_compute_equation_key(eq), tuple(map(get_atom_key, [*eq.invars, *eq.outvars])))
        for eq in jaxpr.eqns
    )
    signature = tuple(map(get_atom_key, [*jaxpr.invars, *jaxpr.outvars]))
    return signature, body, tuple(map(_compute_array_key, constants))


def _compute_array_key(array: Any) -> Hashable:
    if isinstance(array, jax.Array) and jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    array = np.asarray(array)
    return array.dtype, array.shape, array.tobytes()
