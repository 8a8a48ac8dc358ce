"""The state of `StochasticNewton`."""

from enum import IntEnum
from typing import NamedTuple

from ....backend import Array, Backend, Scalar
from ..base import Layered
from ..settings import NEWTON
from .estimate import PairSums, SampleMean, create_empty_mean
from .jacobian import DifferenceTable, Linearization
from .model import ModelSolution


class Phase(IntEnum):
    """A Newton step goes through the phases after `WRAPPED` in order, and may skip `JACOBIAN`."""

    WRAPPED = 0
    BATCH = 1
    JACOBIAN = 2
    MODEL = 3
    TRIAL = 4


class Schedule(NamedTuple):
    phase: Scalar = int(Phase.WRAPPED)  # JAX would give an enum a weak type, and compile twice
    start_iteration: Scalar = 0  # of the phase
    end_iteration: Scalar = NEWTON.first_iteration
    needs_jacobian: Scalar = True  # after the current batch
    draw_count: Scalar = 2  # of the next Jacobian
    required_draw_count: Scalar = 2  # for a Jacobian that is accurate enough
    jacobian_iteration: Scalar = 0  # at which the latest was complete
    jacobian_calls: Scalar = 0  # of all attempts, or since the start of the Newton steps


class Calibration(NamedTuple):
    """Moments of the observed change of V over the predicted one, less 1, since the last Jacobian.

    One step's noise hides a Jacobian that has drifted by a third, but their mean does not.
    """

    step_count: Scalar = 0
    error_sum: Scalar = 0.0
    square_sum: Scalar = 0.0

    def add_error(self, error: Scalar) -> "Calibration":
        return Calibration(
            self.step_count + 1, self.error_sum + error, self.square_sum + error * error
        )

    def has_bias(self, backend: Backend, max_bias: Scalar) -> Scalar:
        count = backend.maximum(self.step_count, 2)
        mean = self.error_sum / count
        standard_error = (abs(self.square_sum / count - mean * mean) / (count - 1)) ** 0.5
        return (self.step_count > 2) & (abs(mean) > max_bias + 2 * standard_error)


class StepControl(NamedTuple):
    is_active: Scalar = False  # whether a step has been accepted since PEG last ran
    damping: Scalar = 0.0
    contraction: Scalar = 1.0  # of the latest trial
    is_converged: Scalar = False  # whether the error that it left is below the noise
    is_jacobian_current: Scalar = False  # whether the Jacobian belongs to the current point
    jacobian_error: Scalar = 0.0  # relative, on the active face
    failure_count: Scalar = 0
    calibration: Calibration = Calibration()

    def is_jacobian_biased(self, backend: Backend) -> Scalar:
        """A new Jacobian would be biased too, by about half of its error."""
        max_bias = NEWTON.accurate_contraction + self.jacobian_error / 2
        return self.calibration.has_bias(backend, max_bias)


class NewtonState(NamedTuple):
    schedule: Schedule
    control: StepControl
    current: ModelSolution
    trial: ModelSolution
    mean: SampleMean  # at the current point
    pair_sums: PairSums
    samples: Array  # the incomplete group at the current point
    trial_samples: Array  # its draws at the trial point
    table: DifferenceTable
    linearization: Linearization


type State = Layered[NewtonState]


def create_state(backend: Backend, size: int) -> NewtonState:
    zeros, vector, matrix = backend.zeros, backend.zeros(size), backend.zeros(size, size)
    solution = ModelSolution(vector, vector, 1.0, matrix, matrix)
    return NewtonState(
        Schedule(),
        StepControl(),
        solution,
        solution,
        create_empty_mean(backend, size),
        PairSums(vector),
        zeros(NEWTON.group_size, size),
        zeros(NEWTON.group_size, size),
        DifferenceTable(zeros(2 * size + 2, size), zeros(2 * size + 2, size)),
        Linearization(matrix, matrix, 0.0, 0.0, 0.0, 0.0, 1),
    )
