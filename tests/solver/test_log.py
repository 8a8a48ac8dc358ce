import re

import numpy as np

import halfstep as hs


def test_log_has_no_class_names_or_nan(caplog):
    double_well = hs.gradient(lambda x: ((x**2 - 1) ** 2).sum())
    hs.solve(double_well, [0.0], method="newton", verbose=True)
    hs.solve(lambda x: -np.ones(2), [0, 0], domain=hs.NonNegative(), verbose=True)
    hs.solve(hs.Stochastic(lambda x, rng: x - rng.normal()), [0], max_calls=20, verbose=True)
    text = "\n".join(caplog.messages)
    assert not re.search(r"[a-z][A-Z]|\bnan\b|\binf\b", text)
    assert re.search(r"\d +Newton$", text, re.MULTILINE)
    assert text.index("Second-order test: failed") < text.index("Second-order test: passed")


def test_last_line_names_public_status(caplog):
    result = hs.solve(lambda x: x - 1, [5.0], step_size=1e-300, verbose=True)
    assert result.status is hs.Status.STALLED
    assert caplog.messages[-1].startswith("stalled after")
