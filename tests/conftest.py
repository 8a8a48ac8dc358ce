import os
import sys
import sysconfig
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import settings

from halfstep.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


class Library(NamedTuple):
    name: str
    xp: Any

    def array(self, values, dtype="float64"):
        return self.xp.asarray(np.array(values, dtype=dtype))


@pytest.fixture(params=["numpy", "torch", "jax"])
def library(request):
    """Each array library, with float64 available."""
    if request.param == "jax":
        jax = pytest.importorskip("jax")
        with jax.enable_x64():
            yield Library("jax", jax.numpy)
    else:
        yield Library(request.param, pytest.importorskip(request.param))


@pytest.fixture
def command(monkeypatch, capsys):
    """Run `halfstep` with the given arguments, and return its exit code, stdout and stderr."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["halfstep", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_command


@pytest.fixture
def command_on_path(monkeypatch):
    """Let Pyomo find the `halfstep` command, also if its environment is not activated."""
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)


@pytest.fixture
def data():
    directory = Path(os.environ.get("HALFSTEP_DATA", "missing"))
    if not directory.is_dir():
        pytest.skip("set HALFSTEP_DATA to the directory of public test problems")
    return directory.resolve()
