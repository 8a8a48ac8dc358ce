"""Detect from a few calls whether V is bilinear, and estimate a step size for each entry.

V is bilinear if the entries split into two blocks, the operator value of each depends only on the
other, and the two Jacobians are K and -K'.
"""

import bisect
from collections.abc import Callable

import numpy as np

from ...backend import Array, to_numpy
from ...backend.segments import compute_block_means
from ...linalg import run_ruiz_iteration
from ..algorithms.pdhg import RestartedHalpernPDHG
from ..loop import Point
from ..problem import Problem
from .problem import BilinearProblem

# Rough row norms suffice, because imbalances below MAX_LOG_SPREAD stay anyway.
MAX_RUIZ_PASSES, PROBES_PER_PASS = 4, 6
# The standard deviation of log(row norm ** 2) that stays. Reducing it further took more steps.
MAX_LOG_SPREAD = 1.5
MAX_DETECTION_CALLS = 42  # a bisection over any size, and the tests of the split that it finds
# At most. An operator that is not bilinear usually costs one call.
MAX_CALL_COUNT = MAX_DETECTION_CALLS + MAX_RUIZ_PASSES * PROBES_PER_PASS
RELATIVE_PERTURBATION = 0.01  # of max |x|: far above rounding, and long enough to show curvature
BACKWARD_STEP_FACTOR = -0.7  # not -1, or the two steps would cancel in the interior
NOISE_EXPONENT = 0.4  # of eps; below 0.5, because V may be noisier than its dtype
SEED = 190_608_465  # of the displacements; a common seed would repeat the rows of users' test data


def detect_bilinearity(
    problem: Problem, point: Point
) -> tuple[RestartedHalpernPDHG, BilinearProblem, float] | None:
    """Return the algorithm, its problem and a first step size, or None unless V is bilinear.

    `point` must have its operator value.
    """
    detector = _BilinearityDetector(problem, point)
    if not (split_index := detector.find_split_index()):
        return None
    backend, affine = problem.source.step_backend, problem.source.affine
    weights, step_size = detector.estimate_step_weights(split_index)
    first, second = slice(split_index), slice(split_index, None)
    functions = BilinearProblem(
        problem.get_step_functions(backend).operator,
        problem.get_metric_prox(backend),
        problem.to_metric(weights),
        (backend.asarray(weights[first]), backend.asarray(weights[second])),
        (backend.asarray(detector.x[first]), backend.asarray(detector.x[second])),
    )
    if not affine or backend.xp is not np or (matrix := affine.get_host_matrix()) is None:
        return RestartedHalpernPDHG(backend.get_step_backend(), call_count=2), functions, step_size

    def build_block_operator(side: int, rows: slice, columns: slice) -> Callable[[Array], Array]:
        block, q = matrix[rows, columns].astype(backend.dtype), backend.asarray(affine.q)[rows]

        def evaluate_block(other: Array) -> Array:
            problem.counter.calls += side  # the two blocks together are one call
            return block @ other + q

        return evaluate_block

    operators = build_block_operator(0, first, second), build_block_operator(1, second, first)
    return RestartedHalpernPDHG(backend), functions._replace(block_operators=operators), step_size


def verify_operator_value(problem: Problem, point: Point, operator_value: Array) -> bool:
    """Whether the value that a step assembled from two blocks is V(x), as for a bilinear V."""
    error = problem.norm(operator_value - point.operator_value)
    rounding_error = problem.eps**0.5 * problem.norm(point.operator_value)
    return bool(error <= 0.5 * point.residual_estimate + rounding_error)


class _BilinearityDetector:
    """Finite differences of V along feasible displacements from one point, in NumPy."""

    def __init__(self, problem: Problem, point: Point) -> None:
        self.problem, self.x = problem, to_numpy(point.x)
        self.operator_value = to_numpy(point.operator_value)
        self.block_indices = problem.source.geometry.get_block_indices(len(self.x))
        self.rng = np.random.default_rng(SEED)
        self.difference_step = RELATIVE_PERTURBATION * (abs(self.x).max() or 1.0)

    def find_split_index(self) -> int:
        """Return the index at which the second block starts, or 0 unless V is bilinear."""
        # The domain must split there too. Any combination of feasible blocks is then feasible.
        prefix_max = np.maximum.accumulate(self.block_indices)
        suffix_min = np.minimum.accumulate(self.block_indices[::-1])[::-1]
        candidates = np.flatnonzero(prefix_max[:-1] < suffix_min[1:]) + 1
        if not len(candidates):
            return 0
        displacement, indices = self._draw_displacement(1.0), np.arange(len(self.x))

        def has_diagonal_block(split_index: int) -> bool:
            difference = self._compute_difference(displacement * (indices < split_index))
            return not self._is_negligible(difference[:split_index], difference)

        if has_diagonal_block(candidates[0]):
            return 0
        split_index = int(
            candidates[bisect.bisect(candidates, False, 1, key=has_diagonal_block) - 1]
        )
        is_first = indices < split_index
        first, second = (self._compute_difference(displacement * m) for m in (is_first, ~is_first))
        total, rtol = first + second, self.problem.eps**NOISE_EXPONENT
        is_skew = abs(total @ displacement) < rtol * (abs(total) @ abs(displacement))
        if not (is_skew and self._is_negligible(second[split_index:], second)):
            return 0
        nonlinearity = 2 * self._compute_difference(displacement / 2) - total
        return split_index if self._is_negligible(nonlinearity, total) else 0

    def estimate_step_weights(self, split_index: int) -> tuple[Array, float]:
        """Equilibrate the rows and columns of K by Ruiz's method. Return weights and a step."""

        def estimate_row_norms(weights: Array) -> Array:
            scaling = np.sqrt(weights)
            squares = sum(
                (scaling * self._compute_difference(self._draw_displacement(scaling))) ** 2
                for _ in range(PROBES_PER_PASS)
            )
            # Unless K is square, its row and column norms differ, so each block keeps its mean.
            blocks = np.split(compute_block_means(squares, self.block_indices), [split_index])
            return np.exp(np.concatenate(list(map(_compute_log_imbalance, blocks))) / 2)

        def is_equilibrated(row_norms: Array) -> bool:
            return bool(np.log(row_norms**2).std() < MAX_LOG_SPREAD / 2)

        weights = run_ruiz_iteration(
            estimate_row_norms, len(self.x), MAX_RUIZ_PASSES, is_equilibrated
        )
        scaling = np.sqrt(weights)
        displacement = self._draw_displacement(scaling)
        difference_norm = np.linalg.norm(scaling * self._compute_difference(displacement))
        # An underestimate, which is harmless: PDHG reduces too large a step size immediately.
        lipschitz_estimate = difference_norm / np.linalg.norm(displacement / scaling)
        return weights, float(1 / lipschitz_estimate)

    def _draw_displacement(self, scaling: Array) -> Array:
        """Return a feasible displacement. Averaging both directions moves entries on a bound."""
        problem, size = self.problem, len(self.x)
        perturbation = self.difference_step * scaling / np.max(scaling)
        perturbation = perturbation * self.rng.choice([-1, 1], size)
        perturbation = perturbation * self.rng.uniform(0.5, 1, size)
        endpoints = (
            problem.project(problem.backend.asarray(self.x + factor * perturbation)).x
            for factor in (1, BACKWARD_STEP_FACTOR)
        )
        return sum(map(to_numpy, endpoints)) / 2 - self.x

    def _compute_difference(self, displacement: Array) -> Array:
        perturbed = self.problem.backend.asarray(self.x + displacement)
        return to_numpy(self.problem.evaluate(perturbed)) - self.operator_value

    def _is_negligible(self, error: Array, difference: Array) -> bool:
        eps = self.problem.eps
        rounding_error = 100 * eps * abs(self.operator_value).max()
        threshold = eps**NOISE_EXPONENT * abs(difference).max() + rounding_error
        return bool(abs(error).max() <= threshold)


def _compute_log_imbalance(squared_norms: Array) -> Array:
    """Return the deviations of the logarithms from their mean, shrunk by `MAX_LOG_SPREAD`."""
    imbalance, is_nonzero = np.zeros(len(squared_norms)), squared_norms > 0
    if is_nonzero.any():
        logs = np.log(squared_norms[is_nonzero])
        shrinkage = 1 - MAX_LOG_SPREAD**2 / max(logs.var(), MAX_LOG_SPREAD**2)
        imbalance[is_nonzero] = (logs - logs.mean()) * shrinkage
    return imbalance
