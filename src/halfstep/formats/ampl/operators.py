"""The operators of `.nl` expressions, by their codes, with their partial derivatives."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array


class Operator(NamedTuple):
    arity: int
    evaluate: Callable[..., Array]  # of the operands
    differentiate: Callable[..., tuple[Any, ...]]  # of the value and the operands


def _build_unary(evaluate: Callable[..., Array], derivative: Callable[..., Any]) -> Operator:
    return Operator(1, evaluate, lambda value, a: (derivative(value, a),))


def _build_piecewise_constant(arity: int, evaluate: Callable[..., Array]) -> Operator:
    def propagate_nan(*operands: Array) -> Array:
        return np.where(np.isnan(operands).any(axis=0), np.nan, evaluate(*operands))

    return Operator(arity, propagate_nan, lambda *_: (0,) * arity)


def _select(condition: Array, if_true: Array, if_false: Array) -> Array:
    """The branch that is not taken may be undefined."""
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, if_true, if_false))


def _differentiate_power(value: Array, base: Array, exponent: Array) -> tuple[Array, Array]:
    return (
        np.where(exponent == 0, 0, exponent * base ** (exponent - 1)),
        np.where(value == 0, 0, value * np.log(base)),
    )


SUM = 54
# These take a list, whose length is on the next line.
REDUCTIONS: dict[int, np.ufunc] = {11: np.minimum, 12: np.maximum, SUM: np.add}

OPERATORS = {
    0: Operator(2, np.add, lambda *_: (1, 1)),
    1: Operator(2, np.subtract, lambda *_: (1, -1)),
    2: Operator(2, np.multiply, lambda _, a, b: (b, a)),
    3: Operator(2, np.divide, lambda value, _, b: (1 / b, -value / b)),
    4: Operator(2, np.fmod, lambda _, a, b: (1, -np.trunc(a / b))),
    5: Operator(2, np.power, _differentiate_power),
    6: Operator(2, lambda a, b: np.maximum(a - b, 0), lambda _, a, b: (a > b, -1.0 * (a > b))),
    13: _build_piecewise_constant(1, np.floor),
    14: _build_piecewise_constant(1, np.ceil),
    15: _build_unary(np.abs, lambda _, a: np.where(a < 0, -1, 1)),
    16: _build_unary(np.negative, lambda *_: -1),
    20: Operator(2, lambda a, b: _select(a, 1, np.sign(abs(b))), lambda *_: (0, 0)),
    21: Operator(2, lambda a, b: _select(a, np.sign(abs(b)), 0), lambda *_: (0, 0)),
    22: _build_piecewise_constant(2, np.less),
    23: _build_piecewise_constant(2, np.less_equal),
    24: _build_piecewise_constant(2, np.equal),
    28: _build_piecewise_constant(2, np.greater_equal),
    29: _build_piecewise_constant(2, np.greater),
    30: _build_piecewise_constant(2, np.not_equal),
    34: _build_piecewise_constant(1, np.logical_not),
    35: Operator(3, _select, lambda _, condition, *__: (0, condition != 0, condition == 0)),
    37: _build_unary(np.tanh, lambda _, a: np.cosh(a) ** -2),
    38: _build_unary(np.tan, lambda value, _: 1 + value**2),
    39: _build_unary(np.sqrt, lambda value, _: 0.5 / value),
    40: _build_unary(np.sinh, lambda _, a: np.cosh(a)),
    41: _build_unary(np.sin, lambda _, a: np.cos(a)),
    42: _build_unary(np.log10, lambda _, a: 1 / (math.log(10) * a)),
    43: _build_unary(np.log, lambda _, a: 1 / a),
    44: _build_unary(np.exp, lambda value, _: value),
    45: _build_unary(np.cosh, lambda _, a: np.sinh(a)),
    46: _build_unary(np.cos, lambda _, a: -np.sin(a)),
    47: _build_unary(np.arctanh, lambda _, a: 1 / (1 - a**2)),
    48: Operator(2, np.arctan2, lambda _, a, b: (b / (a**2 + b**2), -a / (a**2 + b**2))),
    49: _build_unary(np.arctan, lambda _, a: 1 / (1 + a**2)),
    50: _build_unary(np.arcsinh, lambda _, a: 1 / np.hypot(1, a)),
    51: _build_unary(np.arcsin, lambda _, a: (1 - a**2) ** -0.5),
    52: _build_unary(np.arccosh, lambda _, a: (a**2 - 1) ** -0.5),
    53: _build_unary(np.arccos, lambda _, a: -((1 - a**2) ** -0.5)),
}
