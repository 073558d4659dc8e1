"""Timing, memory and the table that every benchmark prints."""

import time
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

# Real data that is not part of the project. Rows that need it are skipped where it is absent.
SHARED = Path(__file__).parents[2] / "shared"


def timed(function, budget=2.0, least=2):
    """The best time of repeated calls, and the result. The first call may compile."""
    times = []
    while len(times) < least or (sum(times[1:]) < budget and len(times) < 200):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
        if sum(times) > 10 * budget and len(times) >= least:
            break
    time.sleep(0.1)  # Let the threads that BLAS or OpenMP left spinning go to sleep.
    return min(times), result


def peak_bytes(function):
    """The most memory that NumPy and Python hold at once during a call. Kernels allocate none."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def seconds(value):
    if value >= 1:
        return f"{value:.3g} s" if value < 1000 else f"{value:.0f} s"
    return f"{value * 1e3:.3g} ms"


@dataclass(frozen=True)
class Target:
    """A figure beside the bound that it should keep."""

    value: float
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "×"

    def __str__(self):
        shown = f"{self.value:.3g}" if self.value < 1000 else f"{self.value:.0f}"
        if self.at_least is None and self.at_most is None:
            return shown + self.unit
        bound = f"≥ {self.at_least:g}" if self.at_least else f"≤ {self.at_most:g}"
        met = self.value >= self.at_least if self.at_least else self.value <= self.at_most
        return f"{shown}{self.unit} ({bound}{'' if met else ', MISSED'})"


def print_table(title, rows):
    """Print dicts as a Markdown table, each as soon as it is measured."""
    print(f"\n### {title}\n")
    for number, row in enumerate(rows):
        if number == 0:
            print("|", " | ".join(row), "|\n|" + " --- |" * len(row))
        print("|", " | ".join(map(str, row.values())), "|", flush=True)
