"""The termination criterion for an exact operator. docs/success.md defines it."""

from .certificate import CHECK_CALL_COUNT
from .criterion import ResidualCriterion
from .jacobians import has_traced_jacobian
from .measurement import Measurement, measure_residual
from .point_criterion import PointCriterion
from .schedule import predict_target
from .state import ResidualState
from .tolerance import get_tolerance

__all__ = [
    "CHECK_CALL_COUNT",
    "Measurement",
    "PointCriterion",
    "ResidualCriterion",
    "ResidualState",
    "get_tolerance",
    "has_traced_jacobian",
    "measure_residual",
    "predict_target",
]
