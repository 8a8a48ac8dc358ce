"""The direction of least curvature on one face of the critical cone.

One leader moves at a time, and the followers respond: the multipliers, which confine the leader to
the active constraints, and in a min-max problem the maximizer. A response never lowers curvature.
"""

import math
from typing import NamedTuple

import numpy as np

from ...backend import Array, Backend, Scalar
from ...linalg import build_nonzero_probe
from .normal_map import NormalMap, Sample
from .settings import SETTINGS


class Roles(NamedTuple):
    player_indices: Array  # for each entry; the multipliers follow the last player
    first_leader: Scalar
    last_leader: Scalar  # all later players are followers

    @property
    def is_leader(self) -> Array:
        return (self.player_indices >= self.first_leader) & ~self.is_follower

    @property
    def is_follower(self) -> Array:
        return self.player_indices > self.last_leader


class Direction(NamedTuple):
    change: Array  # of the prox input, with the followers' response
    curvature: Scalar  # negative, or 0 if no direction was found
    player_index: Scalar
    value_change: Array  # of V along `change`
    scaling: Array  # of the entries, which gives the Hessian's rows a norm of about 1
    is_conclusive: Scalar = True  # False unless Lanczos steps have excluded negative curvature


def _build_empty_direction(normal_map: NormalMap) -> Direction:
    zeros = 0 * normal_map.difference_steps
    return Direction(zeros, 0.0, 0, zeros, zeros)


def find_lanczos_direction(normal_map: NormalMap, face: Sample, roles: Roles) -> Direction:
    """Return a direction of the first leader that has one, without the followers' response."""
    problem = normal_map.problem

    def is_searching(state: tuple[Scalar, Direction]) -> Scalar:
        can_continue = (state[0] <= roles.last_leader) & (state[1].curvature == 0)
        return can_continue & problem.counter.has_budget(1)

    def search_player(state: tuple[Scalar, Direction]) -> tuple[Scalar, Direction]:
        direction = _run_conjugate_gradients(normal_map, face, roles, state[0])
        is_conclusive = direction.is_conclusive & state[1].is_conclusive
        return state[0] + 1, direction._replace(is_conclusive=is_conclusive)

    start = roles.first_leader, _build_empty_direction(normal_map)
    return problem.counter.while_loop(problem.backend, is_searching, search_player, start)[1]


class _ConjugateGradientState(NamedTuple):
    step_count: Scalar
    residual: Array
    search_direction: Array
    max_curvature: Scalar
    can_continue: Scalar
    is_positive: Scalar  # whether every curvature so far has been
    direction: Direction


def _run_conjugate_gradients(
    normal_map: NormalMap, face: Sample, roles: Roles, player_index: Scalar
) -> Direction:
    """Run the Lanczos process in the form that stores no basis.

    While all curvatures are positive, the residual's components along eigenvectors of negative
    curvature cannot shrink. A small residual therefore shows that there are none. The first
    negative curvature may be slight, so the iteration goes on and keeps the lowest.
    """
    problem, backend = normal_map.problem, normal_map.problem.backend
    factors = normal_map.factors * (roles.player_indices == player_index)
    probe = factors * backend.asarray(build_nonzero_probe(problem.size))
    start = factors * normal_map.differentiate_prox(face, probe) / normal_map.factors**2

    def is_running(state: _ConjugateGradientState) -> Scalar:
        can_continue = backend.norm(state.residual) > SETTINGS.min_start_component
        can_continue &= state.can_continue & (state.step_count < SETTINGS.max_lanczos_steps)
        return can_continue & problem.counter.has_budget(1)

    def take_step(state: _ConjugateGradientState) -> _ConjugateGradientState:
        residual, vector = state.residual, state.search_direction
        change = normal_map.normalize(factors * vector)
        difference = normal_map.compute_difference(face, change)
        image = factors * normal_map.differentiate_prox(face, difference.normal_map)
        image = image * normal_map.measure_length(factors * vector)
        product, squared_norm = backend.dot(vector, image), backend.dot(residual, residual)
        quotient = backend.safe_divide(product, backend.dot(vector, vector))
        max_curvature = backend.safe_divide(backend.norm(image), backend.norm(vector))
        max_curvature = backend.maximum(state.max_curvature, max_curvature)
        noise = normal_map.relative_noise * max_curvature
        curvature = backend.safe_divide(
            backend.dot(difference.x, difference.normal_map),
            backend.dot(difference.x, difference.x),
        )
        curvature = backend.select((quotient < -noise) & (curvature < 0), curvature, 0.0)
        scaling = factors * backend.safe_divide(1.0, max_curvature) ** 0.5
        direction = Direction(change, curvature, player_index, difference.operator_value, scaling)
        direction = backend.select(
            curvature < state.direction.curvature, direction, state.direction
        )
        residual = residual - backend.safe_divide(squared_norm, product) * image
        vector = residual + (backend.dot(residual, residual) / squared_norm) * vector
        return _ConjugateGradientState(
            state.step_count + 1,
            residual,
            vector,
            max_curvature,
            abs(quotient) > 0,
            state.is_positive & (quotient >= 0),
            direction,
        )

    state = _ConjugateGradientState(
        0, start, start, 0.0, True, True, _build_empty_direction(normal_map)
    )
    state = problem.counter.while_loop(backend, is_running, take_step, state)
    is_conclusive = backend.norm(state.residual) <= SETTINGS.min_start_component
    is_conclusive = (is_conclusive | (state.max_curvature == 0)) & state.is_positive
    return state.direction._replace(is_conclusive=is_conclusive)


def find_dense_direction(
    normal_map: NormalMap, face: Sample, roles: Roles, is_follower: Array
) -> Direction:
    """Return the lowest eigenvector of the Schur complement that eliminates `is_follower`."""
    backend, steps = normal_map.problem.backend, normal_map.difference_steps
    xp, players, is_leader = backend.xp, roles.player_indices, roles.is_leader
    displacements, map_changes, value_changes = _sample_axes(
        normal_map, face, is_leader | is_follower
    )
    K = displacements @ map_changes.T
    is_own_block = (players[:, None] == players) & is_leader
    K = K * (is_own_block | is_follower | is_follower[:, None])
    is_moved, identity = (displacements != 0).any(1), backend.asarray(np.eye(steps.shape[0]))
    # An axis that is almost normal to the set has a small row, which must not be scaled up.
    normal_parts = identity * steps * abs(map_changes - value_changes)
    magnitudes = (xp.maximum(abs(K), abs(K.T)) + normal_parts) * is_moved * is_moved[:, None]
    scaling = _equilibrate_matrix(backend, magnitudes)
    K = scaling[:, None] * K * scaling

    # The coupling is skew-symmetric, and the followers' block is monotone, except for noise.
    coupling = (K.T - K) / 2 * is_leader * is_follower[:, None]
    M = K * is_follower * is_follower[:, None]
    shift = normal_map.problem.eps**SETTINGS.regularization_exponent
    shift = shift + backend.maximum(-xp.linalg.eigvalsh(M + M.T)[0], 0.0)
    responses = backend.solve_linear(M + shift * identity, coupling)
    schur_complement = (K + coupling.T @ responses) * is_own_block
    values, vectors = xp.linalg.eigh((schur_complement + schur_complement.T) / 2)

    player_index = players[xp.argmax(abs(vectors[:, 0]))]
    is_player = players == player_index
    vector = vectors[:, 0] * is_player
    weights = scaling * (vector + responses @ vector)
    displacement = (weights @ displacements) * is_player
    curvature = backend.safe_divide(
        values[0] * backend.dot(vector, vector), backend.dot(displacement, displacement)
    )
    is_negative = (values[0] < -normal_map.relative_noise) & (curvature > -math.inf)
    value_change = weights @ value_changes
    noise = normal_map.relative_step * (abs(weights) @ abs(value_changes))
    return Direction(
        weights * steps,
        backend.select(is_negative, curvature, 0.0),
        player_index,
        value_change * (abs(value_change) > noise),
        scaling * steps,
    )


def _sample_axes(normal_map: NormalMap, face: Sample, is_sampled: Array) -> tuple[Array, ...]:
    """Return the fields of `Difference` as matrices, with a row for each axis."""
    problem, backend = normal_map.problem, normal_map.problem.backend
    indices = backend.asarray(np.arange(problem.size))

    def sample_axis(state: tuple[Scalar, tuple[Array, ...]]) -> tuple[Scalar, tuple[Array, ...]]:
        index, matrices = state
        change = normal_map.difference_steps * (is_sampled & (indices == index))
        rows = normal_map.compute_difference(face, change)
        rows_by_matrix = zip(matrices, rows, strict=True)
        return index + 1, tuple(
            backend.set_row(matrix, index, backend.xp.where(abs(row) < math.inf, row, 0))
            for matrix, row in rows_by_matrix
        )

    start = 0, tuple(backend.zeros(problem.size, problem.size) for _ in range(3))
    return problem.counter.while_loop(backend, lambda s: s[0] < problem.size, sample_axis, start)[1]


def _equilibrate_matrix(backend: Backend, magnitudes: Array) -> Array:
    """Return Ruiz's symmetric scaling, with 0 for a zero row. It can be traced."""
    scaling = backend.asarray(backend.xp.max(magnitudes, axis=1) > 0)
    for _ in range(SETTINGS.equilibration_sweeps):
        norms = scaling * backend.xp.max(magnitudes * scaling, axis=1)
        scaling = scaling / backend.xp.sqrt(norms + (norms == 0))
    return scaling
