"""`halfstep game`."""

from pathlib import Path
from typing import Annotated

import typer

from ..formats.games import read_game, write_strategies
from ..problems.games import solve_game
from .json_output import write_json
from .options import FIGURE_SUFFIXES, GapTol, Json, MaxTime, Plot, Verbose, check_output_path
from .report import report_result

STRATEGY_WRITERS = {".csv": write_strategies, ".json": write_json}


def run_game(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Gambit's .nfg or .efg, or .csv, .mtx or .npy.")
    ],
    header: Annotated[
        bool | None, typer.Option(help="Whether a table's first row holds labels.")
    ] = None,
    row_labels: Annotated[
        bool | None, typer.Option(help="Whether a table's first column holds labels.")
    ] = None,
    tol: GapTol = None,
    max_time: MaxTime = None,
    output: Annotated[Path | None, typer.Option(help="Save the strategies as .csv, .json.")] = None,
    plot: Plot = None,
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Find an equilibrium of a game. In a payoff matrix, the row player maximizes."""
    check_output_path("--output", output, STRATEGY_WRITERS, [file])
    check_output_path("--plot", plot, FIGURE_SUFFIXES, [file])
    problem = read_game(file, header=header, row_labels=row_labels)
    result = solve_game(problem, tol=tol, max_time=max_time, progress=not verbose, verbose=verbose)
    return report_result(result, output, plot, json, writers=STRATEGY_WRITERS)
