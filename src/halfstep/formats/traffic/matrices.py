"""Write labeled zone-to-zone matrices."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...backend import Array
from ...problems.traffic.validation import as_node_names
from ..atomic import replace_atomically
from ..table import write_table
from .omx import write_omx

MATRIX_SUFFIXES = (".csv", ".omx")


def write_matrix(path: str | Path, matrices: Mapping[str, Any], zones: Any) -> None:
    """Write {name: matrix}, where matrix[i, j] is from zones[i] to zones[j], as .csv or .omx.

    A CSV file has the zones in its first row and column, and the name in its top left cell.
    Several matrices are stacked, with their names in an additional first column.
    """
    path, zones = Path(path), as_node_names("zones", zones)
    if path.suffix.lower() not in MATRIX_SUFFIXES:
        raise ValueError(f"{path}: the name must end in one of {', '.join(MATRIX_SUFFIXES)}")
    arrays = {name: np.asarray(matrix, float) for name, matrix in matrices.items()}
    if (shapes := {array.shape for array in arrays.values()}) != {(len(zones), len(zones))}:
        raise ValueError(f"matrices have shapes {sorted(shapes)}, but there are {len(zones)} zones")
    with replace_atomically(path) as temporary_path:
        if path.suffix.lower() == ".omx":
            write_omx(temporary_path, arrays, zones)
        else:
            write_table(temporary_path, _generate_rows(arrays, zones.tolist()))


def _generate_rows(matrices: Mapping[str, Array], zones: list[Any]) -> Iterator[list[Any]]:
    is_stacked = len(matrices) > 1
    yield [*(("matrix", "origin") if is_stacked else matrices), *zones]
    for name, matrix in matrices.items():
        for zone, row in zip(zones, matrix, strict=True):
            yield [name] * is_stacked + [zone, *row.tolist()]
