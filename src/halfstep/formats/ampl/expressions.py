"""From the lines of an `.nl` file's C and V segments to an expression graph."""

import numpy as np

from ...backend import Array
from .graph import CONSTANT, DEFINED_VARIABLE, VARIABLE, ExpressionGraph, Nodes
from .header import Header
from .lines import Lines
from .operators import OPERATORS, REDUCTIONS, SUM

PRODUCT = 2
MAX_OPERATOR_CODE = 1000


def parse_expressions(
    lines: Lines, header: Header, indices: Array, function_indices: Array, definition_lines: Array
) -> Nodes:
    """Parse the lines `indices`, each of which belongs to the given function.

    `definition_lines` has the index of each function's first line.
    """
    lines.require_counts(indices, 1, "a line of an expression")
    is_operator, is_variable = lines.has_key("o")[indices], lines.has_key("v")[indices]
    codes, arities = np.full(len(indices), CONSTANT), np.zeros(len(indices), np.intp)
    codes[is_operator] = lines.get_integers(
        indices[is_operator], 0, "an operator", MAX_OPERATOR_CODE
    )
    is_supported = ~is_operator | np.isin(codes, [*OPERATORS, *REDUCTIONS])
    code = codes[np.argmin(is_supported)]
    lines.require(indices, is_supported, f"the operator o{code} is not supported")

    is_list, is_length = np.isin(codes, list(REDUCTIONS)), lines.keys[indices] == 0
    is_last = np.diff(function_indices, append=-1) != 0
    has_length = np.append(is_length[1:], False) & ~is_last
    lines.require(indices, has_length | ~is_list, "the operator lacks the length of its list")
    is_node = lines.has_key("onslv")[indices] | np.r_[False, is_list[:-1]]
    lines.require(indices, is_node, "expected an operator (o), a number (n) or a variable (v)")
    arity_table = np.zeros(MAX_OPERATOR_CODE, np.intp)
    arity_table[list(OPERATORS)] = [operator.arity for operator in OPERATORS.values()]
    arities[is_operator] = arity_table[codes[is_operator]]
    arities[is_list] = lines.get_integers(indices[is_length], 0, "a length", len(indices), 1)

    size = header.variable_count
    columns = lines.get_integers(
        indices[is_variable], 0, "a variable's index", size + header.defined_variable_count
    )
    require_defined(
        lines,
        header,
        indices[is_variable],
        columns,
        function_indices[is_variable],
        definition_lines,
    )
    codes[is_variable] = np.where(columns < size, VARIABLE, DEFINED_VARIABLE)
    payloads = lines.values[lines.starts[indices]]
    nodes = Nodes(*(array[~is_length] for array in (codes, arities, payloads, function_indices)))
    _require_complete(lines, indices[~is_length], nodes)
    return nodes


def require_defined(
    lines: Lines,
    header: Header,
    indices: Array,
    columns: Array,
    function_indices: Array,
    definition_lines: Array,
) -> None:
    """A defined variable must precede its users, which also rules out cycles."""
    is_defined = columns >= header.variable_count
    definitions = columns[is_defined] - header.variable_count + header.constraint_count
    is_earlier = definition_lines[definitions] < definition_lines[function_indices[is_defined]]
    lines.require(
        indices[is_defined], is_earlier, "a defined variable is used before its V segment"
    )


def build_graph(
    nodes: Nodes, header: Header, term_functions: Array, columns: Array, coefficients: Array
) -> ExpressionGraph:
    """Add the linear terms of defined variables to their expressions, as sums of products."""
    functions, term_counts = np.unique(term_functions, return_counts=True)
    leaf_codes = np.where(columns < header.variable_count, VARIABLE, DEFINED_VARIABLE)
    ones = np.ones_like(columns)
    sums = Nodes(np.full(len(functions), SUM), term_counts + 1, 0 * functions, functions)
    products = Nodes(
        np.c_[PRODUCT * ones, CONSTANT * ones, leaf_codes].ravel(),
        np.outer(ones, [2, 0, 0]).ravel(),
        np.c_[0 * ones, coefficients, columns].ravel(),
        np.repeat(term_functions, 3),
    )
    nodes = Nodes(*map(np.concatenate, zip(sums, products, nodes, strict=True)))
    order = np.argsort(nodes.function_indices, kind="stable")
    nodes = Nodes(*(array[order] for array in nodes))
    return ExpressionGraph(nodes, header.variable_count, header.constraint_count)


def _require_complete(lines: Lines, indices: Array, nodes: Nodes) -> None:
    """In prefix order, the count of missing operands reaches zero at the last node only."""
    is_last = np.diff(nodes.function_indices, append=-1) != 0
    missing_counts = 1 + np.cumsum(nodes.arities - 1) + (np.cumsum(is_last) - is_last)
    is_valid = (missing_counts == 0) == is_last
    is_short = is_last[np.argmin(is_valid)]
    cause = "lacks an operand" if is_short else "ends here, but further lines follow it"
    lines.require(indices, is_valid, f"the expression {cause}")
