"""The solver of a two-player constant-sum game in CPU memory."""

from ....backend import NUMPY_BACKEND, Backend
from ....solver.controller import Controller
from ....solver.drivers import run_eager
from ....solver.options import Options
from ..criterion import GapCriterion, GapState
from ..outcome import build_game_result
from ..problem import Profile
from ..result import GameResult
from .payoffs import PayoffMatrix
from .pivoting import UniqueEquilibriumPivoting
from .polish import InteriorPointPolish
from .problem import CPUMatrixProblem, MatrixGamePDHG, MatrixProblem
from .working_set import WorkingSetRestart, build_full_set


def solve_matrix_game(
    matrix: PayoffMatrix,
    total: float | None,
    start: Profile,
    options: Options,
    output_backend: Backend,
) -> GameResult:
    counter = options.create_counter()
    counter.add_calls(matrix.setup_call_count)
    problem = CPUMatrixProblem(
        NUMPY_BACKEND,
        counter,
        output_backend,
        start,
        matrix.payoff_range,
        matrix.offset,
        total,
        matrix,
    )
    controller: Controller[MatrixProblem, GapState] = Controller(
        MatrixGamePDHG(NUMPY_BACKEND),
        GapCriterion(is_periodic=True, reserved_call_count=1 + problem.spread_call_count),
        (
            UniqueEquilibriumPivoting(),
            InteriorPointPolish(),
            *([] if matrix.is_matrix_free else [WorkingSetRestart()]),
        ),
    )
    return build_game_result(
        problem, run_eager(controller, problem, build_full_set(matrix), options)
    )
