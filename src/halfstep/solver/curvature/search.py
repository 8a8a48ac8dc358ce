"""Search the critical cone for a direction of negative curvature.

The exact problem is NP-hard. The search starts on the face where the leaders' weakly active
constraints are all released, and enforces those that the best direction violates. Each sign of
that direction gives a face for the violated bounds and one for the followers that would respond.
These faces are searched depth first.
"""

from typing import NamedTuple

import numpy as np

from ...backend import MAX_GATHERED_SIZE, Array, Backend, Scalar, is_sharded
from ...linalg import build_nonzero_probe
from ...operators.gradient import SHARED, Players
from .directions import Direction, Roles, find_dense_direction, find_lanczos_direction
from .line_search import search_line
from .normal_map import NormalMap, Sample
from .settings import SETTINGS
from .stationary_point import StationaryPoint


class NegativeCurvature(NamedTuple):
    curvature: Scalar  # negative, or 0 if the conditions hold
    player_index: Scalar
    change: Array  # of the prox input, to the minimum along the direction


class _FaceSearchState(NamedTuple):
    shifts: tuple[Array, ...]  # a stack of shifts of the prox input, each of which selects a face
    shift_count: Scalar  # the entries of the stack that are in use
    face_count: Scalar  # searched so far
    result: NegativeCurvature


class _SignedDirection(NamedTuple):
    direction: Direction
    blocked: Array  # the part of the leader's move that the critical cone blocks
    follower_response: Array  # of the followers that the face holds fixed


def find_negative_curvature(
    normal_map: NormalMap, point: StationaryPoint, players: Players, max_distance: Scalar
) -> NegativeCurvature:
    problem, backend = normal_map.problem, normal_map.problem.backend
    starts = [*players.starts, problem.size - problem.dual_size]
    indices = np.searchsorted(starts, np.arange(problem.size), side="right") - 1
    player_indices = backend.xp.asarray(indices, device=backend.device)
    has_followers = players.is_minmax or problem.dual_size > 0

    owners = np.r_[indices[: starts[-1]], players.dual_owners].astype(int)
    owners = backend.xp.asarray(owners, device=backend.device)

    def search_stage(state: tuple[Scalar, NegativeCurvature]) -> tuple[Scalar, NegativeCurvature]:
        last_leader = state[0]
        roles = Roles(player_indices, last_leader if players.is_minmax else 0, last_leader)
        if players.dual_owners:  # the other players and their own multipliers do not respond
            is_involved = (owners == last_leader) | (owners == SHARED)
            involved_indices = backend.xp.where(is_involved, player_indices, -1)
            roles = Roles(involved_indices, first_leader=last_leader, last_leader=last_leader)
        result = _search_faces(normal_map, point, roles, has_followers, max_distance)
        return last_leader - 1 if players.is_minmax or players.dual_owners else -1, result

    # The maximizer leads first. Only if it is at a maximum can it follow the minimizer.
    start = len(players.starts) - 1, NegativeCurvature(0.0, 0, 0 * point.residual)
    return problem.counter.while_loop(
        backend, lambda state: (state[0] >= 0) & (state[1].curvature == 0), search_stage, start
    )[1]


def _search_faces(
    normal_map: NormalMap,
    point: StationaryPoint,
    roles: Roles,
    has_followers: bool,
    max_distance: Scalar,
) -> NegativeCurvature:
    problem, base = normal_map.problem, point.sample
    backend, counter, zeros = problem.backend, problem.counter, 0 * point.residual

    def search_face(state: _FaceSearchState) -> _FaceSearchState:
        shift, *pending = state.shifts
        face = normal_map.evaluate(base.prox_input + shift, base)
        direction = _find_direction(normal_map, face, roles, has_followers)
        popped = state._replace(
            shifts=(*pending, zeros),
            shift_count=state.shift_count - 1,
            face_count=state.face_count + 1,
        )

        def follow_direction() -> _FaceSearchState:
            better, worse = _orient_direction(normal_map, base, face, roles, direction)
            curvature, change = counter.run_if(
                backend,
                _is_confirmable(normal_map, base, roles, better),
                lambda: search_line(normal_map, point, face, roles, better.direction, max_distance),
                (0.0, zeros),
            )
            violations = (
                better.blocked,
                better.follower_response,
                worse.blocked,
                worse.follower_response,
            )
            is_feasible = normal_map.measure_length(abs(violations[0]) + abs(violations[1])) == 0
            updated = popped
            for violation in reversed(violations):
                child = shift + SETTINGS.face_shift * normal_map.normalize(violation)
                is_skipped = is_feasible | (normal_map.measure_length(violation) == 0)
                updated = backend.select(is_skipped, updated, _push_shift(backend, updated, child))
            return updated._replace(
                result=NegativeCurvature(curvature, direction.player_index, change)
            )

        return counter.run_if(backend, direction.curvature < 0, follow_direction, popped)

    def is_running(state: _FaceSearchState) -> Scalar:
        has_face = (state.shift_count > 0) & (state.face_count < SETTINGS.max_face_count)
        return has_face & (state.result.curvature == 0)

    shifts = _compute_first_shift(normal_map, base, roles), *[zeros] * SETTINGS.max_pending_faces
    start = _FaceSearchState(shifts, 1, 0, NegativeCurvature(0.0, 0, zeros))
    return counter.while_loop(backend, is_running, search_face, start).result


def _push_shift(backend: Backend, state: _FaceSearchState, shift: Array) -> _FaceSearchState:
    """A full stack drops its oldest entry."""
    shift_count = backend.minimum(state.shift_count + 1, len(state.shifts))
    return state._replace(shifts=(shift, *state.shifts[:-1]), shift_count=shift_count)


def _compute_first_shift(normal_map: NormalMap, base: Sample, roles: Roles) -> Array:
    """Release the leaders' weakly active constraints, and enforce those of the followers."""
    problem = normal_map.problem
    # Opposite changes cancel, except at weakly active constraints, where they point inward.
    probe = problem.backend.asarray(build_nonzero_probe(problem.size))
    probe = 2 * normal_map.difference_steps * probe
    inward = sum(normal_map.compute_displacement(base, sign * probe) for sign in (1, -1))
    inward = 1.5 * inward * (abs(inward) > SETTINGS.max_cone_violation * abs(probe))
    return inward * roles.is_leader - inward * roles.is_follower


def _find_direction(
    normal_map: NormalMap, face: Sample, roles: Roles, has_followers: bool
) -> Direction:
    """The followers cost calls only if a leader alone has negative curvature."""
    problem, is_follower = normal_map.problem, roles.is_follower
    backend = problem.backend
    if problem.size <= SETTINGS.max_exact_size:
        direction = find_dense_direction(normal_map, face, roles, is_follower & False)
    else:
        direction = find_lanczos_direction(normal_map, face, roles)
    is_gathered = is_sharded((problem.functions, problem.x0))
    if problem.size > (MAX_GATHERED_SIZE if is_gathered else SETTINGS.max_dense_size):
        response = normal_map.differentiate_prox(face, direction.value_change * is_follower)
        has_response = normal_map.measure_length(response) > 0
        return direction._replace(curvature=backend.select(has_response, 0.0, direction.curvature))
    needs_matrix = (direction.curvature < 0) if has_followers else False
    if SETTINGS.max_exact_size < problem.size <= SETTINGS.max_fallback_size:
        needs_matrix |= direction.is_conclusive ^ True
    return problem.counter.run_if(
        backend,
        needs_matrix,
        lambda: find_dense_direction(normal_map, face, roles, is_follower),
        direction,
    )


def _orient_direction(
    normal_map: NormalMap, base: Sample, face: Sample, roles: Roles, direction: Direction
) -> tuple[_SignedDirection, _SignedDirection]:
    """Return the direction with both signs, first the one that fits the critical cone better."""
    backend = normal_map.problem.backend

    def compare_with_face(vector: Array) -> Array:
        change = normal_map.normalize(vector)
        error = normal_map.compute_displacement(base, change)
        error = error - normal_map.compute_displacement(face, change)
        return error * (normal_map.measure_length(error) > SETTINGS.max_cone_violation)

    def apply_sign(sign: int) -> tuple[Scalar, _SignedDirection]:
        blocked = -compare_with_face(sign * direction.change * roles.is_leader)
        response = compare_with_face(-sign * direction.value_change * roles.is_follower)
        violation = backend.norm((blocked + response) / normal_map.difference_steps)
        # A follower cannot respond across its own bound, such as a multiplier below zero.
        follower_change = sign * direction.change * roles.is_follower
        clipped = compare_with_face(follower_change) * normal_map.measure_length(follower_change)
        signed = direction._replace(change=sign * direction.change + clipped)
        return violation, _SignedDirection(signed, blocked, response)

    (forward_violation, forward), (backward_violation, backward) = apply_sign(1), apply_sign(-1)
    is_forward = forward_violation <= backward_violation
    return backend.select(is_forward, (forward, backward), (backward, forward))


def _is_confirmable(
    normal_map: NormalMap, base: Sample, roles: Roles, signed: _SignedDirection
) -> Scalar:
    """Return whether the direction includes the response of every follower.

    Projecting a blocked move changes its direction, so no follower may respond to such a move.
    """
    problem = normal_map.problem

    def measure_projected_response() -> Scalar:
        change = normal_map.normalize(signed.direction.change)
        value_change = normal_map.compute_difference(base, change).operator_value
        response = normal_map.differentiate_prox(base, -value_change * roles.is_follower)
        return normal_map.measure_length(response)

    response_length = normal_map.measure_length(signed.follower_response)
    needs_call = (response_length == 0) & (normal_map.measure_length(signed.blocked) > 0)
    needs_call &= roles.is_follower.any()
    response_length = problem.counter.run_if(
        problem.backend, needs_call, measure_projected_response, response_length
    )
    return response_length == 0
