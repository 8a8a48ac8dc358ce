"""Derivatives of logit equilibria in the payoffs, the temperature and the reference."""

from collections.abc import Sequence
from dataclasses import replace

from array_api_compat import is_torch_array

from ....backend import Array, build_layout, get_backend, get_namespace
from ....sets import Entropy
from ....solver.implicit import make_differentiable
from ....solver.implicit.batch import attach_batch_derivative
from ..batches.payoffs import move_batch_last, multiply_columns, multiply_rows, restore_batch
from ..derivatives import attach_success, mask_non_finite, replace_solution
from ..problem import Profile
from ..result import GameResult
from .linear import build_logit_system, center_values


def attach_logit_derivatives(
    result: GameResult,
    A: Array,
    temperature: Array,
    reference: Array,
    scaled_payoffs: Array,
    profile: Profile,
) -> GameResult:
    """Differentiate a batch of zero-sum games. `reference` joins both players' weights.

    `scaled_payoffs` and `profile` are in the solver's arrays, with the batch as the last axis.
    """
    backend, shape = get_backend("payoffs", [A]).with_autograd(), tuple(A.shape[:-2])
    xp, row_count = backend.xp, A.shape[-2]
    x, y = (backend.asarray(strategy) for strategy in profile)
    success = xp.asarray(result.success, device=backend.device).reshape(-1)
    values = xp.where(success, backend.asarray(result.value).reshape(-1), 0)
    M, temperatures = mask_non_finite(move_batch_last(A, 2)) - values, temperature.reshape(-1)
    weights = move_batch_last(reference, 1)
    log_reference = xp.log(xp.where(weights > 0, weights, 1))

    def shift_logits(d: Array) -> Profile:
        new_x, new_y = x * xp.exp(d[:row_count]), y * xp.exp(d[row_count:])
        return new_x / (new_x.sum(0) / x.sum(0)), new_y / (new_y.sum(0) / y.sum(0))

    def compute_logits(d: Array) -> Array:
        new_x, new_y = shift_logits(d)
        logits = xp.concat([multiply_rows(M, new_y), -multiply_columns(M, new_x)])
        logits = xp.where(xp.concat([x, y]) > 0, logits, 0) / temperatures + log_reference
        parts = logits[:row_count], logits[row_count:]
        return xp.concat(list(map(center_values, parts, (x, y))))

    # PyTorch's backward pass may leave the library, which on a CPU is faster and in float64.
    solver_backend = get_backend("payoffs", [scaled_payoffs]) if is_torch_array(A) else backend

    def solve_linearization(is_transposed: bool, b: Array) -> Array:
        arrays = map(solver_backend.asarray, (b, scaled_payoffs, *profile))
        return backend.asarray(_solve_linearization(is_transposed, *arrays))

    zeros = backend.zeros(*log_reference.shape)
    new_x, new_y = shift_logits(
        attach_batch_derivative(zeros, compute_logits, solve_linearization, success)
    )
    change = attach_success((new_x * multiply_rows(M, new_y)).sum(0), success)
    strategies = restore_batch(new_x, shape), restore_batch(new_y, shape)
    return replace_solution(result, strategies, change.reshape(shape))


def _solve_linearization(is_transposed: bool, b: Array, M: Array, x: Array, y: Array) -> Array:
    """With p = diag(x, y) and a skew-symmetric W, invert I - W p, or its transpose I + p W."""
    xp, row_count = get_namespace(b), len(x)
    weights = xp.concat([x, y]) if is_transposed else xp.ones_like(b)
    rhs = (b / xp.where(weights > 0, weights, 1))[None]
    system = build_logit_system(-M if is_transposed else M, x, y)
    return weights * xp.concat(system.solve(rhs[:, :row_count], rhs[:, row_count:]), axis=1)[0]


def attach_general_sum_derivatives(
    result: GameResult, payoffs: Sequence[Array], temperature: Array, reference: Profile
) -> GameResult:
    """Differentiate one strategic game, as the solution of its entropy-regularized problem."""
    layout, flat = build_layout("x", result.x, lambda backend: backend.with_autograd())
    xp, players = layout.backend.xp, range(len(payoffs))

    def compute_action_values(profile: Profile, player: int) -> Array:
        values = xp.moveaxis(payoffs[player], player, 0)
        for other in reversed(players):
            values = values if other == player else values @ profile[other]
        return values

    def evaluate_operator(z: Array) -> Array:
        return -xp.concat([compute_action_values(layout.unpack(z), player) for player in players])

    prox = Entropy(temperature, reference).bind(layout).prox
    strategies = layout.unpack(make_differentiable(flat, result.success, evaluate_operator, prox))
    values = tuple(compute_action_values(strategies, k) @ strategies[k] for k in players)
    value = None if result.value is None else values[0]
    return replace(result, x=strategies, strategies=strategies, payoffs=values, value=value)
