"""Write the `.sol` file from which AMPL and Pyomo read a solver's result."""

from pathlib import Path

from ...backend import Array
from ..atomic import replace_atomically
from .nl import NlModel


def write_sol(path: Path, model: NlModel, message: str, x: Array, result_code: int) -> None:
    """`message` is one line, and `result_code` is AMPL's `solve_result_num`."""
    options, tolerance = model.options, []
    if options[1:2] == ["3"]:  # a tolerance follows the counts, and counts as two options
        *options, last = options
        tolerance = [last]
    counts = len(model.row_names), 0, len(x), len(x)  # no dual values are written
    lines = [message, "", "Options", len(options) + 2 * len(tolerance), *options, *counts]
    lines += [*tolerance, *x.tolist(), f"objno 0 {result_code}", ""]
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text("\n".join(map(str, lines)), "utf-8")
