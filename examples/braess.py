"""Braess's paradox: a new road makes every trip longer, and tolls undo the harm.

3,500 cars drive from Home to Work. Each of the two routes has a wide, slow road and a narrow,
quick one. A shortcut then joins the two quick roads.
"""

from pathlib import Path

from matplotlib.figure import Figure

import halfstep as hs

DATA_DIRECTORY = Path(__file__).parent / "braess"
SHORTCUT = ("North", "South")


def main(figure_path="braess.png"):
    network = hs.read_network(
        DATA_DIRECTORY / "links.csv", DATA_DIRECTORY / "demand.csv", DATA_DIRECTORY / "nodes.csv"
    )
    before = hs.solve_traffic(network.without([SHORTCUT]))
    after = hs.solve_traffic(network, warm_start=before)
    tolls = hs.solve_traffic(network, system_optimum=True).tolls
    tolled = hs.solve_traffic(network.with_tolls(tolls), warm_start=after)

    figure, minutes = Figure((13, 3.2), layout="constrained"), {}
    cases = {"Without the shortcut": before, "With it": after, "With it, and tolls": tolled}
    for axes, (name, result) in zip(figure.subplots(1, 3), cases.items(), strict=True):
        flows = result.link_flows
        minutes[name] = flows @ result.network.travel_times(flows) / network.demand.trips.sum()
        print(title := f"{name}: {minutes[name]:.1f} minutes a trip")
        hs.plot.congestion(axes, result)
        axes.set_title(title)
        axes.margins(0.12)
        for node, point in network.coordinates.items():
            axes.text(*point, node, ha="center", va="center", bbox={"fc": "w", "boxstyle": "round"})
    figure.savefig(figure_path, dpi=150)
    return list(minutes.values())


if __name__ == "__main__":
    main()
