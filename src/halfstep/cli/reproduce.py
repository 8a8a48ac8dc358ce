"""`halfstep reproduce`: the paper's experiments, as figures and as data."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import __version__
from ..formats import replace_atomically
from ..reproduce import EXPERIMENTS, FORMAT_VERSION, run_experiment
from .json_output import to_json_value


def run_reproduce(
    output_directory: Annotated[
        Path, typer.Option("--out", help="The directory for the figures and results.json.")
    ] = Path("halfstep-paper"),
    quick: Annotated[bool, typer.Option("--quick", help="Shorter runs and fewer seeds.")] = False,
    seed: Annotated[
        int, typer.Option(min=0, help="The random seed of the problems and the noise.")
    ] = 0,
) -> int:
    """Repeat the paper's experiments and measure its rates. Exit 1 if a claim fails."""
    if output_directory.exists() and not output_directory.is_dir():
        raise ValueError(f"--out {output_directory} exists and is not a directory")
    output_directory.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {"format": FORMAT_VERSION, "halfstep": __version__}
    results |= {"quick": quick, "seed": seed, "success": True}
    for name in EXPERIMENTS:
        print(name, flush=True)
        results[name] = run_experiment(name, output_directory, quick=quick, seed=seed)
        for claim in results[name]["claims"]:
            print(f"  {'ok    ' if claim['holds'] else 'FAILED'} {claim['statement']}")
            results["success"] &= claim["holds"]
    with replace_atomically(output_directory / "results.json") as temporary_path:
        temporary_path.write_text(json.dumps(to_json_value(results), indent=1) + "\n")
    print(f"Saved the figures and results.json in {output_directory}")
    return 0 if results["success"] else 1
