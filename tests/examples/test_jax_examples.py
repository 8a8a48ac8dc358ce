"""The JAX examples, checked against their optimality conditions."""

import learn_tolls
import numpy as np
import tax_sweep
from numpy.testing import assert_allclose
from scipy.optimize import brentq


def test_learned_tolls_equal_marginal_external_costs():
    tolls, mean_times = learn_tolls.main()
    free_flow, capacity = np.array(learn_tolls.FREE_FLOW_MINUTES), np.array(learn_tolls.CAPACITY)

    def compute_flows(marginal_minutes):
        return capacity * np.sqrt((marginal_minutes / free_flow - 1) / 1.5)

    flows = compute_flows(
        brentq(lambda level: compute_flows(level).sum() - learn_tolls.DEMAND, 18, 100)
    )
    delays = free_flow * (flows / capacity) ** 2
    assert_allclose(tolls, delays - delays.min(), atol=0.01)
    assert mean_times[-1] < mean_times[0]


def test_tax_sweep_outputs_are_best_responses(tmp_path):
    taxes, results = tax_sweep.main(tmp_path / "sweep.png")
    assert results.success.all()
    outputs = np.asarray(results.x, float)
    price = 100 * np.exp(-outputs.sum(axis=1, keepdims=True) / 50)
    best_responses = 50 * (1 - (np.asarray(tax_sweep.COSTS) + np.asarray(taxes)[:, None]) / price)
    assert_allclose(outputs, np.maximum(best_responses, 0), atol=2e-3)
    assert (outputs[0] > 0).all()
    assert (outputs[-1] > 0).sum() == 1
