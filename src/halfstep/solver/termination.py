"""The outcome of a termination test."""

import math
from typing import NamedTuple

from ..backend import Backend, Scalar
from .loop import Point
from .status import Reason


class Certificate(NamedTuple):
    """The outcome of a termination test at one point. NaN means not measured."""

    point: Point
    residual: Scalar = math.nan
    threshold: Scalar = math.nan
    error_estimate: Scalar = math.nan
    is_satisfied: Scalar = False  # whether the point may be returned as a success
    # RUNNING if the solve should continue, which it may do at a satisfied point to gain accuracy.
    reason: Scalar = Reason.RUNNING


def select_reason(backend: Backend, default: Scalar, conditions: dict[Reason, Scalar]) -> Scalar:
    """Return the first reason whose condition holds, or `default`."""
    for reason, condition in reversed(conditions.items()):
        default = backend.select(condition, reason, default)
    return default
