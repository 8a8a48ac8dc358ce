"""V's Jacobian as a float64 matrix: from the user, from autodiff, or from finite differences."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...backend import Array, as_real_array, to_numpy
from ...backend.autodiff import compute_jacobian, linearize_on_host
from ...backend.segments import compute_block_means
from ...linalg import (
    build_nonzero_probe,
    build_probe_vector,
    has_finite_entries,
    is_matrix_free,
    is_sparse,
    select_storage,
)
from ...linalg.matrices import MAX_DENSIFIED_SIZE
from ...linalg.pattern_detection import detect_pattern, is_probably_dense
from ...operators.interrupts import poll_interrupt
from ..loop import ProblemFunctions
from ..problem import Problem
from .differences import (
    MIN_FORWARD_FRACTION,
    build_difference_operator,
    compute_differences_on_box,
    compute_projected_differences,
)
from .sparse_jacobian import MAX_DETECTION_FRACTION, SparseDifferentiator

MAX_DENSE_SIZE = 4000  # unknowns, unless the user has stored a dense matrix already
MIN_AUTODIFF_SIZE = 100  # below it, finite differences are faster than tracing and compiling
AUTODIFF_RTOL = 0.05  # against one finite difference, whose own error includes curvature
# Of eps. The step is longer than the textbook eps ** 0.5, because V may be noisier than its dtype.
DIFFERENCE_STEP_EXPONENT = 0.4
MIN_RELATIVE_MAGNITUDE = 0.1  # of a typical entry; it sets the step of entries near zero
# V is singular at a small entry if doubling it changes its row by this fraction. Steps are then at
# most this fraction of the entry, but at least this power of eps times a typical entry.
SINGULAR_CHANGE, SINGULAR_ENTRY_STEP, MIN_STEP_EXPONENT = 0.1, 0.01, 0.8
DETECTION_STEP = 0.02  # relative: long, so that a weak dependence is not lost in rounding
MIN_DETECTION_MAGNITUDE = 1e-3  # of a typical entry or of 1; it sets the step of entries near zero
MAX_DETECTION_CALLS = 10_000  # a pattern that needs more has too many colours for Newton steps
NEWTON_PATTERN_RTOL = 1e-3  # a smaller error in a row does not slow Newton's method
RESERVED_CALL_COUNT = 10  # that differences leave for the final test
AUTODIFF_ROUNDING_FACTOR = 100  # times eps: the relative error of a product by autodiff


class BudgetExhaustedError(Exception):
    """Ends differences and linear solves when the calls, the products or the time have run out."""


class JacobianEvaluator:
    """`evaluate_operator` is V on float64 NumPy vectors."""

    def __init__(
        self, problem: Problem, evaluate_operator: Callable[[Array], Array] | None = None
    ) -> None:
        functions = problem.get_float64_functions()
        self.problem, self.evaluate_operator = problem, evaluate_operator or functions.operator
        self._project: Callable[..., Array] = functions.prox
        can_trace = (
            problem.source.step_backend.is_compiled
            or problem.source.layout.backend.name == "PyTorch"
        )
        self.use_autodiff = can_trace and problem.size >= MIN_AUTODIFF_SIZE

    @property
    def calls_per_jacobian(self) -> int:
        source = self.problem.source
        if source.jacobian:
            return 0
        if source.sparsity.pattern is not None:
            return source.sparsity.get_coloring().product_count + 1
        return 2 if self.use_autodiff else self.problem.size

    def find_pattern(self, x: Array, may_detect: bool = True) -> Any:
        """Return the sparsity pattern for Jacobians near x, or None if it is dense or unknown."""
        cache, size = self.problem.source.sparsity, len(x)
        is_unknown = cache.pattern is None and not cache.is_dense
        should_detect = may_detect and is_unknown and size > MAX_DENSIFIED_SIZE
        if not should_detect and cache.pattern is None:
            return None
        rms = float(np.linalg.norm(x)) / size**0.5
        magnitudes = np.maximum(abs(x), MIN_DETECTION_MAGNITUDE * min(rms, 1) if rms else 1)
        steps = DETECTION_STEP * magnitudes * abs(build_nonzero_probe(size))
        if self._orient_steps(x, self.problem.eps**DIFFERENCE_STEP_EXPONENT * steps) is None:
            return None
        if should_detect:
            with contextlib.suppress(BudgetExhaustedError):
                self._detect_pattern(x, steps)
        return cache.pattern

    def evaluate_user_jacobian(self, x: Array) -> Any:
        """Return the value of `jacobian=`, which may be dense, sparse or matrix-free."""
        problem, size = self.problem, len(x)
        assert problem.source.jacobian
        J = problem.source.jacobian(
            problem.source.export_point(problem.backend.asarray(x)), *problem.source.args
        )
        if not (is_sparse(J) or is_matrix_free(J)):
            J = to_numpy(as_real_array("the jacobian's value", J)).astype(float)
            J = J.reshape(size, size) if J.size == size**2 else J
        if J.shape != (size, size):
            raise ValueError(f"jacobian must return shape {(size, size)}, got {J.shape}")
        return select_storage(J.tocsr().astype(float)) if is_sparse(J) else J

    def compute_matrix(self, x: Array, operator_value: Array, scaling: Array) -> Any:
        """Return the Jacobian as a matrix that can be factorized. It has NaN if that fails."""
        if self.problem.source.jacobian:
            J = self.evaluate_user_jacobian(x)
            return J @ np.eye(len(x)) if is_matrix_free(J) else J
        relative_step = self.problem.eps**DIFFERENCE_STEP_EXPONENT
        typical_magnitudes = _estimate_typical_magnitudes(x, operator_value, scaling)
        steps = relative_step * np.maximum(abs(x), MIN_RELATIVE_MAGNITUDE * typical_magnitudes)
        if self.find_pattern(x) is not None:
            J, _ = self.compute_sparse(
                x, operator_value, steps, NEWTON_PATTERN_RTOL, relative_step * abs(x)
            )
            if J is not None:
                return J
        if len(x) > MAX_DENSE_SIZE:
            from scipy import sparse

            return np.nan * sparse.eye_array(len(x), format="csr")
        if self.use_autodiff:
            if (J := self._compute_by_autodiff(x, operator_value, steps, scaling)) is not None:
                return J
            self.use_autodiff = False
        if not self.problem.bounds:
            steps = self._limit_coupled_steps(x, operator_value, steps)
        return self.compute_differences(x, operator_value, steps)[0]

    def build_operator(
        self, x: Array, operator_value: Array, scaling: Array, bounds: tuple[Array, Array]
    ) -> Any:
        """Return the Jacobian on a box in any form that gives its products."""
        if self.problem.source.jacobian:
            return self.evaluate_user_jacobian(x)
        steps = _estimate_typical_magnitudes(x, operator_value, scaling)
        steps *= self.problem.eps**DIFFERENCE_STEP_EXPONENT
        return build_difference_operator(self.evaluate_operator, x, operator_value, bounds, steps)

    def compute_sparse(
        self,
        x: Array,
        operator_value: Array,
        steps: Array,
        rtol: float,
        relative_steps: Array = None,
    ) -> tuple[Any, Array]:
        """Return the Jacobian in the cached pattern, or None, and the lengths of the steps taken.

        The arguments are those of `SparseDifferentiator`. The lengths are None after autodiff.
        """
        problem, signed_steps = self.problem, self._orient_steps(x, steps)
        if signed_steps is None or problem.source.sparsity.pattern is None:
            return None, None
        # An entry at a bound is held there if V opposes the only step that it can take.
        is_free = (self._project(x - signed_steps) != x) | (operator_value * signed_steps <= 0)
        evaluate = self._limit_calls(self.evaluate_operator)
        differences = SparseDifferentiator(
            problem.source.sparsity,
            x,
            operator_value,
            signed_steps,
            is_free,
            problem.eps,
            lambda direction: evaluate(self._project(x + direction)) - operator_value,
        )
        try:
            if self.use_autodiff:
                if (J := self._compute_sparse_by_autodiff(differences)) is not None:
                    return select_storage(J), None
                self.use_autodiff = False
            J = differences.compute_matrix(rtol, relative_steps)
        except BudgetExhaustedError:
            return None, None
        return (None, None) if J is None else (select_storage(J), abs(signed_steps))

    def compute_differences(
        self, x: Array, operator_value: Array, steps: Array
    ) -> tuple[Array, Array]:
        """Return the Jacobian by one difference for each nonzero step, and the steps taken."""
        functions = ProblemFunctions(self.evaluate_operator, self._project, None)
        if self.problem.bounds:
            return compute_differences_on_box(functions, x, operator_value, steps)
        cutoff = self.problem.source.layout.eps**DIFFERENCE_STEP_EXPONENT
        return compute_projected_differences(functions, x, operator_value, steps, cutoff)

    def differentiate_operator(self, x: Array) -> Array | None:
        """Return the Jacobian by autodiff, which counts as one call, or None if there is none."""
        self.problem.counter.add_calls()
        return compute_jacobian(*self._bind_for_autodiff(x))

    def _limit_coupled_steps(self, x: Array, operator_value: Array, steps: Array) -> Array:
        """Shorten the steps in a block with a small entry at which V is singular, as 1 / x is.

        The projection spreads each step over its block, so all of them move that entry.
        """
        blocks = self.problem.block_indices
        limits = SINGULAR_ENTRY_STEP * abs(x)
        if not (is_small := (limits > 0) & (limits < steps)).any():
            return steps
        change = self.evaluate_operator(self._project(x + is_small * x)) - operator_value
        is_singular = is_small & (abs(change) > SINGULAR_CHANGE * abs(operator_value))
        block_limits = np.full(blocks.max() + 1, np.inf)
        np.minimum.at(block_limits, blocks[is_singular], limits[is_singular])
        min_steps = self.problem.eps**MIN_STEP_EXPONENT * compute_block_means(abs(x), blocks)
        return np.minimum(steps, np.maximum(block_limits[blocks], min_steps))

    def _bind_for_autodiff(self, x: Array) -> tuple[Callable[[Array], Array], Array]:
        """Return V and x in the user's array library."""
        source = self.problem.source
        return source.get_differentiable_operator(), source.layout.backend.asarray(x)

    def _limit_calls(
        self, function: Callable[[Array], Array], uncounted_calls: int = 0
    ) -> Callable[[Array], Array]:
        counter = self.problem.counter

        def call_function(vector: Array) -> Array:
            poll_interrupt()
            if not counter.has_budget(1 + RESERVED_CALL_COUNT):
                raise BudgetExhaustedError
            counter.add_calls(uncounted_calls)
            return function(vector)

        return call_function

    def _orient_steps(self, x: Array, steps: Array) -> Array | None:
        """Give each step the sign with which the domain allows the longer one.

        Return None on the boundary of a set that couples entries, where steps leave their axes.
        The pattern is then discarded, so that no estimate of cost relies on it.
        """
        forward, backward = self._project(x + steps) - x, self._project(x - steps) - x
        signed_steps = np.where(forward >= -MIN_FORWARD_FRACTION * backward, forward, backward)
        if self.problem.bounds:
            return signed_steps
        partial_steps = signed_steps * (build_probe_vector(len(x)) > 0)
        error = abs(self._project(x + partial_steps) - (x + partial_steps))
        if (error <= 4 * self.problem.eps * abs(x)).all():
            return signed_steps
        if (cache := self.problem.source.sparsity).pattern is not None:
            cache.set_pattern(None)
        return None

    def _detect_pattern(self, x: Array, steps: Array) -> None:
        """Detect it at an irregular point near x, where no derivative is zero by accident."""
        cache, size = self.problem.source.sparsity, len(x)
        if (signed_steps := self._orient_steps(x, steps)) is None:
            return
        evaluate = self._limit_calls(lambda x: self.evaluate_operator(self._project(x)))
        base = x + signed_steps * (abs(build_nonzero_probe(size, variant=2)) / 4)
        value = evaluate(base)

        def find_rows(is_perturbed: Array) -> Array:
            return evaluate(base + signed_steps / 2 * is_perturbed) != value

        max_call_count = min(MAX_DETECTION_FRACTION * size, MAX_DETECTION_CALLS)
        if is_probably_dense(find_rows, size):
            cache.set_pattern(None)
        else:
            cache.set_pattern(detect_pattern(find_rows, np.isfinite(value), max_call_count))

    def _compute_sparse_by_autodiff(self, differences: SparseDifferentiator) -> Any:
        function, point = self._bind_for_autodiff(differences.x)
        try:
            jvp, vjp = (self._limit_calls(f, 1) for f in linearize_on_host(function, point))
            # An operator that detaches or stops gradients internally has a wrong derivative.
            direction = differences.build_test_direction()
            product, difference = jvp(direction), differences.multiply(direction)
            error = np.linalg.norm(product - difference)
            if not error < AUTODIFF_RTOL * np.linalg.norm(difference):
                return None
            exact = replace(differences, eps=0.0, multiply=jvp, multiply_transposed=vjp)
            J = exact.compute_matrix(AUTODIFF_ROUNDING_FACTOR * self.problem.eps)
        except (RuntimeError, TypeError, ValueError):  # V has no derivative
            return None
        return J if J is not None and has_finite_entries(J) else None

    def _compute_by_autodiff(
        self, x: Array, operator_value: Array, steps: Array, scaling: Array
    ) -> Array | None:
        perturbed = self._project(x + steps * build_probe_vector(len(x)))
        difference = self.evaluate_operator(perturbed) - operator_value
        J = self.differentiate_operator(x)
        if J is None:
            return None
        # An operator that detaches or stops gradients internally has a wrong derivative.
        error = np.linalg.norm(scaling * (J @ (perturbed - x) - difference))
        return J if error < AUTODIFF_RTOL * np.linalg.norm(scaling * difference) else None


def _estimate_typical_magnitudes(x: Array, operator_value: Array, scaling: Array) -> Array:
    """Return the root mean square of the scaled x, or at zero of a step, in each entry's units."""
    scaled_norm = np.linalg.norm(x / scaling) or np.linalg.norm(operator_value * scaling)
    return scaling * (scaled_norm / np.sqrt(len(x)))
