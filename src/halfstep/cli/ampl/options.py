"""The solver options of the AMPL protocol, which are keyword arguments of `solve`."""

import shlex
from collections.abc import Callable
from typing import Any

OPTIONS_VARIABLE = "halfstep_options"


def _parse_integer(text: str) -> int:
    if not (value := float(text)).is_integer():  # Pyomo writes 1e6 as 1000000.0
        raise ValueError
    return int(value)


def _parse_flag(text: str) -> bool:
    return bool(["0", "1", "false", "true"].index(text.lower()) % 2)


OPTIONS: dict[str, tuple[Callable[[str], Any], str]] = {
    "atol": (float, "a number: the absolute tolerance of the residual; 0 by default"),
    "max_calls": (_parse_integer, "an integer: the limit on evaluations of the model"),
    "max_iterations": (_parse_integer, "an integer: the limit on iterations"),
    "max_time": (float, "a number: the time limit in seconds"),
    "method": (str, "a name: newton by default, or auto"),
    "tol": (float, "a number: the relative tolerance; 1e-8 by default"),
    "verbose": (_parse_flag, "0 or 1: log the iterations"),
    "x_scale": (float, "a number: the size below which a variable counts as zero"),
}


def format_option_list() -> str:
    return "\n".join(f"{name:16}{description}" for name, (_, description) in OPTIONS.items())


def parse_options(*texts: str) -> dict[str, Any]:
    """Parse `name=value` and `name value` pairs. A later value replaces an earlier one."""
    try:
        words = iter(shlex.split(" ".join(texts).replace("=", " ")))
    except ValueError as error:
        raise ValueError(f"cannot split the options {' '.join(texts)!r:.200}: {error}") from None
    options = {}
    for name in words:
        if name not in OPTIONS:
            raise ValueError(f"unknown option {name!r:.80}; choose from {', '.join(OPTIONS)}")
        (parse_value, description), text = OPTIONS[name], next(words, "")
        try:
            options[name] = parse_value(text)
        except ValueError:
            kind = description.partition(":")[0]
            raise ValueError(f"option {name} must be {kind}, got {text!r:.80}") from None
    return options
