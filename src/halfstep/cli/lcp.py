"""`halfstep lcp`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from ..formats import read_matrix, write_vector
from ..problems import solve_lcp
from ..solver import Result
from .json_output import write_json
from .options import FIGURE_SUFFIXES, Json, MaxTime, Plot, Tol, Verbose, check_output_path
from .report import report_result


def _write_text(path: Path, result: Result) -> None:
    np.savetxt(path, result.x, "%.17g")


def _write_npy(path: Path, result: Result) -> None:
    with path.open("wb") as file:  # given a name, NumPy would add a suffix to ".NPY"
        np.save(file, result.x)


VECTOR_WRITERS: dict[str, Callable[[Path, Result], object]] = {
    ".mtx": lambda path, result: write_vector(path, result.x),
    ".csv": _write_text,
    ".txt": _write_text,
    ".npy": _write_npy,
    ".json": write_json,
}
Output = Annotated[
    Path | None, typer.Option(help=f"Save the solution as {', '.join(VECTOR_WRITERS)}.")
]


def run_lcp(
    matrix: Annotated[Path, typer.Argument(metavar="M.mtx", help="A square matrix.")],
    vector: Annotated[Path, typer.Argument(metavar="q.mtx", help="One column, or one row.")],
    tol: Tol = None,
    max_time: MaxTime = None,
    output: Output = None,
    plot: Plot = None,
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Find x >= 0 with Mx + q >= 0 and x.(Mx + q) = 0, from Matrix Market files."""
    check_output_path("--output", output, VECTOR_WRITERS, (matrix, vector))
    check_output_path("--plot", plot, FIGURE_SUFFIXES, (matrix, vector))
    M, q = read_matrix(matrix), read_matrix(vector)
    row_count, column_count = M.shape
    if row_count != column_count or row_count == 0:
        raise ValueError(
            f"{matrix}: M must be square and not empty, got {row_count} by {column_count}"
        )
    if q.shape not in ((row_count, 1), (1, row_count)):
        raise ValueError(
            f"{vector}: q is {q.shape[0]} by {q.shape[1]}, "
            f"but M needs a vector of {row_count} entries"
        )
    result = solve_lcp(M, q, tol=tol, max_time=max_time, progress=not verbose, verbose=verbose)
    return report_result(result, output, plot, json, writers=VECTOR_WRITERS)
