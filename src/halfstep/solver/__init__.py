"""The one loop, its stopping rules and results, and the parts of the default method."""

from .iterate import Iterate, iterate
from .result import Progress, Result
from .solve import solve
from .status import Status

__all__ = ["Iterate", "Progress", "Result", "Status", "iterate", "solve"]
