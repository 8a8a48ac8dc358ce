"""AMPL's text `.nl` files as mixed complementarity problems, and its `.sol` files."""

from .complementarity import ComplementarityModel
from .nl import NlModel, read_nl
from .sol import write_sol

__all__ = ["ComplementarityModel", "NlModel", "read_nl", "write_sol"]
