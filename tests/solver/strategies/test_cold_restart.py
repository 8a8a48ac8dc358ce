import numpy as np
import pytest

import halfstep as hs
from halfstep.solver.protocols import Action
from halfstep.solver.status import Reason
from halfstep.solver.strategies.cold_restart import ColdRestart
from halfstep.solver.strategies.restarts import UNACCELERATED_STEP_COUNT
from halfstep.solver.subproblems import ScaledProblem

STRATEGY = ColdRestart(ScaledProblem())
X0 = np.array([1.0, 2.0])


@pytest.fixture
def build_final_checkpoint(build_checkpoint):
    def build(reason, operator=lambda x: x**3, domain=None):
        checkpoint, state = build_checkpoint([STRATEGY], operator, X0, domain, iterations=2)
        return checkpoint._replace(state=checkpoint.state._replace(reason=reason)), state

    return build


def test_failure_restarts_where_the_operator_changes_sign(build_final_checkpoint):
    update, _ = STRATEGY.propose_update(*build_final_checkpoint(Reason.DIVERGED))
    assert update.action == Action.RESTART_COLD
    np.testing.assert_allclose(update.point.x, 0, atol=0.01)


def test_failure_restarts_once_from_x0_without_acceleration(build_final_checkpoint):
    checkpoint, state = build_final_checkpoint(Reason.DIVERGED, np.exp)
    assert STRATEGY.is_due(checkpoint, state)
    update, state = STRATEGY.propose_update(checkpoint, state)
    assert update.action == Action.RESTART_COLD
    np.testing.assert_array_equal(update.point.x, X0)
    assert update.algorithm.first_phase_length == UNACCELERATED_STEP_COUNT
    assert not STRATEGY.is_due(checkpoint, state)


@pytest.mark.parametrize("reason", [Reason.RUNNING, Reason.ROUNDING_ERROR, Reason.INACCURATE])
def test_is_not_due_while_running_or_at_rounding_level(reason, build_final_checkpoint):
    assert not STRATEGY.is_due(*build_final_checkpoint(reason))


def test_is_not_due_for_affine_operator_on_box(build_final_checkpoint):
    arguments = hs.Affine(np.diag([1.0, 10.0])), hs.Box(-5, 5)
    assert not STRATEGY.is_due(*build_final_checkpoint(Reason.NO_PROGRESS, *arguments))
