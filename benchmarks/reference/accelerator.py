"""Treat the CPU as an accelerator, and count what would wait for it or leave it."""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

from halfstep.backend.torch_arrays import TorchBackend
from halfstep.solver.residual import ResidualCriterion

READS = {"__bool__", "__float__", "__int__", "__index__", "item", "tolist"}
CRITERION = "init_state", "evaluate_start", "is_due", "get_target_residual", "evaluate_point"


class OperationCounter(TorchFunctionMode):
    """`counts` has dispatches, scalar reads and the entries that were copied to or from NumPy."""

    def __init__(self):
        super().__init__()
        self.counts, self.is_in_criterion = Counter(), False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result, name = function(*args, **(kwargs or {})), function.__name__
        if name == "numpy":
            self.counts["entries_to_host"] += result.size
        elif name == "as_tensor" and not isinstance(args[0], torch.Tensor):
            self.counts["entries_to_device"] += result.numel()
        elif name in READS:
            self.counts["criterion_reads" if self.is_in_criterion else "reads"] += 1
        elif not self.is_in_criterion:
            self.counts["dispatches"] += isinstance(result, torch.Tensor)
        return result


@contextmanager
def count_operations():
    """The termination criterion's work is counted apart: its tests, and when they are due."""
    counter = OperationCounter()

    def mark_as_criterion(method):
        def call_method(*arguments):
            with patch.object(counter, "is_in_criterion", True):
                return method(*arguments)

        return call_method

    methods = {name: mark_as_criterion(getattr(ResidualCriterion, name)) for name in CRITERION}
    with patch.multiple(ResidualCriterion, **methods), counter:
        yield counter.counts


@contextmanager
def simulate_accelerator():
    """A tensor that is created without its device has no data, so any use of it fails."""
    with patch.object(TorchBackend, "is_accelerator", True), torch.device("meta"):
        yield
