"""The base class of the criteria that test a point of a `Problem`."""

import math

from ...backend import Scalar, Tree
from ..loop import Point
from ..problem import Problem
from ..protocols import Checkpoint, TerminationCriterion


class PointCriterion[C](TerminationCriterion[Problem, C]):
    """What the criteria of a `Problem` share."""

    def export_point(self, checkpoint: Checkpoint[Problem, C]) -> Tree:
        return checkpoint.problem.source.export_point(checkpoint.candidate.x)

    def project_start(self, problem: Problem) -> Point:
        start = problem.project(problem.x0)
        if not (problem.backend.is_compiled or problem.norm(start.x) < math.inf):
            raise ValueError("the projection of x0 on the domain contains NaN or infinity")
        return start

    def get_divergence_threshold(self, problem: Problem, size: Scalar) -> Scalar:
        """Beyond it, x is so large that the start's size is lost in rounding twice over."""
        return problem.backend.maximum(size, 1.0) / problem.backend.eps**2
