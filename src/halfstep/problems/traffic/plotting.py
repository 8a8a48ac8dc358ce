"""The congestion map of a traffic result."""

from typing import TYPE_CHECKING

import numpy as np

from .costs import LinkCosts
from .result import TrafficResult, compute_pce_flows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLORS = ("#b4bec8", "#f0a030", "#d02020", "#400030")  # from free flow to congestion


def congestion(axes: "Axes", result: TrafficResult) -> None:
    """Draw a map of a traffic result.

    A link's width shows its flow, and its color shows its travel time over its time at zero flow.
    The two directions of a road lie side by side.

    Args:
        axes: The Matplotlib axes to draw on.
        result: A result of `solve_traffic`, on a network that has coordinates.

    Returns:
        None.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> import halfstep as hs
        >>> network = hs.Network(
        ...     [1, 1, 2], [2, 3, 3], {(1, 3): 1500},
        ...     free_flow_time=5, capacity=500, coordinates={1: (0, 0), 2: (1, 1), 3: (2, 0)},
        ... )
        >>> figure = Figure()
        >>> hs.plot.congestion(figure.subplots(), hs.solve_traffic(network))
        >>> figure.savefig("map.png")
    """
    from matplotlib.collections import PolyCollection
    from matplotlib.colors import LinearSegmentedColormap

    network, flows = result.network, result.link_flows
    if network.coordinates is None:
        raise ValueError(
            "network.coordinates is None; pass coordinates to Network or nodes to a reader"
        )
    tails, heads = (
        np.array([network.coordinates[node] for node in ends.tolist()])
        for ends in (network.tails, network.heads)
    )
    directions = heads - tails
    lengths = np.hypot(*directions.T)[:, None]
    extent = np.ptp(np.concatenate([tails, heads]), axis=0).max()
    max_width = min(extent / 70, np.median(lengths) / 4)
    widths = max_width * (0.12 + 0.88 * flows / (flows.max() or 1.0))
    normals = directions[:, ::-1] * [1, -1] / np.where(lengths > 0, lengths, 1)
    inner_offsets = 0.06 * max_width * normals
    outer_offsets = (0.06 * max_width + widths[:, None]) * normals
    polygons = np.stack(
        [
            tails + inner_offsets,
            heads + inner_offsets,
            heads + outer_offsets,
            tails + outer_offsets,
        ],
        axis=1,
    )

    costs = LinkCosts(network.replace(toll=0, length=0), marginal=False)
    pce_flows = compute_pce_flows(result)
    empty_times, loaded_times = (
        costs.sum_classes(costs(each)) for each in (0 * pce_flows, pce_flows)
    )
    # A link of zero cost at zero flow has no ratio. It gets max_ratio if its cost is positive.
    ratios = np.divide(loaded_times, empty_times, out=np.ones(len(flows)), where=empty_times > 0)
    max_ratio = max(1.1, np.quantile(ratios, 0.98))
    ratios[(empty_times <= 0) & (loaded_times > 0)] = max_ratio
    order = np.argsort(ratios)  # the most congested links are drawn last
    colormap = LinearSegmentedColormap.from_list("delay", COLORS)
    links = PolyCollection(
        list(polygons[order]), array=ratios[order], cmap=colormap, clim=(1, max_ratio)
    )
    axes.add_collection(links)
    axes.autoscale_view()
    axes.set_aspect("equal")
    axes.set_axis_off()
    axes.figure.colorbar(
        links, ax=axes, label="time over time when empty", extend="max", shrink=0.7
    )
