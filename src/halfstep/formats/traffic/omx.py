"""Open Matrix (OMX) files, through the optional `openmatrix` library."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...backend import Array
from ..table import MAX_CELLS
from ..text import LineError

MAX_ZONES = 10_000  # a dense matrix then takes 800 MB


def import_openmatrix() -> Any:
    try:
        import openmatrix
    except ImportError:
        raise ImportError(
            "OMX files require the extra halfstep[omx], which installs openmatrix on Python 3.14 "
            "only: its dependency h5py has no build for 3.15"
        ) from None
    return openmatrix


def read_omx(
    path: str | Path, matrix: str | None, lookup: str | None
) -> tuple[Array, list[str], list[str]]:
    """Return a square matrix, its zones as text, and notes. Errors are `LineError`s."""
    Path(path).stat()  # report a missing file in the same words as the other readers
    try:
        with import_openmatrix().open_file(path) as file:
            matrix_names, lookup_names = file.list_matrices(), file.list_mappings()
            matrix = _select_name("matrix", matrix, matrix_names)
            values = _read_dataset(file.data[matrix], "biuf", 2)
            if values.shape[0] != values.shape[1]:
                raise LineError(0, f"the matrix must be square, got shape {values.shape}")
            if np.count_nonzero(values) > MAX_CELLS:
                raise LineError(0, f"the matrix is over the limit of {MAX_CELLS:,} nonzero entries")
            unused = ", ".join(f"{name!r:.40}" for name in matrix_names if name != matrix)
            notes = [f"unused matrices: {unused}"] if unused else []
            if lookup is None and not lookup_names:
                zones = list(map(str, range(1, len(values) + 1)))
                return values, zones, [*notes, "assumed that the zones are numbered from 1"]
            lookup = _select_name("lookup", lookup, lookup_names)
            entries = _read_dataset(file.lookup[lookup], "iufSO", 1).tolist()
            zones = [
                entry.decode() if isinstance(entry, bytes) else str(entry) for entry in entries
            ]
    except (OSError, KeyError, RuntimeError, AttributeError, TypeError, ValueError) as error:
        raise LineError(0, f"not a valid OMX file ({error})") from None
    if not len(zones) == len(set(zones)) == len(values):
        raise LineError(0, f"the lookup {lookup!r:.40} must list {len(values)} distinct zones")
    return values, zones, notes


def _select_name(option: str, name: str | None, names: list[str]) -> str:
    if name in names or (name is None and len(names) == 1):
        return name or names[0]
    raise LineError(0, f"set {option} (--{option}) to one of {names!r:.200}, got {name!r}")


def _read_dataset(dataset: Any, dtype_kinds: str, ndim: int) -> Array:
    """Check the declared type and shape before any data is decompressed."""
    name, shape, dtype = f"{dataset.name!r:.40}", dataset.shape, dataset.dtype
    if dataset.external or dataset.is_virtual:
        raise LineError(0, f"{name} is stored in another file")
    if len(shape) != ndim or dtype.kind not in dtype_kinds or dtype.itemsize > 1000:
        raise LineError(0, f"{name} has an unsupported shape {shape} or dtype {dtype}")
    if max(shape) > MAX_ZONES:
        raise LineError(0, f"{name} has shape {shape}, over the limit of {MAX_ZONES:,} zones")
    return dataset[()]


def write_omx(path: Path, matrices: Mapping[str, Array], zones: Array) -> None:
    for name in matrices:
        if name in ("", ".") or "/" in name or "\0" in name:  # HDF5 reads a name as a path
            raise ValueError(f"{name!r:.40} is not a valid name for an OMX matrix")
    with import_openmatrix().open_file(path, "w") as file:
        for name, matrix in matrices.items():
            file.create_matrix(name, obj=matrix)
        file.create_mapping("zone", np.char.encode(zones) if zones.dtype.kind == "U" else zones)
