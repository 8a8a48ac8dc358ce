import numpy as np

import halfstep as hs
from halfstep.solver.algorithms.pdhg import RestartedHalpernPDHG
from halfstep.solver.protocols import Action
from halfstep.solver.strategies.bilinearity import Bilinearity, BilinearitySwitch

# Without `PolishCostEstimation` the cost of polishing is 0, which these bounds let pass.
STRATEGY = BilinearitySwitch(
    min_remaining_iterations=0, min_function_polish_cost=-1, min_function_iterations=0
)
A = np.random.default_rng(0).normal(size=(8, 8))
START = (np.ones(8), np.ones(8)), hs.Product(hs.Simplex(), hs.Simplex())


def evaluate_bilinear(z):
    return A @ z[1], -z[0] @ A


def test_bilinear_operator_switches_to_pdhg(build_checkpoint):
    checkpoint, state = build_checkpoint([STRATEGY], evaluate_bilinear, *START, iterations=4)
    assert STRATEGY.is_due(checkpoint, state)
    assert not BilinearitySwitch().is_due(checkpoint, state)
    update, state = STRATEGY.propose_update(checkpoint, state)
    assert (update.action, state) == (Action.RESTART, Bilinearity.ASSUMED)
    assert isinstance(update.algorithm, RestartedHalpernPDHG)


def test_other_operator_is_rejected_once(build_checkpoint):
    def evaluate_operator(z):
        return A @ z[1] + 5 * z[0] ** 2, 5 * z[1] ** 2 - z[0] @ A

    checkpoint, state = build_checkpoint([STRATEGY], evaluate_operator, *START, iterations=4)
    update, state = STRATEGY.propose_update(checkpoint, state)
    assert (update.action, state) == (Action.CONTINUE, Bilinearity.REJECTED)
    assert not STRATEGY.is_due(checkpoint, state)


def test_switched_run_closes_duality_gap(solve_with, caplog):
    result = solve_with([STRATEGY], evaluate_bilinear, *START, verbose=True)
    assert result.success
    assert "using restarted primal-dual hybrid gradient" in caplog.text
    assert (result.x[0] @ A).max() - (A @ result.x[1]).min() < 1e-6
