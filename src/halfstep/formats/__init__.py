"""Readers of problem files, and writers of results."""

from .atomic import replace_atomically
from .matrix_market import read_matrix, write_vector

__all__ = ["read_matrix", "replace_atomically", "write_vector"]
