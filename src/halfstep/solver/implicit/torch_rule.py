"""A solution's derivative for PyTorch's autograd, and for the transforms of `torch.func`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch

from ...backend import Array, Backend, Scalar, get_backend
from ...backend.autodiff import compute_torch_vjp
from ...backend.torch_arrays import depends_on_other_leaves
from ...backend.torch_modes import use_full_torch_precision
from ...backend.torch_transforms import (
    is_nested_in_forward_mode,
    is_transform_active,
    map_over_batch,
)
from ...linalg import LinearMap, build_nonzero_probe
from ...methods.textbook import Operator, Prox
from .system import (
    MAX_DENSE_SIZE,
    LinearizationPoint,
    SystemStructure,
    build_adjoint_system,
    perturb_point,
    select_linearization_point,
    solve_system,
)

STEP_FACTORS = 1, 1e-2, 1e2  # several, since curvature or rounding may invalidate a difference
DIFFERENCE_RTOL = 0.02  # above the truncation error that the two endpoint slopes leave

_FIRST_ORDER_ONLY = "a solve has only first derivatives in PyTorch; JAX gives higher ones"

type SystemSolver = Callable[[bool, Array], Array]  # (is_transposed, b) -> the solution


def attach_derivative(
    x: Array, success: Scalar, operator: Operator, prox: Prox, dual_size: int
) -> Array:
    if is_nested_in_forward_mode():
        raise NotImplementedError(_FIRST_ORDER_ONLY)
    backend, is_functional = get_backend("x", [x]), is_transform_active()
    leaf = x.detach() if is_functional else x.detach().requires_grad_()
    point = select_linearization_point(
        backend,
        lambda x: operator(x).detach(),
        lambda *arguments: prox(*arguments).detach(),
        x.detach(),
    )
    vjps = []

    def record_vjp(function: Operator, x: Array) -> tuple[Array, LinearMap]:
        vjps.append(compute_torch_vjp(function, x))
        return vjps[-1]

    system = build_adjoint_system(record_vjp, operator, prox, leaf, point, dual_size)
    # A projection outside PyTorch detaches the image, which would hide V's dependencies.
    is_detached = not (is_functional or system.image.requires_grad)
    graph_output = vjps[0][0] if is_detached else system.image
    if not (is_functional or depends_on_other_leaves(graph_output, [leaf])):
        return x

    is_graph_complete = not is_detached and (
        not success or _matches_finite_difference(backend, operator, prox, x, point, *vjps[0])
    )

    @use_full_torch_precision()
    def solve_linearization(is_transposed: bool, b: Array) -> Array:
        if not is_graph_complete:
            raise RuntimeError(
                "autograd does not see how the operator or the projection depends on x, so the "
                "solve has no gradient. Do not detach x, and pass create_graph=True to "
                "torch.autograd.grad"
            )
        matvec = (
            system.adjoint if is_transposed else _transpose_map(backend, system.adjoint, len(b))
        )
        structure = SystemStructure(MAX_DENSE_SIZE, dual_size, is_transposed)
        with torch.no_grad():
            return solve_system(backend, structure, matvec, system, b.detach(), bool(success))

    return ImplicitSolution.apply(graph_output, x.detach(), solve_linearization)


def _transpose_map(backend: Backend, adjoint: LinearMap, size: int) -> LinearMap:
    """The transpose of a linear function is its vector-Jacobian product."""
    u, v = (backend.asarray(build_nonzero_probe(size, variant)) for variant in (0, 1))
    with torch.enable_grad():
        adjoint_u, matvec = compute_torch_vjp(adjoint, u)
    u, adjoint_u, matvec_v = u.detach(), adjoint_u.detach(), matvec(v).detach()
    error = abs(backend.dot(u, matvec_v) - backend.dot(adjoint_u, v))
    if error > backend.eps**0.5 * (backend.norm(matvec_v) + backend.norm(adjoint_u)):
        raise RuntimeError(
            "a solve's forward-mode derivative needs a differentiable backward pass of the "
            "operator and the projection. Use torch.func.grad or jacrev"
        )
    return matvec


class ImplicitSolution(torch.autograd.Function):
    """Has the value x, and the derivative of the image multiplied by the system's inverse."""

    @staticmethod
    def forward(image: Array, x: Array, solve_linearization: SystemSolver) -> Array:
        return x.clone()

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Array) -> None:
        context.save_for_backward(inputs[0])
        context.save_for_forward(inputs[0])
        context.solve_linearization = inputs[2]

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[Array, None, None]:
        return _apply_inverse(context, True, gradient), None, None

    @staticmethod
    def jvp(context: Any, tangent: Array, *_: Any) -> Array:
        return _apply_inverse(context, False, tangent)

    @staticmethod
    def vmap(*_: Any) -> NoReturn:
        """`jacfwd` requires this rule, but PyTorch calls it only for a batch of solves."""
        raise TypeError("a solve cannot run under torch.vmap")


def _apply_inverse(context: Any, is_transposed: bool, b: Array) -> Array:
    solution = map_over_batch(partial(context.solve_linearization, is_transposed), b)
    return _FirstDerivative.apply(solution, b, *context.saved_tensors)


class _FirstDerivative(torch.autograd.Function):
    """Has the value of its first argument, and raises if it is differentiated in any."""

    generate_vmap_rule = True

    @staticmethod
    def forward(value: Array, *dependencies: Array) -> Array:
        return value.clone()

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Array) -> None:
        pass

    @staticmethod
    def backward(context: Any, *_: Array) -> NoReturn:
        raise NotImplementedError(_FIRST_ORDER_ONLY)

    @staticmethod
    def jvp(context: Any, *_: Array) -> NoReturn:
        raise NotImplementedError(_FIRST_ORDER_ONLY)


def _matches_finite_difference(
    backend: Backend,
    operator: Operator,
    prox: Prox,
    x: Array,
    point: LinearizationPoint,
    operator_value: Array,
    vjp: LinearMap,
) -> bool:
    """Compare autograd with a difference: a detached part of V would give a wrong gradient."""
    for step_factor in STEP_FACTORS:
        perturbed = perturb_point(backend, prox, x, step_factor).detach()
        perturbed_value, perturbed_vjp = compute_torch_vjp(operator, perturbed)
        difference = (perturbed_value - operator_value).detach() * (point.offset == 0)
        weights = difference / (backend.norm(difference) or 1.0)
        expected = backend.dot(weights, difference)
        # By the mean value theorem, the difference lies between the two endpoints' predictions.
        first, last = (
            backend.dot(endpoint_vjp(weights).detach(), perturbed - x.detach())
            for endpoint_vjp in (vjp, perturbed_vjp)
        )
        error = max(min(first, last) - expected, expected - max(first, last))
        has_underflowed = step_factor < 1 and expected == 0
        rounding_error = 8 * backend.eps * backend.norm(operator_value.detach())
        if error <= DIFFERENCE_RTOL * expected + rounding_error and not has_underflowed:
            return True
    return False
