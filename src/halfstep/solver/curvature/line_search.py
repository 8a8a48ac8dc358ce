"""Confirm a predicted negative curvature by finite steps, and follow it to a minimum."""

import math
from typing import NamedTuple

from ...backend import Array, Scalar
from .directions import Direction, Roles
from .normal_map import NormalMap, Sample
from .settings import SETTINGS
from .stationary_point import StationaryPoint


class _LineSearchState(NamedTuple):
    low: Scalar = 0.0  # the longest step at which the objective still falls
    high: Scalar = math.inf
    bisection_count: Scalar = 0
    curvature: Scalar = 0.0  # negative once it is confirmed


def search_line(
    normal_map: NormalMap,
    point: StationaryPoint,
    face: Sample,
    roles: Roles,
    direction: Direction,
    max_distance: Scalar,
) -> tuple[Scalar, Array]:
    """Return the confirmed curvature or 0, and the change of the prox input to the minimum.

    Near a degenerate minimum, the error in x causes some negative curvature. The gain must
    therefore exceed what the residual and rounding explain. After the confirmation, the search
    goes no farther than `max_distance`.
    """
    problem, base, scaling = normal_map.problem, point.sample, direction.scaling
    backend, is_player = problem.backend, roles.player_indices == direction.player_index
    is_follower, step_sizes = roles.is_follower, normal_map.step_sizes
    change = direction.change / normal_map.measure_length(direction.change * is_player)
    row_norms = (scaling > 0) / (scaling + (scaling == 0)) ** 2
    residual_gain = backend.norm(scaling * point.residual) ** 2

    def is_running(state: _LineSearchState) -> Scalar:
        is_following = state.low * backend.norm(change) < max_distance
        is_following &= state.bisection_count < SETTINGS.bisection_count
        is_confirming = (state.high == math.inf) & (state.low * normal_map.relative_step < 1)
        can_continue = backend.select(state.curvature < 0, is_following, is_confirming)
        return can_continue & problem.counter.has_budget(1)

    def try_step(state: _LineSearchState) -> _LineSearchState:
        is_bracketed = state.high < math.inf
        ratio = backend.select(state.curvature < 0, SETTINGS.search_ratio, SETTINGS.step_ratio)
        longer_step = ratio * backend.maximum(state.low, 1.0)
        step = backend.select(is_bracketed, (state.low + state.high) / 2, longer_step)
        displacement, map_change, value_change = normal_map.compute_difference(base, step * change)
        leader_step, follower_step = displacement * is_player, displacement * is_follower
        # What the followers could still gain counts against the leader.
        follower_residual = normal_map.differentiate_prox(face, map_change * is_follower)
        slope = backend.dot(leader_step, map_change) + abs(backend.dot(follower_step, map_change))
        slope = slope + backend.norm(scaling * follower_residual) ** 2
        curvature = backend.safe_divide(slope, backend.dot(leader_step, leader_step))

        least_gain = -slope
        if problem.is_set:  # the objective must fall too, by the trapezoidal rule
            gain = -backend.dot(leader_step, 2 * base.operator_value + value_change)
            error = backend.eps * backend.dot(
                abs(base.operator_value), abs(base.x) * (leader_step != 0)
            )
            least_gain = backend.minimum(least_gain, gain - SETTINGS.noise_factor * error)
        rounding = problem.eps * row_norms * (abs(base.x) + abs(leader_step))
        explained_gain = residual_gain + backend.dot(point.residual + rounding, abs(leader_step))
        is_persistent = curvature < SETTINGS.persistence_fraction * direction.curvature
        # A domain that couples the players may have moved the others too.
        other_step_length = normal_map.measure_length(displacement - leader_step - follower_step)
        is_persistent &= other_step_length <= normal_map.relative_step * step
        is_confirmed = is_persistent & (step >= SETTINGS.min_confirming_step)
        is_confirmed &= (least_gain > SETTINGS.noise_factor * explained_gain) & (
            state.curvature == 0
        )
        # The search also ends where a follower that was held at a bound starts to move.
        step_change = -step_sizes * map_change * is_follower
        is_released = normal_map.compute_displacement(base, step_change) != 0
        is_fixed = is_follower & (scaling == 0)
        is_falling = (slope < 0) & ~(is_released & is_fixed).any()
        is_falling = backend.select(state.curvature < 0, is_falling, is_persistent)
        return _LineSearchState(
            *backend.select(is_falling, (step, state.high), (state.low, step)),
            state.bisection_count + is_bracketed,
            backend.select(is_confirmed, curvature, state.curvature),
        )

    state = problem.counter.while_loop(backend, is_running, try_step, _LineSearchState())
    return state.curvature, state.low * change
