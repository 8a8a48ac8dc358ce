"""What the strategies of the default method share: how a run is restarted."""

from dataclasses import replace
from typing import Any

from ...backend import Array, Backend, Scalar
from ..algorithms import anderson
from ..algorithms.anderson_peg import AndersonPEG, get_leading_point
from ..loop import Point
from ..problem import Problem
from ..protocols import Checkpoint, Update
from ..residual import CHECK_CALL_COUNT, ResidualState, measure_residual
from ..subproblems import ScaledProblem

type View = Checkpoint[Problem, ResidualState]
type Decision = Update[Problem, ResidualState]

# PEG steps without acceleration after a cold restart. On a non-monotone operator, the jumps of
# acceleration are what leads a run to where V vanishes or is undefined.
UNACCELERATED_STEP_COUNT = 256


def build_default_algorithm(problem: Problem, backend: Backend) -> AndersonPEG:
    affine, backend = problem.source.affine, backend.get_step_backend()
    memory_size = anderson.choose_memory_size(
        problem.size, affine.cost if affine else None, allows_full=not backend.has_array_scalars
    )
    return AndersonPEG(backend, memory_size)


def has_budget(checkpoint: View, call_count: Scalar = 1) -> Scalar:
    """Return whether these calls leave time, and the calls to measure and test a point."""
    return checkpoint.problem.counter.has_budget(call_count + 2 * CHECK_CALL_COUNT)


def get_scaling_factors(checkpoint: View) -> Array:
    subproblem, problem = checkpoint.state.run.subproblem, checkpoint.problem
    if isinstance(subproblem, ScaledProblem):
        return subproblem.get_factors(problem)
    return problem.backend.xp.ones_like(problem.x0)


def get_latest_point(checkpoint: View) -> Point:
    """Return the point that PEG has reached, or the candidate if PEG is not running."""
    run = checkpoint.state.run
    if run.state.inner is None or not isinstance(run.algorithm, AndersonPEG):
        return checkpoint.candidate
    return run.subproblem.to_problem(checkpoint.problem, get_leading_point(run.state))


def propose_restart(
    checkpoint: View, action: Scalar, point: Point, *, factors: Array = None, **fields: Any
) -> Decision:
    """Return the update that restarts from `point`, with new scaling `factors` if given."""
    problem, run = checkpoint.problem, checkpoint.state.run
    subproblem = fields.pop("subproblem", run.subproblem)
    point, residual, entries = measure_residual(problem, point)
    if isinstance(subproblem, ScaledProblem):
        factors = subproblem.factors if factors is None else factors
        subproblem = subproblem.with_factors(problem, factors, entries)
        residual = residual if factors is None else problem.norm(factors * entries)
    algorithm, previous = fields.pop("algorithm", None), run.algorithm
    if algorithm is None and isinstance(previous, AndersonPEG) and previous.first_phase_length:
        elapsed = checkpoint.iterations - checkpoint.state.stall.cold_restart_iteration
        if elapsed >= UNACCELERATED_STEP_COUNT:
            algorithm = replace(previous, first_phase_length=0)
    point = point._replace(residual_estimate=residual)
    return Update(action, point=point, subproblem=subproblem, algorithm=algorithm, **fields)
