import numpy as np
import pytest

from halfstep.solver.protocols import Action
from halfstep.solver.strategies.compilation import DeferredCompilation

jax = pytest.importorskip("jax")


def test_only_long_run_restarts_with_compiled_steps(build_checkpoint):
    strategy = DeferredCompilation(min_iterations=3)
    checkpoint, state = build_checkpoint(
        [strategy], lambda x: x**3, jax.numpy.ones(2), iterations=4
    )
    assert not checkpoint.state.run.algorithm.backend.is_compiled
    assert not DeferredCompilation().is_due(checkpoint, state)
    assert not strategy.is_due(checkpoint._replace(remaining_iterations=3), state)
    assert strategy.is_due(checkpoint, state)
    update, _ = strategy.propose_update(checkpoint, state)
    assert update.action == Action.RESTART
    assert update.algorithm.backend.is_compiled
    np.testing.assert_array_equal(update.point.x, checkpoint.candidate.x)
