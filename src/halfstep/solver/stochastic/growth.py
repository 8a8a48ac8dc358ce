"""Detection of iterates that have left a locally attracting solution, and the return from there.

By the paper's local theorem, short enough steps keep the iterates in its neighborhood.
"""

import math

from ...backend import Backend, Scalar
from ...methods import Prox
from .accuracy import is_stationary
from .averaging import create_history
from .estimator import RecursiveEstimator
from .lipschitz import JacobianEstimate
from .settings import BATCH, GROWTH
from .state import Batch, BestPoint, StochasticState


def is_expanding(jacobian: JacobianEstimate) -> Scalar:
    """Return whether V is clearly not monotone along the iterates' path."""
    return jacobian.monotonicity < -GROWTH.min_expansion * jacobian.squared_lipschitz**0.5


def is_surely_expanding(probe: JacobianEstimate) -> Scalar:
    """One probe shows expansion only if its two draws agree."""
    return is_expanding(probe) & (probe.relative_variance < BATCH.max_recursive_variance)


def is_contracting(jacobian: JacobianEstimate) -> Scalar:
    """Return whether V is clearly monotone there. The escape from a saddle point is no failure."""
    return jacobian.monotonicity > GROWTH.min_contraction * jacobian.squared_lipschitz**0.5


def has_grown(state: StochasticState, value_norm: Scalar) -> Scalar:
    jacobian, best = state.parameters.jacobian, state.best
    rate = -jacobian.monotonicity
    is_steep = rate > GROWTH.slope_factor * best.jacobian.squared_lipschitz**0.5
    is_large = value_norm > GROWTH.growth_factor * best.value_norm
    return is_expanding(jacobian) & (is_large | is_steep)


def is_diverging(backend: Backend, state: StochasticState) -> Scalar:
    """Return whether V has grown in an expanding region, or the iterates keep accelerating."""
    rows, weights = state.history.prox_inputs, state.history.weights
    earlier, middle, latest = (backend.norm(rows[k] - rows[k - 1]) for k in (-11, -6, -1))
    factor = GROWTH.acceleration_factor**0.5
    is_accelerating = (weights[-12] > 0) & (middle > factor * earlier) & (latest > factor * middle)
    return is_accelerating | has_grown(state, state.parameters.reference_norm)


def record_best_point(backend: Backend, state: StochasticState) -> BestPoint:
    """After a block, return the average as the best point if the iterates stay around it."""
    best, parameters = state.best, state.parameters
    value_norm = backend.maximum(parameters.reference_norm, parameters.sample_variance**0.5)
    is_attracting = backend.select(
        is_expanding(parameters.jacobian), False, is_stationary(backend, state)
    )
    is_attracting &= state.iterate.iterations >= GROWTH.min_record_iteration
    new = best._replace(
        mean=state.tail_mean,
        value_norm=value_norm,
        jacobian=parameters.jacobian,
        step_size=parameters.step_size / (parameters.batch_size // 1),
        is_attracting=best.return_count < GROWTH.max_return_count,
    )
    return backend.select(is_attracting, new, best)


def return_to_best_point(backend: Backend, state: StochasticState, prox: Prox) -> StochasticState:
    """Restart with a shorter step for each sample. Larger batches let the step grow back."""
    best, iterate, old = state.best, state.iterate, state.parameters
    x = prox(best.mean.prox_input, best.mean.step_size)
    zero, return_count = 0 * x, best.return_count + 1
    step_size = backend.minimum(old.max_sample_step_size, best.step_size) / GROWTH.step_divisor
    # The last return lifts the bound, so that a divergence that noise did not cause can show.
    is_attracting = return_count < GROWTH.max_return_count
    step_size = backend.select(is_attracting, step_size, math.inf)
    batch_size = backend.maximum(old.batch_size, GROWTH.min_batch_size)
    return state._replace(
        iterate=iterate._replace(
            step_norm=0.0,
            base=x,
            leading=x,
            previous_leading=x,
            anchor=x,
            batch=Batch(zero, 0, zero),
            estimator=RecursiveEstimator(zero, 0.0),
            block=best.mean._replace(weight=0.0),
            variance_sum=0.0,
            deferred_sum=zero,
        ),
        parameters=old._replace(
            batch_size=batch_size,
            min_batch_size=backend.select(is_attracting, GROWTH.min_batch_size, 1.0),
            block_length=BATCH.min_block_step_count * (batch_size // 1),
            max_step_size=GROWTH.step_divisor * best.step_size * batch_size,
            max_sample_step_size=step_size,
            jacobian=best.jacobian._replace(relative_variance=old.jacobian.relative_variance),
            reference_norm=best.value_norm,
            sample_variance=best.value_norm * best.value_norm,
            probe_interval=2 * batch_size,
        ),
        block_start=x,
        history=create_history(backend, x),
        tail_mean=best.mean,
        # The point may lie at the edge of the basin, so the next return is to the start.
        best=best._replace(mean=best.start, return_count=return_count, is_attracting=is_attracting),
    )
