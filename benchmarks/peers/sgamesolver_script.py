"""Solve the game in an .npz file with sgamesolver, and save the strategies and the time beside it.

sgamesolver needs NumPy 1, so this runs in an interpreter of its own.
"""

import sys
import time

import numpy as np
import sgamesolver

if __name__ == "__main__":
    data = np.load(sys.argv[1])
    rewards, transitions = list(data["rewards"].swapaxes(0, 1)), list(data["transitions"])
    start_time = time.perf_counter()
    game = sgamesolver.SGame(rewards, transitions, float(data["discount"]))
    homotopy = sgamesolver.homotopy.LogTracing(game)
    homotopy.solver_setup()
    homotopy.solver.verbose = 0
    homotopy.solve()
    seconds = time.perf_counter() - start_time
    np.savez(
        sys.argv[2], strategies=homotopy.equilibrium.strategies.swapaxes(0, 1), seconds=seconds
    )
