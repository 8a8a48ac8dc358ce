"""The JSON form of a result, which is a stored format."""

import json
import math
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..problems.traffic import TrafficResult
from ..solver import Result
from ..solver.result import HISTORY

JSON_FORMAT = 1


def write_json(path: Path, result: Result) -> None:
    path.write_text(format_json(result) + "\n")


def format_json(result: Result) -> str:
    """Return the result's public fields as one object."""
    names = [field.name for field in fields(result) if field.name[0] != "_"]
    values = {name: getattr(result, name) for name in [*names, "success"] if name != "scales"}
    history = {name: result.history[name] for name in HISTORY.names or ()}
    values |= {"status": str(result.status), "history": history, "format": JSON_FORMAT}
    if isinstance(result, TrafficResult):
        values["notes"] = result.network.notes
    return json.dumps(to_json_value(values))


def to_json_value(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): to_json_value(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_json_value, value))
    # JSON has no NaN or infinity.
    return None if isinstance(value, float) and not math.isfinite(value) else value
