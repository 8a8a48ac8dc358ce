"""`halfstep STUB -AMPL`: the protocol through which AMPL and Pyomo run a solver."""

import os
from pathlib import Path

from ... import __version__
from ...formats.ampl import ComplementarityModel, read_nl, write_sol
from ..report import escape_text
from .options import OPTIONS_VARIABLE, format_option_list, parse_options
from .solution import solve_model

BANNER = f"halfstep {__version__}"


def is_ampl_call(arguments: list[str]) -> bool:
    return "-AMPL" in arguments or arguments in (["-v"], ["--version"], ["-="])


def run_ampl(arguments: list[str]) -> int:
    """Return 0 whenever STUB.sol has been written, since that file holds the status."""
    if "-AMPL" not in arguments:
        print(format_option_list() if arguments == ["-="] else BANNER)
        return 0
    if arguments.index("-AMPL") != 1:
        raise ValueError(f"expected STUB -AMPL [name=value ...], got {' '.join(arguments):.200}")
    options = parse_options(os.environ.get(OPTIONS_VARIABLE, ""), *arguments[2:])
    stub = arguments[0].removesuffix(".nl")
    model = read_nl(Path(f"{stub}.nl"))
    x, result_code, message = solve_model(ComplementarityModel(model), options)
    message = escape_text(f"{BANNER}: {message}")
    write_sol(Path(f"{stub}.sol"), model, message, x, result_code)
    print(message)
    return 0
