"""`halfstep traffic`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..formats.text import get_suffix
from ..formats.traffic import read_network, read_tntp, write_flows
from ..formats.traffic.matrices import MATRIX_SUFFIXES, write_matrix
from ..formats.traffic.omx import import_openmatrix
from ..plot import convergence
from ..problems.traffic import TrafficResult, congestion, solve_traffic
from .json_output import write_json
from .options import FIGURE_SUFFIXES, GapTol, Json, MaxTime, Plot, Verbose, check_output_path
from .report import create_figure, report_result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TABLE_SUFFIXES = ".csv", ".tsv"
FLOW_WRITERS = {".csv": write_flows, ".json": write_json}


def run_traffic(
    net: Annotated[
        Path,
        typer.Argument(metavar="NET", help="The links: a table if .csv or .tsv, or else TNTP."),
    ],
    trips: Annotated[
        Path, typer.Argument(metavar="TRIPS", help="The demand, likewise or as .omx.")
    ],
    nodes: Annotated[Path | None, typer.Option(help="Zones, and coordinates for --plot.")] = None,
    toll_factor: Annotated[float | None, typer.Option(help="Time for each unit of toll.")] = None,
    distance_factor: Annotated[
        float | None, typer.Option(help="Time for each unit of length.")
    ] = None,
    matrix: Annotated[str | None, typer.Option(help="The matrix to read from .omx.")] = None,
    lookup: Annotated[str | None, typer.Option(help="The lookup of zones in .omx.")] = None,
    system_optimum: Annotated[
        bool, typer.Option("--system-optimum", help="Minimize the total cost, and find tolls.")
    ] = False,
    tol: GapTol = None,
    max_time: MaxTime = None,
    output: Annotated[
        Path | None, typer.Option(help="Save flows and costs as .csv, .json.")
    ] = None,
    skims: Annotated[
        Path | None, typer.Option(help="Save the zone-to-zone costs as .csv, .omx.")
    ] = None,
    plot: Plot = None,
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Find the flows on a road network at which no driver has a cheaper route."""
    inputs = [net, trips, *([nodes] if nodes else [])]
    check_output_path("--output", output, FLOW_WRITERS, inputs)
    check_output_path("--plot", plot, FIGURE_SUFFIXES, inputs)
    check_output_path("--skims", skims, MATRIX_SUFFIXES, inputs)
    if skims and output and skims.resolve() == output.resolve():
        raise ValueError(f"--skims {skims}: --output names the same file")
    if skims and skims.suffix.lower() == ".omx":
        import_openmatrix()  # fails before the solve if the extra is missing
    read_files = read_network if get_suffix(net) in TABLE_SUFFIXES else read_tntp
    factors = {"toll_factor": toll_factor, "distance_factor": distance_factor}
    explicit_factors = {name: factor for name, factor in factors.items() if factor is not None}
    try:
        network = read_files(net, trips, nodes, matrix=matrix, lookup=lookup, **explicit_factors)
    except ValueError as error:
        if get_suffix(net) in (*TABLE_SUFFIXES, ".tntp"):
            raise
        raise ValueError(
            f"{error} ({net} was read as TNTP; a table's name must end in .csv or .tsv)"
        ) from None
    result = solve_traffic(
        network,
        system_optimum=system_optimum,
        tol=tol,
        max_time=max_time,
        progress=not verbose,
        verbose=verbose,
    )
    exit_code = report_result(
        result,
        output,
        plot,
        json,
        writers=FLOW_WRITERS,
        draw_result=_draw_result,
        notes=network.notes,
    )
    if skims:
        _write_skims(skims, result)
    return exit_code


def _write_skims(path: Path, result: TrafficResult) -> None:
    zones, costs = result.compute_skims()
    matrices = {"cost": costs}
    if result.network.has_classes:
        names = (f"cost_{vehicle_class.name}" for vehicle_class in result.network.classes)
        matrices = dict(zip(names, costs, strict=True))
    write_matrix(path, matrices, zones)


def _draw_result(result: TrafficResult) -> "Figure":
    panel_count = 1 if result.network.coordinates is None else 2
    figure = create_figure(6 * panel_count, 3 + panel_count)
    axes = figure.add_subplot(1, panel_count, 1)
    convergence(axes, {f"{result.status}, relative gap {result.relative_gap:.1e}": result})
    axes.set(xlabel="evaluations of the link costs", ylabel="gap")
    if panel_count == 2:
        congestion(figure.add_subplot(1, 2, 2), result)
    return figure
