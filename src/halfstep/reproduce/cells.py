"""The eight cells of the paper's table: the problem, metric, rate and proofs of each."""

from typing import NamedTuple

MONOTONE_PROBLEM = "20 unknowns on a box, four bounds active, skew matrix"
STRONGLY_MONOTONE_PROBLEM = "20 unknowns on a box, four bounds active, skew matrix plus 0.5 I"
HARMONIC_STEPS = "steps gamma/(t + b) with gamma = 2/alpha and b = 4 beta gamma"
SINGLE_CALL_METHODS = "PEG", "RG", "OG"
DISTANCE_LABEL, MEAN_DISTANCE_LABEL = (
    rf"${prefix}\Vert x - x^\star \Vert^2$" for prefix in ("", r"\mathrm{E}\,")
)


class Cell(NamedTuple):
    title: str
    problem: str
    metric: str
    symbol: str  # the metric, typeset
    rate: str
    formula: str  # the rate, typeset
    power: float  # of t in the rate
    proofs: dict[str, str]
    has_logarithm: bool = False
    is_geometric: bool = False
    was_open: bool = False  # the paper's table has no rate here


CELLS = {
    "exact_monotone_average": Cell(
        "exact, monotone, average",
        f"{MONOTONE_PROBLEM}; step 1/(4 beta)",
        "Err_R of the mean leading state",
        r"$\mathrm{Err}_R$",
        "1/t",
        "$1/t$",
        -1,
        {"EG": "Nemirovski 2004"} | dict.fromkeys(SINGLE_CALL_METHODS, "Theorem 1"),
    ),
    "exact_monotone_last": Cell(
        "exact, monotone, last",
        f"{MONOTONE_PROBLEM} with speeds from 0.003 to 1; step 1/(4 beta)",
        "natural residual",
        "residual",
        "1/sqrt(t)",
        r"$1/\sqrt{t}$",
        -0.5,
        dict.fromkeys(("EG", "PEG"), "Cai, Oikonomou and Zheng 2022")
        | {"RG": "Cai and Zheng 2023"},
        was_open=True,
    ),
    "exact_strong_average": Cell(
        "exact, strongly monotone, average",
        f"{STRONGLY_MONOTONE_PROBLEM}; step 1/(4 beta)",
        "squared distance of the mean leading state",
        DISTANCE_LABEL,
        "1/t",
        "$1/t$",
        -1,
        {"EG": "Nemirovski 2004"} | dict.fromkeys(SINGLE_CALL_METHODS, "Theorem 1"),
    ),
    "exact_strong_last": Cell(
        "exact, strongly monotone, last",
        f"{STRONGLY_MONOTONE_PROBLEM}; step 1/(4 beta)",
        "squared distance; the slope is of its logarithm against t",
        DISTANCE_LABEL,
        "geometric; (1 - alpha gamma)^t for PEG and OG",
        r"$e^{-\rho t}$",
        0,
        {"EG": "Tseng 1995"} | dict.fromkeys(SINGLE_CALL_METHODS, "Theorem 2"),
        is_geometric=True,
    ),
    "noisy_monotone_average": Cell(
        "noisy, monotone, average",
        f"{MONOTONE_PROBLEM}; the constant step for each length of run",
        "mean Err_R of the mean leading state",
        r"$\mathrm{E}\,\mathrm{Err}_R$",
        "1/sqrt(t)",
        r"$1/\sqrt{t}$",
        -0.5,
        {"EG": "Juditsky, Nemirovski and Tauvel 2011", "PEG": "earlier work, cited by the paper"},
    ),
    "noisy_monotone_last": Cell(
        "noisy, monotone, last",
        f"{MONOTONE_PROBLEM}; steps 2/(beta sqrt(t + 63))",
        "root mean square natural residual",
        "residual",
        "need not converge",
        "",
        0,
        {},
        was_open=True,
    ),
    "noisy_strong_average": Cell(
        "noisy, strongly monotone, average",
        f"{STRONGLY_MONOTONE_PROBLEM}; {HARMONIC_STEPS}",
        "mean squared distance of the mean base state",
        MEAN_DISTANCE_LABEL,
        "log(t)/t",
        r"$\log t\,/\,t$",
        -1,
        {"PEG": "Theorem 5"},
        has_logarithm=True,
    ),
    "noisy_strong_last": Cell(
        "noisy, strongly monotone, last",
        f"{STRONGLY_MONOTONE_PROBLEM}; {HARMONIC_STEPS}",
        "mean squared distance; the slope is against t + b",
        MEAN_DISTANCE_LABEL,
        "1/t",
        "$1/t$",
        -1,
        {"PEG": "Theorem 5"},
    ),
}
