"""The kernels of `CompactDifferences`, and a Gauss-Seidel sweep over its rows."""

from numpy import uint64 as index

from ....backend import Array
from ....backend.compiled import compile_kernel


@compile_kernel
def subtract_rows(
    parents: Array,
    links: Array,
    minuends: Array,
    subtrahends: Array,
    first_row: int,
    offsets: Array,
    out: Array,
    paths: Array,
    counts: Array,
) -> int:
    """Store the links in which pairs of trie nodes differ. Return the first row that `out` lacks
    the capacity for. `paths` is a buffer of two rows, and `counts` has a zero for each link.
    """
    for row in range(first_row, len(minuends)):
        first, second = minuends[row], subtrahends[row]
        while first and second and links[first] == links[second]:  # the common suffix
            first, second = parents[first], parents[second]
        first_length = second_length = 0
        while first != second:  # up to the common prefix
            while first > second:
                paths[0, index(first_length)] = links[first]
                first, first_length = parents[first], first_length + 1
            while second > first:
                paths[1, index(second_length)] = links[second]
                second, second_length = parents[second], second_length + 1
        position = offsets[2 * row]
        if position + first_length + second_length > len(out):
            return row
        for step in range(second_length):
            counts[paths[1, step]] = 1
        for step in range(first_length):
            link = paths[0, step]
            out[index(position)] = link
            position += 1 - counts[link]
            counts[link] = 0
        offsets[2 * row + 1] = position
        for step in range(second_length):
            link = paths[1, step]
            out[index(position)] = link
            position += counts[link]
            counts[link] = 0
        offsets[2 * row + 2] = position
    return len(minuends)


@compile_kernel
def multiply(offsets: Array, links: Array, sign: float, values: Array, out: Array) -> None:
    for row in range(len(out)):
        first = second = 0.0
        for position in range(offsets[2 * row], offsets[2 * row + 1]):
            first += values[links[index(position)]]
        for position in range(offsets[2 * row + 1], offsets[2 * row + 2]):
            second += values[links[index(position)]]
        out[row] = first + sign * second


@compile_kernel
def multiply_transposed(
    offsets: Array, links: Array, sign: float, weights: Array, out: Array
) -> None:
    for row in range(len(weights)):
        weight = weights[row]
        if weight:
            for position in range(offsets[2 * row], offsets[2 * row + 1]):
                out[links[index(position)]] += weight
            weight *= sign
            for position in range(offsets[2 * row + 1], offsets[2 * row + 2]):
                out[links[index(position)]] += weight


@compile_kernel
def sweep_rows(
    offsets: Array,
    links: Array,
    blocks: Array,
    class_size: int,
    slopes: Array,
    costs: Array,
    flows: Array,
    basic_flows: Array,
) -> float:
    """Balance each row's two routes in turn, for costs that are linear in each link's flow.

    Return the sum of the rows' gaps, each from just before its update.
    """
    gap = 0.0
    for row in range(len(flows)):
        start, middle, stop = offsets[2 * row], offsets[2 * row + 1], offsets[2 * row + 2]
        difference = slope = 0.0
        for position in range(start, middle):
            difference += costs[links[index(position)]]
            slope += slopes[links[index(position)]]
        for position in range(middle, stop):
            difference -= costs[links[index(position)]]
            slope += slopes[links[index(position)]]
        shift = -flows[row] if difference > 0 else basic_flows[blocks[row]]
        if shift == 0 or difference == 0:
            continue
        gap -= shift * difference
        if abs(difference) < slope * abs(shift):
            shift = -difference / slope
        flows[row] += shift
        basic_flows[blocks[row]] -= shift
        class_start = links[start] // class_size * class_size
        for distance in range(-class_start, len(costs) - class_start, class_size):  # each class
            for position in range(start, middle):
                link = index(links[index(position)] + distance)
                costs[link] += shift * slopes[link]
            for position in range(middle, stop):
                link = index(links[index(position)] + distance)
                costs[link] -= shift * slopes[link]
    return gap
