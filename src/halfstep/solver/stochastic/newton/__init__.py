"""Stochastic Newton steps, with a dense Jacobian from common random numbers."""

from .algorithm import StochasticNewton

__all__ = ["StochasticNewton"]
