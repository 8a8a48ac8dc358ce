"""Road network files."""

from .matrices import MATRIX_SUFFIXES, write_matrix
from .tables import read_network, write_flows
from .tntp import read_tntp

__all__ = ["MATRIX_SUFFIXES", "read_network", "read_tntp", "write_flows", "write_matrix"]
