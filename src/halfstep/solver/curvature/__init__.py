"""The second-order necessary conditions of a problem that is stated by an objective."""

from .strategy import add_curvature_message, build_curvature_strategies

__all__ = ["add_curvature_message", "build_curvature_strategies"]
