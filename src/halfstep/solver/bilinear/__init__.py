"""Restarted Halpern PDHG for bilinear problems: matrix games, and `solve` where it applies."""

from ..algorithms.pdhg import RestartedHalpernPDHG
from .detection import MAX_CALL_COUNT, detect_bilinearity, verify_operator_value
from .problem import BilinearProblem

__all__ = [
    "MAX_CALL_COUNT",
    "BilinearProblem",
    "RestartedHalpernPDHG",
    "detect_bilinearity",
    "verify_operator_value",
]
