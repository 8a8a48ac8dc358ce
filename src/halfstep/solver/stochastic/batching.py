"""PEG's decisions at the end of a block: the batch size, the step size and the tail to average."""

from ...backend import Backend, Scalar
from .accuracy import has_cumulative_estimator
from .averaging import append_block, compute_increment_correlation, compute_tail_mean
from .growth import record_best_point
from .lipschitz import compute_stable_step_size
from .settings import AVERAGING, BATCH, STEP_SIZE
from .state import State, StepParameters


def finish_block(backend: Backend, state: State) -> State:
    """Store the block. The batch grows if the sampling error dominates, and else shrinks."""
    select, maximum = backend.select, backend.maximum
    inner = state.inner
    iterate, old, block = inner.iterate, inner.parameters, inner.iterate.block
    effective_count = iterate.estimator.effective_sample_count
    variance = iterate.variance_sum / block.weight
    # The steps sum to the block's mean of V plus a normal vector.
    step_count = block.weight / (old.batch_size // 1)
    distance = backend.norm(iterate.base - inner.block_start)
    drift = distance * AVERAGING.face_step_factor / (block.step_size * step_count)
    lag = backend.safe_divide(drift * drift * maximum(block.weight, effective_count), variance)
    history = append_block(backend, inner.history, block)
    # An error along a small singular direction barely changes V, but the block means drift.
    correlation = compute_increment_correlation(backend, history)
    is_transient = select(old.is_recursive, False, correlation > BATCH.transient_correlation)
    is_lagging = (lag > BATCH.moderate_lag) | is_transient
    shrink_factor = select(
        lag > BATCH.severe_lag,
        backend.minimum(lag, BATCH.max_shrink_factor),
        select(is_lagging, BATCH.shrink_factor, BATCH.growth_divisor),
    )

    batch_size = backend.minimum(
        old.batch_size / shrink_factor, _compute_max_batch_size(backend, old, iterate.iterations)
    )
    batch_size = maximum(old.min_batch_size, batch_size)
    block_length = maximum(
        BATCH.min_block_step_count * (batch_size // 1),
        AVERAGING.block_growth_rate * iterate.iterations,
    )
    parameters = old._replace(
        batch_size=batch_size,
        block_length=block_length,
        max_step_size=maximum(
            backend.minimum(old.max_step_size, STEP_SIZE.backtracking_factor * old.step_size),
            old.step_size * maximum(1.0, shrink_factor / old.batch_size),
        ),
        sample_variance=variance,
    )

    # The estimator already includes the latest samples, so the tail only needs the others.
    max_tail_weight = AVERAGING.max_tail_fraction * iterate.iterations - effective_count
    max_tail_weight = select(has_cumulative_estimator(inner), 0.0, max_tail_weight)
    inner = inner._replace(
        iterate=iterate._replace(block=block._replace(weight=0.0), variance_sum=0.0),
        parameters=update_step_size(backend, parameters),
        block_start=iterate.base,
        history=history,
        tail_mean=compute_tail_mean(backend, history, max_tail_weight),
    )
    inner = inner._replace(best=record_best_point(backend, inner))
    best = state.best._replace(residual_estimate=drift + backend.tiny)
    return state._replace(best=best, inner=inner)


def _compute_max_batch_size(
    backend: Backend, parameters: StepParameters, iterations: Scalar
) -> Scalar:
    """Return a bound that is sublinear in `iterations`, so the step count keeps growing."""
    jacobian = parameters.jacobian
    contraction_rate = backend.minimum(
        backend.maximum(parameters.step_size * jacobian.monotonicity, BATCH.min_contraction_rate),
        BATCH.max_contraction_rate,
    )
    is_additive = jacobian.relative_variance < BATCH.max_recursive_variance
    size = backend.select(
        is_additive,
        iterations**0.5 / BATCH.recursive_size_divisor,
        BATCH.size_factor * contraction_rate * iterations ** (2 / 3),
    )
    block_size = AVERAGING.block_growth_rate * iterations / BATCH.min_block_step_count
    is_fast = parameters.step_size * jacobian.monotonicity > BATCH.fast_contraction_rate
    early_size = backend.select(is_additive & is_fast, BATCH.early_recursive_size, 1.0)
    return backend.maximum(backend.minimum(size, block_size), early_size)


def update_step_size(backend: Backend, parameters: StepParameters) -> StepParameters:
    """Derive `step_size` and `is_recursive` from the Jacobian estimate and the batch size."""
    jacobian, size = parameters.jacobian, parameters.batch_size // 1
    stable_step = compute_stable_step_size(backend, jacobian, size, parameters.anchor_weight)
    stable_step = backend.minimum(stable_step, parameters.max_sample_step_size * size)
    is_additive = jacobian.relative_variance < BATCH.max_recursive_variance
    return parameters._replace(
        step_size=backend.minimum(stable_step, parameters.max_step_size),
        is_recursive=is_additive & (size >= BATCH.min_recursive_size),
    )
