"""The options that the solving commands share, and the validation of output paths."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")

Tol = Annotated[float | None, typer.Option(help="Relative tolerance; 1e-8 if not given.")]
GapTol = Annotated[float | None, typer.Option(help="Relative gap; 1e-8 if not given.")]
MaxTime = Annotated[float | None, typer.Option(help="Time limit in seconds.")]
Plot = Annotated[Path | None, typer.Option(help=f"Save a figure as {', '.join(FIGURE_SUFFIXES)}.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Log the iterations to standard error.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def check_output_path(
    option: str, path: Path | None, suffixes: Collection[str], inputs: Collection[Path] = ()
) -> None:
    """Reject an invalid output path before the solve starts."""
    if path is None:
        return
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{option} {path}: the name must end in one of {', '.join(suffixes)}")
    if not path.parent.is_dir():
        raise ValueError(f"{option} {path}: the directory {path.parent} does not exist")
    if path.is_dir():
        raise ValueError(f"{option} {path}: the path is a directory")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise ValueError(f"{option} {path}: writing it would overwrite an input")
