"""Build the rows of a list of constraints. Linear ones are stacked, to cost one product."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array, Layout
from ...linalg import is_sparse
from ...sets import Geometry
from .nonlinear_rows import NonlinearRows
from .rows import LinearRows, Owner, PlayerConstraint, Rows


class Group(NamedTuple):
    """The user's constraints that form one `Rows`."""

    indices: list[int]  # in the user's list
    offsets: list[int]  # of each one's first row, and then the row count


def get_constraint_name(constraints: list[Any], index: int) -> str:
    entry = constraints[index]
    return entry.name if isinstance(entry, PlayerConstraint) else f"constraints[{index}]"


def build_row_groups(
    constraints: list[Any], layout: Layout, x0: Array, geometry: Geometry
) -> tuple[list[Rows], list[Group]]:
    parts, owners = list(constraints), {}
    index_lists: dict[int | Owner | None, list[int]] = {}
    for k, entry in enumerate(constraints):
        if isinstance(entry, PlayerConstraint):
            _, parts[k], owners[k] = entry
        key = owners.get(k) if _is_stackable(parts[k], layout.size) else k
        index_lists.setdefault(key, []).append(k)

    def build_named_rows(k: int, constraint: Any) -> Rows:
        name = get_constraint_name(constraints, k)
        return _build_rows(name, constraint, layout, x0, geometry, owners.get(k))

    all_rows, groups = [], []
    for indices in index_lists.values():
        members = [parts[k] for k in indices]
        try:
            rows = build_named_rows(indices[0], _stack_constraints(members))
        except ValueError:
            for k in indices if len(indices) > 1 else ():  # raise it with the right name
                build_named_rows(k, parts[k])
            raise
        offsets = np.cumsum([0] + [len(member.lb) for member in members[:-1]], dtype=int)
        all_rows.append(rows)
        groups.append(Group(indices, [*offsets.tolist(), rows.user_row_count]))
    return all_rows, groups


def _build_rows(
    name: str, constraint: Any, layout: Layout, x0: Array, geometry: Geometry, owner: Owner | None
) -> Rows:
    has_bounds = hasattr(constraint, "lb") and hasattr(constraint, "ub")
    if not (has_bounds and (hasattr(constraint, "A") or hasattr(constraint, "fun"))):
        raise TypeError(
            f"{name} must be SciPy's LinearConstraint or NonlinearConstraint, got "
            f"{type(constraint).__name__}. Pass bounds and sets as domain="
        )
    if np.any(getattr(constraint, "keep_feasible", False)):
        raise ValueError(
            f"{name} has keep_feasible=True, but constraints hold only at the solution. "
            "A domain, such as Polyhedron, holds at every call"
        )
    if hasattr(constraint, "A"):
        return LinearRows(name, constraint, layout, owner)
    start = geometry.prox(x0, layout.backend.tiny)
    return NonlinearRows(name, constraint, layout, start, geometry, owner)


def _is_stackable(constraint: Any, size: int) -> bool:
    """Whether it has NumPy or SciPy arrays of the shapes that `LinearConstraint` gives them."""
    try:
        A, lb, ub, flags = constraint.A, constraint.lb, constraint.ub, constraint.keep_feasible
    except AttributeError:
        return False
    return (
        type(lb) is type(ub) is type(flags) is np.ndarray
        and (type(A) is np.ndarray or is_sparse(A))
        and lb.ndim == flags.ndim == 1
        and A.shape == (len(lb), size) == (*ub.shape, size)
    )


def _stack_constraints(constraints: list[Any]) -> Any:
    if len(constraints) == 1:
        return constraints[0]
    from scipy import sparse

    matrices = [constraint.A for constraint in constraints]
    if all(type(A) is np.ndarray for A in matrices):
        A = np.concatenate(matrices)
    else:
        A = sparse.vstack([A.tocsr() if is_sparse(A) else sparse.csr_array(A) for A in matrices])
    return SimpleNamespace(
        A=A,
        lb=np.concatenate([constraint.lb for constraint in constraints]),
        ub=np.concatenate([constraint.ub for constraint in constraints]),
        keep_feasible=np.concatenate([constraint.keep_feasible for constraint in constraints]),
    )
