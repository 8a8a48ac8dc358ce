"""The Matplotlib style of the figures."""

from typing import Any

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7"
REFERENCE_LINE_STYLE: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1.1}
# The curves nearly coincide, so each is thinner than the one drawn below it.
METHOD_LINE_STYLES: dict[str, dict[str, Any]] = {
    "EG": {"color": BLUE, "linestyle": "--", "zorder": 3},
    "PEG": {"color": ORANGE, "linewidth": 3.4},
    "RG": {"color": GREEN, "linewidth": 2},
    "OG": {"color": PURPLE, "linewidth": 0.9},
}

RC_PARAMS: dict[Any, Any] = {
    "font.family": "STIXGeneral",
    "mathtext.fontset": "stix",
    "font.size": 11,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.7,
    "legend.fontsize": 9.5,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # journals reject Type 3 fonts
}
