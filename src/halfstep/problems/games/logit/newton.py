"""Newton's method with continuation, for the logit equilibria of a batch of zero-sum games.

Each game solves u = t M softmax(v), v = -t softmax(u) M in its logits, where M holds the payoffs
over the temperature. Its own parameter t rises to 1. The game is strongly monotone, so that path
has no turning point. One factorization gives both the Newton correction and the path's tangent.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ....backend import Array, Scalar, get_namespace
from ....solver.loop import Algorithm, AlgorithmState, Chunk, Point
from ..batches.payoffs import multiply_columns, multiply_rows
from ..problem import compute_softmax
from .linear import build_logit_system, center_values

MAX_LINEAR_RISE = 0.5  # of a logit, up to which the strategies' weights measure its effect


class LogitGames(NamedTuple):
    """The batch is the last axis. Vectors hold the rows' entries and then the columns'."""

    payoffs: Array  # over the temperature
    log_reference: Array
    payoff_range: Array
    final_residual: Array  # the error of a logit from which one more Newton step suffices

    def split_actions(self, vector: Array) -> tuple[Array, Array]:
        return vector[..., : len(self.payoffs), :], vector[..., len(self.payoffs) :, :]

    def compute_probabilities(self, logits: Array) -> Array:
        parts = self.split_actions(logits + self.log_reference)
        return get_namespace(logits).concat([compute_softmax(part) for part in parts])


class PathStates(NamedTuple):
    """A point holds the logits less `log_reference`, and then t."""

    base: Array  # the latest accepted trial, after its correction
    trial: Array
    residual: Array  # of the latest accepted trial: the largest error of a logit
    trust_radius: Array  # 1 at first; it halves whenever `base` proves to be off the path
    step_fraction: Array  # of the trust radius, for the predictor step
    rejection_count: Array  # since `base` was accepted
    is_finished: Array


class _Linearization(NamedTuple):
    corrected: Array  # the trial's logits after a Newton step
    correction_norm: Array
    tangent: Array  # the derivative of the logits in log(t); None if every t is 1
    tangent_norm: Array
    residual: Array


type State = AlgorithmState[PathStates]


@dataclass(frozen=True)
class LogitContinuation(Algorithm[LogitGames, PathStates]):
    """Norms of logits are root mean squares under the strategies, as the softmax's errors are."""

    label = "Newton's method with a falling temperature"

    step_growth: float = 1.5  # after a trial that was accepted at once
    max_parameter_increase: float = 9.0  # relative, in one step; an action may enter at any t
    backtrack_factor: float = 0.3
    max_rejection_count: int = 3  # after which `base` itself retreats to half of its t
    min_trust_radius: float = 1e-3  # at which a game is given up
    # The predictor raises an unplayed action's logit by at most this fraction of its distance
    # from the others, plus the margin. Beside a big-M payoff it would overshoot by far.
    max_rise_fraction: float = 0.9
    rise_margin: float = 3.0
    rounding_factor: float = 100.0  # times eps and the payoffs: a residual that may not fall

    def init_state(self, functions: LogitGames, start: Point, step_size: Scalar) -> State:
        trial = start.x
        zeros = self.backend.xp.zeros_like(trial[0])
        # If the first trial is rejected, the path starts where the payoffs' range is 1.
        parameter = 1 / (1 + functions.payoff_range[None])
        base = self.backend.xp.concat([0 * trial[:-1], parameter])
        rejection_count = zeros + self.max_rejection_count + 1
        paths = PathStates(base, trial, zeros + 1, zeros + 1, zeros + 1, rejection_count, zeros > 0)
        return AlgorithmState(0, 0, start, 0.0, 0, paths)

    def take_step(self, functions: LogitGames, state: State, chunk: Chunk) -> State:
        xp, paths = self.backend.xp, state.inner
        if xp is np and paths.is_finished.any():
            indices = np.flatnonzero(~paths.is_finished)
            games, active = _select_games(functions, indices), _select_games(paths, indices)
            paths = PathStates(*(array.copy() for array in paths))
            for array, update in zip(paths, self._advance_paths(games, active), strict=True):
                array[..., indices] = update
        else:
            paths = self._advance_paths(functions, paths)
        # The estimate is the longest distance to the end of a path, and 0 once all have ended.
        distances = xp.clip(paths.residual, self.backend.eps, 1.0) - xp.log(paths.base[-1])
        estimate = xp.where(paths.is_finished, 0, distances).max()
        point = Point(
            paths.trial, None, 0.0, estimate if self.backend.is_compiled else float(estimate)
        )
        return AlgorithmState(state.iterations + 1, state.calls + 1, point, 0.0, 0, paths)

    def get_next_checkpoint(self, iteration: int) -> int:
        return max(16, 2 * iteration)

    def _advance_paths(self, games: LogitGames, paths: PathStates) -> PathStates:
        xp, trial, radius = self.backend.xp, paths.trial, paths.trust_radius
        is_eager = not self.backend.is_compiled
        local = _linearize_games(games, trial, not (is_eager and (trial[-1] == 1).all()))
        is_accepted = local.correction_norm <= radius
        is_retreating = ~is_accepted & (paths.rejection_count >= self.max_rejection_count)
        is_off_path = is_retreating & (paths.rejection_count == self.max_rejection_count)
        growth = xp.where(paths.rejection_count > 0, 1.0, self.step_growth)
        fraction = paths.step_fraction * xp.where(is_accepted, growth, self.backtrack_factor)
        fraction = xp.where(is_retreating | (fraction > 1), 1.0, self.backend.asarray(fraction))
        base = next_trial = xp.concat([local.corrected, trial[-1:]])
        if local.tangent is not None:
            next_trial = self._predict_point(games, local, trial[-1], radius * fraction)
        if not (is_eager and is_accepted.all()):
            base = xp.where(is_accepted, base, xp.where(is_retreating, paths.base / 2, paths.base))
            shortened = xp.where(is_retreating, base, base + self.backtrack_factor * (trial - base))
            next_trial = xp.where(is_accepted, next_trial, shortened)
        is_converged = is_accepted & (trial[-1] == 1) & self._is_converged(games, paths, local)
        return PathStates(
            base,
            next_trial if xp is np else xp.where(paths.is_finished, trial, next_trial),
            xp.where(is_accepted, local.residual, paths.residual),
            xp.where(is_off_path, radius / 2, radius),
            fraction,
            xp.where(is_accepted, 0, paths.rejection_count + 1),
            paths.is_finished | is_converged | (radius < self.min_trust_radius),
        )

    def _is_converged(self, games: LogitGames, paths: PathStates, local: _Linearization) -> Array:
        """Whether the corrected point is accurate, or rounding keeps the residual from falling."""
        eps = self.backend.eps
        is_stalled = (local.residual >= paths.residual) & (paths.base[-1] == 1)
        is_stalled &= local.residual <= self.rounding_factor * eps * games.payoff_range
        is_stalled &= local.correction_norm <= eps**0.25
        return is_stalled | (local.residual <= games.final_residual)

    def _predict_point(
        self, games: LogitGames, local: _Linearization, parameter: Array, step_length: Array
    ) -> Array:
        xp, corrected = self.backend.xp, local.corrected
        increase = step_length / xp.clip(local.tangent_norm, min=1 / self.max_parameter_increase)
        next_parameter = xp.clip(parameter * (1 + increase), max=1.0)
        parts = games.split_actions(corrected + games.log_reference)
        distances = xp.concat([xp.max(part, axis=0) - part for part in parts])
        rise = xp.minimum(
            (next_parameter / parameter - 1) * local.tangent,
            self.max_rise_fraction * distances + self.rise_margin,
        )
        return xp.concat([corrected + rise, next_parameter[None]])


def _linearize_games(games: LogitGames, trial: Array, needs_tangent: bool) -> _Linearization:
    xp, logits = get_namespace(trial), trial[:-1]
    M = games.payoffs * trial[-1] if needs_tangent else games.payoffs
    probabilities = games.compute_probabilities(logits)
    x, y = games.split_actions(probabilities)
    values = xp.concat([multiply_rows(M, y), -multiply_columns(M, x)])
    rhs = xp.stack([values - logits, values]) if needs_tangent else (values - logits)[None]
    f, g = map(center_values, games.split_actions(rhs), (x, y))
    directions = xp.concat(build_logit_system(M, x, y).solve(f, g), axis=1)
    norms = ((directions * xp.sqrt(probabilities)) ** 2).sum(1) ** 0.5
    correction, norm = directions[0], norms[0]
    if xp is not np or not correction.max() < MAX_LINEAR_RISE:
        # The symmetric KL divergence also shows an unplayed action that the correction brings in.
        change = games.compute_probabilities(logits + correction) - probabilities
        norm = xp.maximum(norm, abs(change * correction).sum(0) ** 0.5)
    residual = xp.max(abs(xp.concat([f[0], g[0]])) * (probabilities > 0), axis=0)
    tangent = directions[1] if needs_tangent else None
    return _Linearization(logits + correction, norm, tangent, norms[-1], residual)


def _select_games[T: tuple[Any, ...]](arrays: T, indices: Array) -> T:
    return type(arrays)(*(array.take(indices, -1) for array in arrays))
