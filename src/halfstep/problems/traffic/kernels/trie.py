"""The kernels of `RouteTrie`."""

from numpy import uint32
from numpy import uint64 as index

from ....backend import Array
from ....backend.compiled import compile_kernel


@compile_kernel
def sum_prefixes(parents: Array, links: Array, values: Array, out: Array) -> None:
    for node in range(1, len(parents)):
        out[index(node)] = out[parents[index(node)]] + values[links[index(node)]]


@compile_kernel
def scatter_add(
    parents: Array, links: Array, ends: Array, weights: Array, node_weights: Array, out: Array
) -> None:
    for row in range(len(ends)):
        node_weights[ends[row]] += weights[row]
    for node in range(len(parents) - 1, 0, -1):
        weight = node_weights[index(node)]
        node_weights[parents[index(node)]] += weight
        out[links[index(node)]] += weight


@compile_kernel
def count_links(parents: Array, ends: Array, out: Array) -> None:
    for row in range(len(ends)):
        node, length = ends[row], 0
        while node:
            node, length = parents[node], length + 1
        out[row] = length


@compile_kernel
def expand_rows(parents: Array, links: Array, ends: Array, offsets: Array, out: Array) -> None:
    for row in range(len(ends)):
        node = ends[row]
        for position in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            out[index(position)], node = links[node], parents[node]


@compile_kernel
def merge_rows(
    first_parents: Array,
    first_links: Array,
    second_parents: Array,
    second_links: Array,
    ends: Array,
    new_parents: Array,
    new_links: Array,
    latest_nodes: Array,
    previous_nodes: Array,
    node_map: Array,
    stack: Array,
) -> int:
    """Insert rows of two tries into a new one, and return its node count. Buffers start at zero.

    In `ends` and `node_map` the nodes of the second trie follow those of the first. `ends` is
    overwritten with the new nodes. The new nodes of each link form a list of descending indices,
    from `latest_nodes` through `previous_nodes`, so a search for a child stops at its parent.
    """
    node_count = 1
    for row in range(len(ends)):
        is_first = ends[row] < len(first_parents)
        shift = index(0 if is_first else len(first_parents))
        node, depth = ends[row] - shift, 0
        while node and not node_map[node + shift]:
            stack[index(depth)] = node
            node = index(first_parents[node] if is_first else second_parents[node])
            depth = depth + 1
        parent = node_map[node + shift]
        for level in range(depth - 1, -1, -1):
            node = index(stack[index(level)])
            link = first_links[node] if is_first else second_links[node]
            child = latest_nodes[link]
            while child > parent and new_parents[child] != parent:
                child = previous_nodes[child]
            if child <= parent:
                child = uint32(node_count)
                new_parents[child], new_links[child] = parent, link
                previous_nodes[child], latest_nodes[link] = latest_nodes[link], child
                node_count += 1
            node_map[node + shift] = parent = child
        ends[row] = parent
    return node_count


@compile_kernel
def cap_shared_links(
    parents: Array,
    links: Array,
    ends: Array,
    offsets: Array,
    shares: Array,
    costs: Array,
    use_counts: Array,
    out: Array,
) -> None:
    """See accuracy.py. Pair p has the rows offsets[p] : offsets[p + 1]; `use_counts` is zero."""
    for pair in range(len(out)):
        start, stop = offsets[pair], offsets[pair + 1]
        for row in range(start, stop):
            node = ends[row]
            while node:
                use_counts[links[node]] += 1
                node = parents[node]
        unshared_cost = 0.0
        for row in range(start, stop):
            node = ends[row]
            while node:
                if use_counts[links[node]] < stop - start:
                    unshared_cost += shares[row] * costs[links[node]]
                    use_counts[links[node]] = 0
                node = parents[node]
        out[pair], node = unshared_cost, ends[start]
        while node:
            if use_counts[links[node]]:
                out[pair] += min(costs[links[node]], unshared_cost)
                use_counts[links[node]] = 0
            node = parents[node]
