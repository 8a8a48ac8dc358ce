"""Sharded arrays stay sharded, and give the single-device solution."""

import json
import socket
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import halfstep as hs

sharded = pytest.importorskip("sharded")


def run_workers(*argument_lists):
    command = [sys.executable, sharded.__file__]
    processes = [
        subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE)
        for arguments in argument_lists
    ]
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes)
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def test_four_device_solve_and_gradient_transfer_only_vectors():
    (report,) = run_workers([])
    assert_allclose(report["mapped"], np.outer([1, 1 / 3], [1, 2, 3, 4]), rtol=1e-6)
    assert report["max_transfer_size"] <= 8 * sharded.SIZE
    assert report["value"] == pytest.approx(hs.solve_game(sharded.PAYOFFS).value, abs=1e-7)
    is_free = hs.solve_lcp(sharded.M, sharded.Q).x > 0
    expected_gradient = np.zeros(sharded.SIZE)
    expected_gradient[is_free] = -np.linalg.inv(sharded.M[is_free][:, is_free]).sum(axis=0)
    assert_allclose(report["gradient"], expected_gradient, atol=1e-6)


def test_two_processes_agree_with_one_device():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    first, second = run_workers([address, "0"], [address, "1"])
    assert first == second
    assert first["is_sharded"]
    assert_allclose(first["x"], hs.solve_lcp(sharded.M, sharded.Q).x, atol=1e-6)
