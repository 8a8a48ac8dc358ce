"""What the criterion for an exact operator keeps between its tests."""

import math
from typing import NamedTuple

from ...backend import Array, Scalar
from ..loop import Point
from ..problem import Problem
from ..protocols import Checkpoint
from .estimates import ErrorState


class TestSchedule(NamedTuple):
    """What the latest test showed, from which the next is predicted."""

    iteration: Scalar = -1
    estimate: Scalar = math.inf
    scale_per_size: Scalar = math.nan  # the threshold's scale over the size of x
    max_estimate: Scalar = math.inf  # any larger estimate has already proved too large
    passed_residual: Scalar = math.inf  # at that test, if it passed without a margin


class ResidualState(NamedTuple):
    start_x: Array
    error_state: ErrorState
    start_size: Scalar = 1.0
    q_norm: Scalar = 0.0
    is_start_near: Scalar = False  # whether the start may be a solution
    start_step_size: Scalar = 0.0  # of a step that shows the start's normal vector, if needed
    may_have_kink: Array = None  # for each row at the start, in an eager solve
    schedule: TestSchedule = TestSchedule()
    fading_count: Scalar = 0  # consecutive tests at which V's scale had fallen with the residual
    fallback: Point | None = None  # the best point that a restart has left, in an eager solve
    difference_error: Scalar = 0.0  # of V, if it comes from finite differences
    difference_goal: Scalar = 0.0  # positive if that error is too large: the one to aim for
    is_random: Scalar = False  # whether V gave two values at one point
    worst_index: Scalar = -1  # of the entry that failed the latest test by most


type View = Checkpoint[Problem, ResidualState]
