"""`constraints=`: the primal-dual problem over x and the multipliers, and a feasibility test."""

from .lagrangian import Lagrangian
from .rows import Owner, PlayerConstraint, to_constraint_list

__all__ = ["Lagrangian", "Owner", "PlayerConstraint", "to_constraint_list"]
