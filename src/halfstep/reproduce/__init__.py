"""The experiments of Hsieh, Iutzeler, Malick and Mertikopoulos (2019), and tests of its theorems.

Each experiment module has `measure_data(quick, rng)`, which returns JSON-compatible data, and
`check_claims` and `draw_figure`, which take that data.
"""

from pathlib import Path
from typing import Any

import numpy as np

from ..formats import replace_atomically
from . import cones, equivalence, local, panels, portrait, rates
from .style import RC_PARAMS

EXPERIMENTS: dict[str, Any] = {
    "cones": cones,
    "portrait": portrait,
    "equivalence": equivalence,
    "panels": panels,
    "rates": rates,
    "local": local,
}
FORMAT_VERSION = 1  # the schema version of results.json


def run_experiment(name: str, output_directory: Path, *, quick: bool, seed: int) -> dict[str, Any]:
    """Run one experiment, save its figure in `output_directory`, and return its claims and data."""
    import matplotlib.style
    from matplotlib.figure import Figure

    experiment = EXPERIMENTS[name]
    data = experiment.measure_data(quick, np.random.default_rng(seed))
    with matplotlib.style.context(RC_PARAMS, after_reset=True):
        figure = Figure(experiment.FIGURE_SIZE, layout="constrained")
        experiment.draw_figure(figure, data)
        for suffix in ".png", ".pdf":
            with replace_atomically(output_directory / f"{name}{suffix}") as temporary_path:
                figure.savefig(temporary_path)
            figure.set_layout_engine("none")  # reuse the layout, which is slow to compute
    claims = [
        {"statement": text, "holds": bool(holds)} for text, holds in experiment.check_claims(data)
    ]
    return {"claims": claims, **data}
