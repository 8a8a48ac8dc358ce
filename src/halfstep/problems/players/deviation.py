"""A lower bound on each player's gain from a unilateral deviation, by multistart descent."""

import math
from typing import Any

import numpy as np

from ... import checks
from ...backend import Array, Tree, build_layout, is_transformed, to_numpy
from ...backend.autodiff import compute_gradient
from ...operators.differences import BlockFunction, FiniteDifferences
from ...sets import resolve_domain
from ...solver.building import ProblemStatement
from ...solver.constraints import Lagrangian, to_constraint_list
from ...solver.constraints.rows import Rows
from .arguments import get_extra_args
from .costs import PlayerCosts

# The gradient gives no descent direction at a stationary point, so the starts are random.
RANDOM_DIRECTION_COUNT = 2  # each is tried with both signs
MAX_DESCENT_STEPS = 40
MIN_RELATIVE_STEP = 1e-4  # a descent stops below this fraction of the radius


def validate_deviation_radius(radius: Any, options: dict[str, Any]) -> float | None:
    if radius is not None and options.get("penalty") is not None:
        raise ValueError("deviation_radius cannot be used with a penalty, whose value is not known")
    return None if radius is None else checks.require_positive("deviation_radius", radius)


def compute_deviation_gains(
    game: PlayerCosts, x: Tree, radius: float, options: dict[str, Any]
) -> list[float]:
    """Return each player's gain, in the problem that `solve` was given with these options."""
    search = _DeviationSearch(x, radius, options.get("domain"), options.get("constraints"))
    block_functions = game.build_block_functions(search.layout, search.x, get_extra_args(options))
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        return [search.compute_gain(player, rng) for player in block_functions]


def _measure_violations(rows: Rows, x: Array) -> Array:
    return abs(np.maximum(to_numpy(rows.evaluate_constraints(x)), rows.dual_lower_bounds))


class _DeviationSearch:
    """Searches within `radius` of x, subject to the domain and the player's constraints."""

    def __init__(self, x: Tree, radius: float, domain: Any, constraints: Any) -> None:
        self.layout, vector = build_layout("x", x)
        if is_transformed(vector):
            raise ValueError("deviation_radius cannot be used under jax.jit, vmap or grad")
        self.backend, self.radius = self.layout.backend, radius
        self.x, self.geometry = self.backend.copy(vector), resolve_domain(domain).bind(self.layout)
        step_scales = np.full(self.layout.size, radius)
        self.differences = FiniteDifferences(self.layout, self.geometry, step_scales)
        constraints = to_constraint_list(constraints)
        self.rows = (
            Lagrangian(ProblemStatement(None, x, domain=domain), constraints).rows
            if constraints
            else []
        )
        # The constraints hold at x only to the solver's tolerance.
        self.allowed_violations = [_measure_violations(rows, self.x) for rows in self.rows]

    def compute_gain(self, player: BlockFunction, rng: np.random.Generator) -> float:
        x_block, starts = self.x[player.span], [self.x[player.span]]
        size = x_block.shape[0]
        for direction in rng.normal(size=(min(size, RANDOM_DIRECTION_COUNT), size)):
            displacement = self.backend.asarray(self.radius * direction / np.linalg.norm(direction))
            starts += [
                self._project_block(player, x_block + fraction * displacement)
                for fraction in (0.1, -0.1, 1, -1)
            ]
        initial_cost = self._evaluate_cost(player, x_block)
        return max(0.0, initial_cost - min(self._minimize_cost(player, start) for start in starts))

    def _minimize_cost(self, player: BlockFunction, x_block: Array) -> float:
        cost = self._evaluate_cost(player, x_block)
        step_length, gradient = self.radius, None
        for _ in range(MAX_DESCENT_STEPS if cost < math.inf else 0):
            if gradient is None:
                gradient = self._compute_block_gradient(player, x_block)
            gradient_norm = self.backend.norm(gradient)
            if not 0 < gradient_norm < math.inf or step_length < MIN_RELATIVE_STEP * self.radius:
                break
            trial = self._project_block(player, x_block - gradient * (step_length / gradient_norm))
            if (trial_cost := self._evaluate_cost(player, trial)) < cost:
                x_block, cost, step_length, gradient = trial, trial_cost, 2 * step_length, None
            else:
                step_length /= 4
        return cost

    def _project_block(self, player: BlockFunction, x_block: Array) -> Array:
        """Return a point of the domain within the radius, close to the given one."""
        backend = self.backend
        point = self.geometry.prox(self._replace_block(player, x_block), backend.tiny)[player.span]
        displacement = point - self.x[player.span]
        fraction = backend.safe_divide(self.radius, backend.norm(displacement))
        return point if fraction >= 1 else self.x[player.span] + fraction * displacement

    def _evaluate_cost(self, player: BlockFunction, x_block: Array) -> float:
        x, backend = self._replace_block(player, x_block), self.backend
        # Projecting onto a coupled domain may change the other blocks, so recheck feasibility.
        distance = backend.norm(self.geometry.prox(x, backend.tiny) - x)
        is_inside = distance <= 100 * backend.eps * backend.norm(x)
        is_feasible = is_inside and all(
            (_measure_violations(rows, x) <= allowed).all()
            for rows, allowed in zip(self.rows, self.allowed_violations, strict=True)
            if rows.owner is None or rows.owner.start == player.span.start
        )
        cost = float(to_numpy(player.function(backend.copy(x_block)))) if is_feasible else math.inf
        return math.inf if math.isnan(cost) else cost

    def _compute_block_gradient(self, player: BlockFunction, x_block: Array) -> Array:
        if self.backend.xp is np:
            return self.differences.compute_gradient([player], self._replace_block(player, x_block))
        return compute_gradient(player.function, x_block)

    def _replace_block(self, player: BlockFunction, x_block: Array) -> Array:
        return self.backend.xp.concat(
            [self.x[: player.span.start], x_block, self.x[player.span.stop :]]
        )
