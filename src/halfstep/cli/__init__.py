"""The `halfstep` command. Exit 0: solved; 1: not solved; 2: bad input."""

import io
import sys
from typing import cast

import typer

from .ampl import is_ampl_call, run_ampl
from .demo import run_demo
from .game import run_game
from .lcp import run_lcp
from .report import escape_text
from .reproduce import run_reproduce
from .traffic import run_traffic

app = typer.Typer(
    help="Solve variational inequalities. Exit 0: solved; 1: not solved; 2: bad input.",
    epilog=(
        "halfstep --version prints the version. "
        "For AMPL and Pyomo: halfstep STUB -AMPL solves STUB.nl, and halfstep -= lists options."
    ),
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("demo")(run_demo)
app.command("reproduce")(run_reproduce)
app.command("lcp")(run_lcp)
app.command("game")(run_game)
app.command("traffic")(run_traffic)


def main() -> None:
    # A file's labels may contain characters that the output encoding cannot represent.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        if is_ampl_call(sys.argv[1:]):
            sys.exit(run_ampl(sys.argv[1:]))
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="halfstep", standalone_mode=False))
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except (ValueError, TypeError, ArithmeticError, ImportError) as error:
        message = str(error)
    except MemoryError as error:
        message = f"the problem does not fit in the available memory. {error}".strip()
    except typer.TyperException as error:
        message = error.format_message()
    print(f"halfstep: error: {escape_text(message)}", file=sys.stderr)
    sys.exit(2)
