"""The strategy of docs/architecture.md, written against the protocol alone, under both drivers."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import halfstep as hs
from halfstep.solver import default
from halfstep.solver.protocols import Action

PAGE = Path(__file__).parents[3] / "docs" / "architecture.md"
SOLUTION = np.array([1.0, 2.0])


def evaluate_cubic(x):
    """Steps converge slowly to a triple root, and never reach it exactly."""
    return (x - SOLUTION) ** 3


@pytest.fixture(scope="module")
def strategy():
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1], namespace)
    return namespace["IntegerRounding"]()


@pytest.mark.parametrize(("offset", "expected"), [(0.0, Action.RESTART), (0.5, Action.CONTINUE)])
def test_proposes_restart_only_at_better_point(offset, expected, strategy, build_checkpoint):
    checkpoint, state = build_checkpoint(
        [strategy], lambda x: evaluate_cubic(x - offset), np.zeros(2), iterations=16
    )
    assert strategy.is_due(checkpoint, state)
    update, state = strategy.propose_update(checkpoint, state)
    assert update.action == expected
    assert not strategy.is_due(checkpoint, state)


def test_joins_default_controller(strategy, monkeypatch, caplog):
    build_controller = default.build_default_controller

    def build_extended_controller(*arguments):
        controller = build_controller(*arguments)
        return replace(controller, strategies=(strategy, *controller.strategies))

    baseline = hs.solve(evaluate_cubic, np.zeros(2))
    monkeypatch.setattr(default, "build_default_controller", build_extended_controller)
    result = hs.solve(evaluate_cubic, np.zeros(2), verbose=True)
    assert result.success
    np.testing.assert_array_equal(result.x, SOLUTION)
    assert result.iterations < baseline.iterations
    assert "Integer rounding: restart" in caplog.text


def test_runs_under_jit(strategy, solve_with):
    jax = pytest.importorskip("jax")
    strategies = [replace(strategy, first_iteration=0)]
    solve_problem = jax.jit(lambda x0: solve_with(strategies, evaluate_cubic, x0, max_iterations=1))
    np.testing.assert_array_equal(solve_problem(SOLUTION + 0.3).x, SOLUTION)
