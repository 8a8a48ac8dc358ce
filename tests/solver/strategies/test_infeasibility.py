import math
from unittest.mock import Mock

import numpy as np
import pytest

from halfstep import Status
from halfstep.solver.protocols import Action
from halfstep.solver.strategies.infeasibility import InfeasibilityDetection


@pytest.mark.parametrize(
    ("is_infeasible", "action", "next_iteration"),
    [
        (True, Action.TERMINATE, math.inf),
        (False, Action.CONTINUE, math.inf),
        (None, Action.CONTINUE, 32),
    ],
)
def test_only_undecided_test_is_repeated(is_infeasible, action, next_iteration, build_checkpoint):
    strategy = InfeasibilityDetection(Mock(return_value=is_infeasible), first_iteration=4)
    checkpoint, state = build_checkpoint([strategy], lambda x: x**3, np.ones(2), iterations=4)
    assert strategy.is_due(checkpoint, state)
    assert not strategy.is_due(checkpoint._replace(remaining_iterations=10), state)
    update, state = strategy.propose_update(checkpoint, state)
    assert (update.action, state.next_iteration) == (action, next_iteration)
    assert not strategy.is_due(checkpoint, state)


@pytest.mark.parametrize(
    ("is_infeasible", "expected"), [(True, Status.INFEASIBLE), (False, Status.DIVERGED)]
)
def test_explains_divergence(is_infeasible, expected, solve_with):
    strategy = InfeasibilityDetection(Mock(return_value=is_infeasible))
    assert solve_with([strategy], np.ones_like, np.zeros(2)).status == expected
    strategy.is_infeasible.assert_called_once()
