"""Prints our time, the peer's time, their ratio and the error for each workload."""

import argparse
import platform

import numpy as np
from threadpoolctl import threadpool_info

from benchmarks import chunked, everything, fill, interfaces, kernel, mixed, regem
from benchmarks.measure import SHARED, print_table
from gapless.numerics import simd, threads

USUAL = fill.TABLES | mixed.TABLES | regem.TABLES | kernel.TABLES
USUAL |= interfaces.TABLES | chunked.TABLES
TABLES = USUAL | everything.TABLES | fill.SLOW_TABLES | chunked.SLOW_TABLES

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"from {', '.join(TABLES)}")
parser.add_argument("--rows", nargs="+", metavar="WORKLOAD", help="only these workloads")
arguments = parser.parse_args()
if unknown := set(arguments.tables) - set(TABLES):
    parser.error(f"there is no table {unknown.pop()!r}")

blas = next(filter(None, (pool.get("architecture") for pool in threadpool_info())), "unknown")
print(
    f"{platform.machine()}, {threads.count()} threads, {64 * simd.WIDTH}-bit vectors; "
    f"Python {platform.python_version()}, NumPy {np.__version__}, BLAS kernels for {blas}"
)
if not SHARED.exists():
    print(f"Workloads on real data are skipped: there is no folder {SHARED}.")
for name in arguments.tables or USUAL:
    title, rows = TABLES[name]
    print_table(title, rows(lambda row: arguments.rows is None or row in arguments.rows))
