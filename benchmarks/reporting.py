"""Timing and reporting."""

import statistics
import subprocess
import sys
import time
from pathlib import Path


def measure_median_times(*jobs, repeats):
    """Interleave the jobs, so that a change in system load affects all of them equally."""
    times = [[] for _ in jobs]
    for _ in range(repeats):
        for job, durations in zip(jobs, times, strict=True):
            start_time = time.perf_counter()
            job()
            durations.append(time.perf_counter() - start_time)
    return [statistics.median(durations) for durations in times]


def run_in_subprocess(code):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, cwd=Path(__file__).parent, text=True)


def print_header(*columns):
    print()
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_target(target, measurement, is_met):
    print(
        f"\nTarget: {target}. Measured: {measurement}. {'Met' if is_met else 'MISSED'}.", flush=True
    )
