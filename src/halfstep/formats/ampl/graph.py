"""Evaluate and differentiate all expressions of a model together.

Nodes of one height and one operator form a group, which is one NumPy call. Each expression is a
tree, so one reverse sweep gives all their gradients; sparse products chain the defined variables.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array
from ..text import LineError
from .operators import OPERATORS, REDUCTIONS, SUM

CONSTANT, VARIABLE, DEFINED_VARIABLE = -1, -2, -3  # the codes of leaves
MAX_HEIGHT = 20_000  # nested operations; each level costs a few NumPy calls in every evaluation


class Nodes(NamedTuple):
    """Expressions in prefix order, one after the other."""

    codes: Array  # of an operator or a leaf
    arities: Array
    payloads: Array  # a constant's value, or the index of a variable or a defined variable
    function_indices: Array  # of the constraint, or the constraint count plus a defined variable's


class _Group(NamedTuple):
    code: int
    nodes: Array
    operands: Array  # for an operator, a row for each operand; for a list, all in sequence
    arities: Array  # of lists


class ExpressionGraph:
    """The first `constraint_count` functions are the results; the others define variables."""

    def __init__(self, nodes: Nodes, variable_count: int, constraint_count: int) -> None:
        self.variable_count, self.constraint_count = variable_count, constraint_count
        functions = nodes.function_indices
        roots = np.flatnonzero(np.diff(functions, prepend=-1))
        self._roots = roots[np.argsort(functions[roots])]
        self._constants = np.where(nodes.codes == CONSTANT, nodes.payloads, 0.0)
        self._leaves = np.flatnonzero(nodes.codes <= VARIABLE)
        columns = nodes.payloads[self._leaves].astype(np.intp)
        self._leaf_coordinates = functions[self._leaves], columns
        is_defined = columns >= variable_count
        self._inputs = self._leaves[~is_defined], columns[~is_defined]
        definitions = self._roots[columns[is_defined] - variable_count + constraint_count]
        self._groups = _build_groups(nodes, self._leaves[is_defined], definitions)

    def evaluate(self, x: Array) -> Array:
        return self._evaluate_nodes(x)[self._roots[: self.constraint_count]]

    @np.errstate(all="ignore")
    def compute_jacobian(self, x: Array) -> Any:
        values, adjoints = self._evaluate_nodes(x), np.zeros(len(self._constants))
        adjoints[self._roots] = 1
        for code, nodes, operands, arities in reversed(self._groups):
            if code == DEFINED_VARIABLE:
                continue
            if code in REDUCTIONS:
                parents = np.repeat(nodes, arities)
                weights = 1.0 if code == SUM else _select_first(values, parents, operands)
                adjoints[operands] = _multiply(adjoints[parents], weights)
                continue
            partials = OPERATORS[code].differentiate(values[nodes], *values[operands])
            for children, partial in zip(operands, partials, strict=True):
                adjoints[children] = _multiply(adjoints[nodes], partial)
        return self._chain_gradients(adjoints[self._leaves])

    def compute_pattern(self) -> Any:
        """Return a Boolean array of the variables that occur in each result."""
        return self._chain_gradients(np.ones(len(self._leaves), bool))

    def _chain_gradients(self, leaf_derivatives: Array) -> Any:
        """Substitute the defined variables' gradients, one level of nesting at a time."""
        from scipy import sparse

        size, count = self.variable_count, self.constraint_count
        shape = len(self._roots), size + len(self._roots) - count
        gradients = sparse.csr_array((leaf_derivatives, self._leaf_coordinates), shape)
        gradients.eliminate_zeros()
        terms, definitions = [gradients[:count]], gradients[count:]
        while (weights := terms[-1][:, size:]).nnz:
            terms.append(weights @ definitions)
        entries = sparse.vstack(terms, format="csr")[:, :size].tocoo()
        coordinates = entries.coords[0] % count, entries.coords[1]
        return sparse.csr_array((entries.data, coordinates), (count, size))

    @np.errstate(all="ignore")
    def _evaluate_nodes(self, x: Array) -> Array:
        values = self._constants.copy()
        values[self._inputs[0]] = x[self._inputs[1]]
        for code, nodes, operands, arities in self._groups:
            if code == DEFINED_VARIABLE:
                values[nodes] = values[operands]
            elif code in REDUCTIONS:
                starts = np.cumsum(arities) - arities
                values[nodes] = REDUCTIONS[code].reduceat(values[operands], starts)
            else:
                values[nodes] = OPERATORS[code].evaluate(*values[operands])
        return values


def _multiply(adjoints: Array, partials: Any) -> Array:
    """Zero wins over NaN and infinity, which come from branches that do not affect the value."""
    return np.where((adjoints == 0) | (partials == 0), 0, adjoints * partials)


def _select_first(values: Array, parents: Array, operands: Array) -> Array:
    """Return 1 for the first operand of each minimum or maximum that attains it, and 0 else."""
    attaining, weights = np.flatnonzero(values[operands] == values[parents]), np.zeros(len(parents))
    weights[attaining[np.diff(parents[attaining], prepend=-1) != 0]] = 1
    return weights


def _concatenate_ranges(starts: Array, lengths: Array) -> Array:
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


def _find_operands(arities: Array) -> Array:
    """Return the operands of each node in turn, for complete expressions in prefix order.

    Let a node's depth be the sum of arity - 1 over the earlier nodes. Operand k of node i is the
    first later node whose depth is that of node i + 1, less k.
    """
    count, depths = len(arities), np.r_[0, np.cumsum(arities - 1)]
    parents = np.repeat(np.arange(count), arities)
    operand_depths = depths[parents + 1] - _concatenate_ranges(0 * arities, arities)
    keys = np.sort(depths[:-1] * count + np.arange(count))
    return keys[np.searchsorted(keys, operand_depths * count + parents + 1)] % count


def _compute_heights(parents: Array, children: Array, count: int) -> Array:
    """Sort the nodes topologically, by Kahn's algorithm on a whole level at a time."""
    parents = parents[np.argsort(children, kind="stable")]
    parent_counts = np.bincount(children, minlength=count)
    starts = np.cumsum(parent_counts) - parent_counts
    pending_counts, heights = np.bincount(parents, minlength=count), np.zeros(count, np.intp)
    level = np.flatnonzero(pending_counts == 0)
    for height in range(MAX_HEIGHT + 2):
        if not len(level):
            return heights
        heights[level] = height
        users = parents[_concatenate_ranges(starts[level], parent_counts[level])]
        np.subtract.at(pending_counts, users, 1)
        level = np.unique(users[pending_counts[users] == 0])
    raise LineError(0, f"expressions are nested beyond the limit of {MAX_HEIGHT:,} levels")


def _build_groups(nodes: Nodes, references: Array, definitions: Array) -> list[_Group]:
    """`references` are the leaves for defined variables, and `definitions` their roots."""
    codes, arities, count = nodes.codes, nodes.arities, len(nodes.codes)
    operands, starts = _find_operands(arities), np.cumsum(arities) - arities
    parents = np.r_[np.repeat(np.arange(count), arities), references]
    heights = _compute_heights(parents, np.r_[operands, definitions], count)
    targets = np.zeros(count, np.intp)
    targets[references] = definitions
    inner = np.flatnonzero(heights)
    inner = inner[np.lexsort((codes[inner], heights[inner]))]
    is_first = np.diff(heights[inner], prepend=0) | np.diff(codes[inner], prepend=0)
    groups = []
    for start, stop in pairwise([*np.flatnonzero(is_first), len(inner)]):
        members = inner[start:stop]
        code = int(codes[members[0]])
        if code == DEFINED_VARIABLE:
            children = targets[members]
        else:
            children = operands[_concatenate_ranges(starts[members], arities[members])]
        if code in OPERATORS:
            children = np.ascontiguousarray(children.reshape(len(members), -1).T)
        groups.append(_Group(code, members, children, arities[members]))
    return groups
