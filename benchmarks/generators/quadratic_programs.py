"""Read quadratic and linear programs: min x'Px / 2 + q'x + r over lower <= Ax <= upper."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.io import loadmat


class QuadraticProgram(NamedTuple):
    P: Any
    q: np.ndarray
    r: float
    A: Any  # its last rows are the identity, for the variables' bounds
    lower: np.ndarray
    upper: np.ndarray


def read_program(path):
    return _read_mat(path) if path.suffix == ".mat" else _read_mps(path)


def _read_mat(path):
    file = loadmat(path, spmatrix=False)
    q, r, lower, upper = (file[name].astype(float).ravel() for name in "qrlu")
    lower[lower <= -1e20], upper[upper >= 1e20] = -np.inf, np.inf
    return QuadraticProgram(
        sparse.csr_array(file["P"]), q, r[0], sparse.csr_array(file["A"]), lower, upper
    )


def _read_mps(path):
    sections = defaultdict(list)
    for line in path.read_text().splitlines():
        if line[:1].isalpha():
            section = sections[line.split()[0]]
        elif line.strip() and line[0] != "*":
            section.append(line.split())

    def parse_entries(tokens):
        tokens = tokens[len(tokens) % 2 :]
        return [
            (rows[row], float(value)) for row, value in zip(tokens[::2], tokens[1::2], strict=True)
        ]

    rows = {name: k for k, (_, name) in enumerate(sections["ROWS"])}
    columns = {name: k for k, name in enumerate(dict.fromkeys(w[0] for w in sections["COLUMNS"]))}
    row_types, n = np.array([kind for kind, _ in sections["ROWS"]]), len(columns)
    A, rhs = np.zeros((len(rows), n)), np.zeros(len(rows))
    for tokens in sections["COLUMNS"]:
        for row, value in parse_entries(tokens):
            A[row, columns[tokens[0]]] = value
    for tokens in sections["RHS"]:
        for row, value in parse_entries(tokens):
            rhs[row] = value
    lower = np.where(np.isin(row_types, ["G", "E"]), rhs, -np.inf)
    upper = np.where(np.isin(row_types, ["L", "E"]), rhs, np.inf)
    for tokens in sections["RANGES"]:
        for row, width in parse_entries(tokens):
            if row_types[row] == "G" or (row_types[row] == "E" and width > 0):
                upper[row] = rhs[row] + abs(width)
            else:
                lower[row] = rhs[row] - abs(width)
    variable_lower, variable_upper = np.zeros(n), np.full(n, np.inf)
    for kind, _, column, *value in sections["BOUNDS"]:
        k = columns[column]
        if kind == "FR":
            variable_lower[k] = -np.inf
        if kind in ("LO", "FX"):
            variable_lower[k] = float(*value)
        if kind in ("UP", "FX"):
            variable_upper[k] = float(*value)
    objective_row, is_constraint = np.argmax(row_types == "N"), row_types != "N"
    return QuadraticProgram(
        sparse.csr_array((n, n)),
        A[objective_row],
        -rhs[objective_row],
        sparse.csr_array(np.vstack([A[is_constraint], np.eye(n)])),
        np.r_[lower[is_constraint], variable_lower],
        np.r_[upper[is_constraint], variable_upper],
    )
