"""The termination criterion of games whose problem supplies the test: logit and Markov games."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field

from ...backend import Backend, Scalar, Tree
from ...solver.loop import Point
from ...solver.options import Options
from ...solver.protocols import BaseProblem, Checkpoint, Start, TerminationCriterion
from ...solver.status import Reason
from ...solver.termination import Certificate, select_reason
from .criterion import Tolerances
from .problem import Profile, round_profile


@dataclass(frozen=True)
class CertifiableProblem(BaseProblem):
    output_backend: Backend = field(metadata={"static": True})
    tolerances: Tolerances
    start: Profile

    def get_first_target(self) -> Scalar:
        """Return the residual estimate at which a point may first pass the test."""
        return self.tolerances.atol + self.tolerances.gap_tol

    @abstractmethod
    def certify_point(self, point: Point) -> Certificate:
        """Test the profile `point.x`, as it is after rounding to the output's dtype."""

    @abstractmethod
    def export_profile(self, profile: Profile) -> Profile:
        """Return the strategies in the user's arrays."""

    def round_profile(self, profile: Profile) -> Profile:
        """Return the profile with the values that `export_profile` gives the user."""
        return round_profile(profile, self.backend, self.output_backend)


@dataclass(frozen=True)
class ScheduledCriterion[P: CertifiableProblem](TerminationCriterion[P, Scalar]):
    """Tests a point when its estimate reaches a target, which is this criterion's state.

    An estimate of zero means that the algorithm cannot improve the point.
    """

    tests_start: bool = False  # worthwhile if the user has given one
    target_reduction: float = 10.0  # of the estimate, after a failed test

    def init_state(self, problem: P, options: Options) -> tuple[Point, Scalar]:
        return Point(problem.start, None, 0.0, math.inf), problem.get_first_target()

    def evaluate_start(
        self, checkpoint: Checkpoint[P, Scalar], state: Scalar
    ) -> tuple[Start, Scalar]:
        return Start(checkpoint.candidate, 1.0), state

    def is_due(self, checkpoint: Checkpoint[P, Scalar], state: Scalar) -> Scalar:
        is_start = self.tests_start & (checkpoint.iterations == 0)
        return is_start | (checkpoint.candidate.residual_estimate <= state)

    def evaluate_point(
        self, checkpoint: Checkpoint[P, Scalar], point: Point, state: Scalar
    ) -> tuple[Certificate, Scalar]:
        problem, backend = checkpoint.problem, checkpoint.problem.backend
        problem.counter.add_calls()
        certificate = problem.certify_point(point)
        conditions = {
            Reason.CONVERGED: certificate.is_satisfied,
            Reason.ROUNDING_ERROR: point.residual_estimate == 0,
        }
        reason = select_reason(backend, Reason.RUNNING, conditions)
        target = backend.minimum(state, point.residual_estimate / self.target_reduction)
        return certificate._replace(reason=reason), target

    def get_target_residual(self, checkpoint: Checkpoint[P, Scalar], state: Scalar) -> Scalar:
        return state

    def export_point(self, checkpoint: Checkpoint[P, Scalar]) -> Tree:
        return checkpoint.problem.export_profile(checkpoint.candidate.x)
