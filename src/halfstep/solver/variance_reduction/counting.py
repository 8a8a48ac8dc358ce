"""Inside the solver a call is one pass through all the terms. To the user it is one term."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..options import Options
from ..result import History, Progress, Result


def convert_options_to_passes(options: Options, term_count: int) -> Options:
    if options.max_calls < term_count:
        raise ValueError(
            f"max_calls={options.max_calls} is less than one pass through the {term_count} terms; "
            "to use a subset of the terms, sample them in a Stochastic operator"
        )
    if options.max_calls < math.inf:
        options = replace(options, max_calls=options.max_calls // term_count)
    if callback := options.callback:

        def report_progress(progress: Progress) -> Any:
            return callback(progress._replace(calls=round(term_count * progress.calls)))

        options = replace(options, callback=report_progress)
    return options


def convert_result_to_terms(result: Result, term_count: int) -> Result:
    history, calls = result.history, term_count * result.calls
    if isinstance(history, History):  # a traced solve makes full passes only
        return replace(
            result, calls=calls, history=history._replace(calls=term_count * history.calls)
        )
    history.calls[:] = np.minimum(term_count * history.calls, round(calls))
    return replace(result, calls=round(calls), history=history)
