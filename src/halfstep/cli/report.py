"""Print a result, and save it and its figure."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import plot
from ..formats import replace_atomically
from ..solver import Result
from .json_output import format_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def report_result(
    result: Result,
    output: Path | None,
    figure_path: Path | None,
    print_json: bool,
    *,
    writers: Mapping[str, Callable[[Path, Any], object]],
    draw_result: Callable[[Any], "Figure"] | None = None,
    notes: Sequence[str] = (),
) -> int:
    """Print and save a result, solved or not, with notes on the input. Return the exit code."""
    if print_json:
        print(format_json(result))
    else:
        print(result, *(f"note: {escape_text(note)}" for note in notes), sep="\n")
    if output:
        with replace_atomically(output) as temporary_path:
            writers[output.suffix.lower()](temporary_path, result)
    if figure_path:
        save_figure((draw_result or _draw_convergence)(result), figure_path)
    return 0 if result.success else 1


def escape_text(text: str) -> str:
    """Escape the line breaks and terminal controls that file names and contents may contain."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _draw_convergence(result: Result) -> "Figure":
    figure = create_figure(6, 4)
    plot.convergence(figure.subplots(), {str(result.status): result})
    return figure


def create_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def save_figure(figure: "Figure", path: Path) -> None:
    with replace_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=150)
