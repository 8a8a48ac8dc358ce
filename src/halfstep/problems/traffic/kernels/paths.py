"""The kernels of `Graph`."""

import numpy as np
from numpy import uint64 as index

from ....backend import Array
from ....backend.compiled import compile_kernel


@compile_kernel
def compute_trees(
    offsets: Array,
    heads: Array,
    costs: Array,
    needs_heap: Array,
    sources: Array,
    distances: Array,
    predecessor_arcs: Array,
    keys: Array,
    heap: Array,
    stack: Array,
) -> None:
    """Dijkstra's method from each source. Only nodes with `needs_heap` set go through the heap."""
    for tree in range(len(sources)):
        distance, predecessor_arc = distances[tree], predecessor_arcs[tree]
        distance[sources[tree]], stack[0] = 0.0, sources[tree]
        heap_size, stack_size = 0, 1
        while stack_size or heap_size:
            if stack_size:
                stack_size -= 1
                node = stack[index(stack_size)]
            else:
                min_key, node = keys[1], heap[1]
                key, last_node = keys[index(heap_size)], heap[index(heap_size)]
                keys[index(heap_size)] = np.inf
                heap_size -= 1
                hole = 1
                while 2 * hole <= heap_size:
                    child = 2 * hole + (keys[index(2 * hole + 1)] < keys[index(2 * hole)])
                    if keys[index(child)] >= key:
                        break
                    keys[index(hole)], heap[index(hole)] = keys[index(child)], heap[index(child)]
                    hole = child
                keys[index(hole)], heap[index(hole)] = key, last_node
                if min_key > distance[index(node)]:
                    continue  # a stale entry: a shorter path was found after it was queued
            node_distance = distance[index(node)]
            for arc in range(offsets[index(node)], offsets[index(node + 1)]):
                head, key = heads[index(arc)], node_distance + costs[index(arc)]
                if key >= distance[index(head)]:
                    continue
                distance[index(head)], predecessor_arc[index(head)] = key, arc
                if not needs_heap[index(head)]:
                    stack[index(stack_size)] = head
                    stack_size += 1
                    continue
                heap_size += 1
                hole = heap_size
                while hole > 1 and keys[index(hole >> 1)] > key:
                    parent = index(hole >> 1)
                    keys[index(hole)], heap[index(hole)] = keys[parent], heap[parent]
                    hole >>= 1
                keys[index(hole)], heap[index(hole)] = key, head


@compile_kernel
def trace_paths(
    predecessor_arcs: Array,
    tails: Array,
    arc_links: Array,
    tree_rows: Array,
    targets: Array,
    parents: Array,
    links: Array,
    ends: Array,
    trie_nodes: Array,
    stack: Array,
) -> int:
    """Store the paths to the targets as a trie, and return its node count, or 0 at a cycle.

    `trie_nodes` maps the nodes of each tree to those of the trie, and starts at zero.
    """
    node_count = 1
    for row in range(len(targets)):
        tree, node, depth = index(tree_rows[row]), index(targets[row]), 0
        while not trie_nodes[tree, node] and predecessor_arcs[tree, node] >= 0:
            if depth == len(stack):
                return 0
            stack[index(depth)] = node
            node, depth = index(tails[index(predecessor_arcs[tree, node])]), depth + 1
        parent = trie_nodes[tree, node]
        for level in range(depth - 1, -1, -1):
            node, child = index(stack[index(level)]), index(node_count)
            parents[child], links[child] = parent, arc_links[index(predecessor_arcs[tree, node])]
            trie_nodes[tree, node] = parent = np.uint32(child)
            node_count += 1
        ends[row] = parent
    return node_count
